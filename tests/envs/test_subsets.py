import json

import gymnasium as gym
import pytest
from tests.tiny import run_config

from gela_envs import Behaviour, InputError, find_task, rollout
from gela_envs.task import TASKS, UniformMoves
from gela_training import PretrainConfig, ValidationConfig, evaluate
from gela_training.data.collector import Collector, Job, in_order
from gela_training.engine.run_splits import open_splits


def listing(task="r2r", split="val_unseen", **settings):
    return find_task(task).options(split=split, **settings).for_scoring().listing()


@pytest.mark.matrix
@pytest.mark.parametrize("task", [*TASKS.built_in, "examples.own_world:Grid"])
def test_every_task_has_samples_scenes_and_lists_which_are_run_and_scored(gela, tmp_path, task):
    split = "short_val_unseen" if task == "aerial" else "val_unseen"
    whole, few, more = (listing(task, split + size) for size in ("", "@4", "@9"))
    assert (len(few.episode_ids), len(more.episode_ids)) == (4, 9)
    assert set(few.episode_ids) < set(more.episode_ids) != set(list(whole.episode_ids)[:9])
    scene = whole.episode_scenes[-1]
    assert len(listing(task, split, scenes=[scene]).episode_ids) == sum(whole.episode_scenes == scene)

    listed = [*few.episode_ids, next(name for name in whole.episode_ids if name not in more.episode_ids)]
    assert listing(task, f"{split}@9", episode_ids=listed).episode_ids == list(few.episode_ids)

    (ids := tmp_path / "ids.txt").write_text("\n".join(map(find_task(task).result_id, few.episode_ids)))
    flags = ["--task", task, "--json", "--split"]
    assert gela("eval", "random", *flags, f"{split}@9", "--out", out := tmp_path / "out.json")[0] == 0
    ran = json.loads(gela("eval", "random", *flags, f"{split}@9", "--episode-ids", ids)[1])
    for subset in ([f"{split}@4"], [split, "--episode-ids", ids]):
        assert json.loads(gela("score", out, *flags, *subset)[1]) == pytest.approx(ran)
    assert "has 9 of the split's 10" in gela("score", out, *flags, f"{split}@10")[2]


@pytest.mark.parametrize(
    "form", ["{}\n{}", "\ufeff{}\r\n\r\n{}\r\n", '"{}"\n"{}",\n', "# hard\n {1} # stairs\n{0}\n{0}", '["{}", "{}"]']
)
def test_a_list_reads_the_same_however_it_is_saved(tmp_path, form):
    wanted = list(listing().episode_ids)[3:5]
    (path := tmp_path / "ids").write_text(form.format(*wanted), encoding="utf-8")
    assert gym.make("gela_envs:R2R-v0", split="val_unseen", episode_ids=path).unwrapped.episode_ids == wanted


def test_a_subset_that_is_not_there_is_named(tmp_path):
    (path := tmp_path / "ids").write_text("nobody\n")
    for settings, message in (
        ({"episode_ids": path}, r"ids: .* has no episode 'nobody'"),
        ({"scenes": "house"}, "Unknown scene of val_unseen: 'house'"),
        ({"split": "val_unseen@0"}, "A sample is written like"),
    ):
        with pytest.raises(InputError, match=message):
            listing(**settings)


def test_a_subset_changes_no_episodes_chance():
    whole, some = (evaluate("random", "r2r", split).trajectories for split in ("val_seen", "val_seen@20"))
    assert {each.to_bytes() for each in some} < {each.to_bytes() for each in whole}


def test_training_scenes_do_not_narrow_the_validation():
    scene = listing(split="train").episode_scenes[0]
    config = run_config(1, options={"scenes": [scene]}, validation=ValidationConfig("val_unseen@7"))
    splits = open_splits(config, None)[""]
    assert (set(splits.training[0].world.episode_scenes), len(splits.validation.episodes)) == ({scene}, 7)


def test_the_runs_sample_holds_in_a_stage_with_splits_of_its_own():
    config = run_config(pretrain=PretrainConfig(steps=1, splits=("val_seen",)), split="train@50")
    assert len(open_splits(config, None)["pretrain"].training[0].episodes) == 50


def test_an_episode_that_comes_again_in_a_collection_has_another_rollout():
    world, episodes = listing(), [5] * 12 + [6]
    job = Job.of(world, episodes, Behaviour())
    walks = [in_order(episodes, world, Collector(agents).collect(job, UniformMoves())) for agents in (1, 5)]
    routes = [[str(each.route) for each in some] for some in walks]
    assert (len(set(routes[0])) > 8, routes[0], len(job.routes)) == (True, routes[1], 2)
    assert str(next(rollout(world.options.open(), UniformMoves(), [5], Behaviour())).route) in routes[0]
