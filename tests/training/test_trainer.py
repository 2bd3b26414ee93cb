from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tests.hub import require_model
from tests.tiny import HAMT, SMALL, run_config

from gela_agent import load_policy
from gela_agent.checkpoint import Checkpoint
from gela_envs import InputError
from gela_training import Batch, DaggerConfig, ImitationConfig, RlConfig, evaluate, preset, train
from gela_training.config.presets import PRESETS
from gela_training.data.store import TrajectoryStore
from gela_training.engine.run_splits import open_splits
from gela_training.runs.run import Run

BY_SUCCESS = {"imitation_weight": 0, "entropy_weight": 0.3, "reward_metrics": ("spl",), "world_reward_weight": 0}


def weights(folder):
    return load_policy(Run(folder).last).state_dict()


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        ("imitation", ImitationConfig(steps=120, batch_size=4, learning_rate=5e-3)),
        ("dagger", DaggerConfig(120, batch_size=4, learning_rate=5e-3, steps_per_round=40, episodes_per_round=16)),
        ("rl", RlConfig(steps=150, batch_size=16, learning_rate=2e-3, imitation_weight=0, entropy_weight=0.3)),
        ("rl", RlConfig(150, 16, 2e-3, method="ppo", epochs=2, **BY_SUCCESS)),
        ("rl", RlConfig(150, 32, 2e-3, method="group", **BY_SUCCESS)),
    ],
)
def test_each_stage_alone_teaches_a_policy_left_from_right(toy, tmp_path, stage, settings):
    toy.building("fork", {"S": (0, 0, 0), "J": (0, 4, 0), "L": (-4, 4, 0), "R": (4, 4, 0)}, ["SJ", "JL", "JR"])
    paths = [toy.path(side, "SJ" + side[0].upper(), scan="fork", instructions=[side]) for side in ("left", "right")]
    toy.r2r("train", paths)
    model = replace(SMALL, hidden=32, dropout=0, mirror_rate=0)
    data = {"data": str(toy.root), "features": "none", "tokenizer": str(toy.vocabulary)}
    config = replace(run_config(**{stage: 1}), model=model, **data, **{stage: settings})

    def success():
        return evaluate(Run(tmp_path / "run").last, "r2r", "train", data=toy.root).metrics["sr"]

    train(config, tmp_path / "run", stop_after=0)
    assert success() <= 0.5
    train(config, tmp_path / "run", resume=True)
    assert success() == 1


@pytest.mark.slow
def test_dagger_keeps_every_round_and_collects_with_the_best_policy(tmp_path):
    config = run_config(imitation=1, dagger=6)
    frozen = replace(config.dagger, learning_rate=0, episodes_per_round=30)  # so the first validation stays the best
    train(replace(config, dagger=frozen), tmp_path)
    store = list(TrajectoryStore(Run(tmp_path).store))
    assert [each.weights_version for each in store] == [0] * 6 + [1] * 90
    assert all((each.actions == each.teacher_actions).all() for each in store[:6])
    followed = [(each.actions == each.teacher_actions).tolist() for each in store[6:36]]
    assert 0.4 < sum(map(sum, followed)) / sum(map(len, followed)) < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("own_share", "expected"), [(None, 0.1), (0.7, 0.7), (0, 0)])
def test_dagger_gives_the_policys_rounds_their_share_of_a_batch(tmp_path, monkeypatch, own_share, expected):
    drawn, take = [], Batch.take
    monkeypatch.setattr(Batch, "take", lambda own, *given: (drawn.extend(given[1]), take(own, *given))[1])
    dagger = DaggerConfig(1, 200, episodes_per_round=6, teacher_episodes=54, teacher_share=0, own_share=own_share)
    train(replace(run_config(imitation=1), dagger=replace(dagger, greedy=True)), tmp_path)
    assert sum(each.weights_version for each in drawn) / 200 == pytest.approx(expected, abs=0.07)
    assert not any(each.log_probs.any() for each in drawn)


def test_a_store_over_its_limit_is_refused_before_training(tmp_path):
    config = run_config(dagger=2)
    with pytest.raises(InputError, match="store_limit_gb"):
        train(replace(config, dagger=replace(config.dagger, store_limit_gb=1e-6)), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_holds_its_config_curves_and_checkpoints(tmp_path):
    config, run = run_config(imitation=3), Run(tmp_path)
    assert train(config, tmp_path) == run.best
    assert run.read_config() == config
    curves = EventAccumulator(str(run.curves)).Reload()
    assert [event.step for event in curves.Scalars("imitation/loss/imitation")] == [1, 2, 3]
    assert curves.Scalars("validation/ne")[0].value == pytest.approx(
        Checkpoint.read(run.best).notes["validation"]["ne"]
    )
    with pytest.raises(InputError, match="already exists"):
        train(config, tmp_path)
    with pytest.raises(InputError, match="`seed` differs"):
        train(replace(config, seed=1), tmp_path, resume=True)


def test_init_carries_weights_to_another_task(tmp_path):
    train(run_config(imitation=2), tmp_path / "r2r")
    config = run_config(imitation=1, task="cvdn", init=str(tmp_path / "r2r"))
    train(config, tmp_path / "cvdn", stop_after=0)
    torch.testing.assert_close(weights(tmp_path / "cvdn"), weights(tmp_path / "r2r"))


@pytest.mark.slow
def test_held_out_scenes_are_never_trained_on():
    splits = open_splits(preset("r2r-cpu"), None)[""]
    trained, judged = (
        set(pool.world.episode_scenes[pool.episodes]) for pool in (splits.training[0], splits.validation)
    )
    assert len(judged) == preset("r2r-cpu").validation.held_out_scenes
    assert not trained & judged


INDOOR = [name for name in PRESETS if name.startswith(("r2r", "cvdn", "reverie", "r4r", "rxr"))]


@pytest.mark.matrix
@pytest.mark.parametrize("name", [name for name in INDOOR if not name.endswith(("paper-grounded", "duet-grounded"))])
def test_every_indoor_preset_trains(tmp_path, name):
    if (config := preset(name)).model.word_vectors:
        require_model(config.model.word_vectors)
    sizes = {size: getattr(HAMT, size) for size in ("hidden", "heads", "feed_forward", "text_layers")}
    sizes |= {"freeze_text": False, "freeze_history": False}  # there are no first weights
    stages = {stage: replace(getattr(config, stage), steps=1, batch_size=2) for stage in config.active_stages}
    if "dagger" in stages:
        stages["dagger"] = replace(run_config(dagger=1).dagger, objectives=config.dagger.objectives)
    if "pretrain" in stages:
        stages["pretrain"] = replace(stages["pretrain"], labels=None, validation_samples=2)
    changes = {"envs": 0, "extra_split": config.extra_split and "val_seen", "model": replace(config.model, **sizes)}
    best = train(replace(config, validation=replace(config.validation, episodes=2), **stages, **changes), tmp_path)
    assert load_policy(best).interface.task == name.partition("-")[0]


@pytest.mark.slow
def test_first_weights_bring_the_way_that_they_number_words_and_a_resume_keeps_it(tmp_path):
    train(run_config(imitation=1, model=replace(SMALL, pointer=False, clause_ends=(".",))), tmp_path / "first")
    config = run_config(imitation=2, init=str(tmp_path / "first"))
    train(config, tmp_path / "second", stop_after=1)
    assert load_policy(train(config, tmp_path / "second", resume=True)).config.clause_ends == (".",)


def test_a_users_policy_takes_its_own_settings(tmp_path):
    config = run_config(imitation=1, policy="examples.wanderer:Wanderer", policy_settings=("hidden=5",))
    assert load_policy(train(config, tmp_path / "run")).config.hidden == 5
    for setting, message in {"hiden=5": "Did you mean 'hidden'", "hidden=wide": "Expected `int`"}.items():
        with pytest.raises(InputError, match=message):
            train(replace(config, policy_settings=(setting,)), tmp_path / "other")


def test_an_extra_split_that_no_stage_would_draw_from_is_refused(tmp_path):
    with pytest.raises(InputError, match="extra_split"):
        train(run_config(dagger=1, extra_split="val_seen"), tmp_path / "run")
