"""A user's own task, world wrapper, stage, objective and policy, with no edit to the product."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from examples.own_stage import Distances, HardEpisodesConfig, NoEarlyStop
from examples.own_world import WORDS, Grid, GridWorld, Reader
from gymnasium.utils.env_checker import check_env
from tests.reports import content
from tests.tiny import run_config

from gela_agent import Decisions, Policy, load_policy
from gela_agent.checkpoint import read_notes
from gela_envs import Behaviour, InputError, Subset, Task, TaskEnv, WorldOptions, WorldWrapper, find_task, rollout
from gela_envs.language.phrases import noun_phrases
from gela_training import (
    Batch,
    ImitationConfig,
    Objective,
    Stage,
    StageConfig,
    TrainConfig,
    ValidationConfig,
    evaluate,
    train,
)
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run

EXAMPLES = Path(__file__).parents[2] / "examples"
GRID = ["--task", "examples.own_world:Grid"]
STRICT = NoEarlyStop(weight=5.0)


def weights(folder):
    return load_policy(Run(folder).last).state_dict()


def on_the_grid(*stages, **changes):
    return TrainConfig(**{"task": Grid, "policy": Reader, "stages": stages, "envs": 0} | changes)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least_sr"), [("own_world.py", 1), ("own_stage.py", 0.05)])
def test_each_example_is_short_and_runs_on_ray_from_any_folder(tmp_path, name, least_sr):
    assert len((EXAMPLES / name).read_text().splitlines()) < 100
    command = [sys.executable, EXAMPLES / name, "run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.replace("'", '"'))["sr"] >= least_sr
    assert f'"{name.removesuffix(".py")}:' in Run(tmp_path / "run").config.read_text()


@pytest.mark.slow
def test_an_own_task_gets_every_command(gela, tmp_path):
    flags = ["--policy", "examples.own_world:Reader", "--envs", "0", "--stages", "imitation", "--imitation.steps", "60"]
    assert gela("train", "houses-demo", *GRID, *flags, "--out", tmp_path / "run")[0] == 0
    where = [*GRID, "--split", "val_unseen"]
    ran = json.loads(gela("eval", tmp_path / "run", *where, "--json", "--out", tmp_path / "walks.json")[1])
    assert json.loads(gela("score", tmp_path / "walks.json", *where, "--json")[1]) == pytest.approx(ran)
    assert f"{ran['squares']:.3f}" in gela("score", tmp_path / "walks.json", *where)[1]  # and not times 100
    assert gela("report", tmp_path / "run", tmp_path / "walks.json", *GRID, "--out", tmp_path / "report.html")[0] == 0
    assert gela("data", "validate", *GRID)[:2] == (
        0,
        "".join(f"ok      {each}: 200 episodes\n" for each in Grid().splits(None)),
    )
    assert json.loads(gela("data", "stats", *GRID, "--json")[1])["train"]["words"]["max"] == 5
    for words, cause in (["--features", "none"], "another task"), ([], "Give --policy"):
        code, _, errors = gela("train", "houses-demo", *GRID, *words, "--out", tmp_path / "other")
        assert (code, cause in errors) == (2, True), errors
    assert "cannot do r2r" in gela("eval", tmp_path / "run", "--task", "r2r", "--split", "val_seen")[2]
    check_env(TaskEnv(Grid), skip_render_check=True)


class Order(Enum):
    FORWARDS, BACKWARDS = 1, -1


@dataclass(frozen=True, kw_only=True)
class FewOptions(WorldOptions):
    count: int = 10  # how many episodes there are
    order: Order = Order.FORWARDS


class Few(Task):
    Options = FewOptions

    def open(self, options, agents, rank):
        world = GridWorld(options.split, agents)
        world.episode_ids = world.episode_ids[: options.count][:: options.order.value]
        return world


def test_an_own_option_is_an_argument_a_flag_with_help_and_part_of_the_run(gela, capsys, tmp_path):
    task = ["--task", f"{__name__}:Few"]
    assert len(TaskEnv(Few, count=3).episode_ids) == 3
    assert json.loads(gela("eval", "teacher", *task, "--split", "a", "--count", "4", "--json")[1])["episodes"] == 4
    with pytest.raises(SystemExit):
        gela("train", "houses-demo", *task, "--help")
    assert "how many episodes there are" in capsys.readouterr().out
    flags = ["--policy", "examples.own_world:Reader", "--envs", "0", "--out", tmp_path]
    assert (
        "with 7 episodes"
        in gela("train", "houses-demo", *task, *flags, "--count", "7", "--order", "BACKWARDS", "--stop-after", "1")[2]
    )
    assert "with 7 episodes" in gela("train", "houses-demo", "--out", tmp_path, "--resume", "--stop-after", "2")[2]
    assert "`count` differs" in gela("train", "houses-demo", "--out", tmp_path, "--resume", "--count", "8")[2]
    assert gela("data", "validate", *task, "--splits", "a", "--count", "5")[1] == "ok      a: 5 episodes\n"
    assert json.loads(gela("data", "stats", *task, "--count", "6", "--json")[1])["train"]["instructions"] == 6


def test_a_result_file_is_refused_in_a_world_where_it_scores_otherwise(gela, tmp_path):
    task, path = ["--task", f"{__name__}:Few", "--split", "a"], tmp_path / "walks.json"
    assert gela("eval", "teacher", *task, "--order", "BACKWARDS", "--out", path)[0] == 0
    path.write_text(json.dumps([each | {"trajectory": []} for each in json.loads(path.read_text())]))
    for verb in ["score"], ["report", "--out", tmp_path / "report.html"]:
        assert gela(*verb, path, *task, "--order", "BACKWARDS")[0] == 0
        assert "end otherwise than the file says" in gela(*verb, path, *task)[2]


class Last(Subset):
    def __init__(self, world, count=50):
        super().__init__(world, list(world.episode_ids)[-count:])


class Careless(WorldWrapper):
    def __init__(self, world):
        super().__init__(world)
        self.episode_ids = list(world.episode_ids)[:5]


@pytest.mark.slow
def test_a_subset_keeps_each_episodes_words_scores_and_labels(gela, tmp_path):
    whole, last = (evaluate("teacher", "r2r", "val_seen", wrappers=each) for each in ([], [partial(Last, count=7)]))
    assert [(each.episode_id, each.route) for each in last.trajectories] == [
        (each.episode_id, each.route) for each in whole.trajectories[-7:]
    ]
    assert last.world.episode_texts == list(whole.world.episode_texts)[-7:]
    env = TaskEnv("r2r", split="val_seen", wrappers=[Last])
    assert env.reset(options={"episode_id": env.episode_ids[-1]})[1]["instruction"] == last.world.episode_texts[-1]
    flags = (
        "--envs 0 --stages pretrain imitation --pretrain.steps 1 --imitation.steps 1 --pretrain.validation-samples 8"
    )
    wrapper = f'{__name__}:Last{{"count": 9}}'
    code, _, errors = gela("train", "houses-grounded", *flags.split(), "--wrappers", wrapper, "--out", tmp_path / "run")
    assert (code, "with 9 episodes" in errors) == (0, True), errors
    assert gela("report", tmp_path / "run", "--pictured", "1", "--out", tmp_path / "report.html")[0] == 0
    pictured = content(tmp_path / "report.html")["sections"][0]["entries"][0]["episodes"][0]
    assert pictured["phrases"] == [list(span) for span in noun_phrases(pictured["text"])]
    assert len(evaluate(tmp_path / "run", "r2r", "val_seen", max_steps=1).trajectories) == 9
    code, printed, _ = gela("eval", tmp_path / "run", "--task", "r2r", "--split", "val_seen@20", "--json", "--wrappers")
    assert (code, json.loads(printed)["episodes"]) == (0, 20)


@pytest.mark.slow
def test_a_sweep_records_each_objectives_own_settings(tmp_path):
    base = run_config(imitation=1, wrappers=Distances)
    configs = [replace(base, imitation=replace(base.imitation, objectives=NoEarlyStop(each))) for each in (1.0, 3.0)]
    for number, config in enumerate(configs):
        train(config, tmp_path / str(number))
    small, large = (Run(tmp_path / each).read_curves()["imitation/loss/early_stop"][0][1] for each in "01")
    assert large == pytest.approx(3 * small, rel=1e-4)
    assert Run(tmp_path / "1").read_config().imitation.objectives == ('examples.own_stage:NoEarlyStop{"weight":3.0}',)


def test_a_variable_cannot_name_two_objectives_in_turn(monkeypatch):
    monkeypatch.setitem(globals(), "swept", KnowTheEnd())
    ImitationConfig(objectives=globals()["swept"])
    monkeypatch.setitem(globals(), "swept", KnowTheEnd())
    with pytest.raises(InputError, match="name of its own"):
        ImitationConfig(objectives=globals()["swept"])


def test_the_best_checkpoint_by_a_metric_where_less_is_better_has_the_least(tmp_path):
    stage = ImitationConfig(steps=40, learning_rate=0.1, validate_every=5)
    best = train(on_the_grid(stage, validation=ValidationConfig(metrics=("squares",))), tmp_path)
    curve = [value for _, value in Run(tmp_path).read_curves()["validation/squares"]]
    assert read_notes(best)["validation"]["squares"] == pytest.approx(min(curve))
    assert min(curve) < max(curve)


@pytest.mark.slow
def test_a_list_with_repeated_and_own_stages_resumes_to_the_same_weights(tmp_path):
    base = run_config(imitation=1, dagger=2, wrappers=(Distances,))
    again = replace(base.dagger, episodes_per_round=5, objectives=(STRICT,))
    config = replace(base, stages=("dagger", HardEpisodesConfig(4, batch_size=8), "imitation", again, "imitation"))
    train(config, tmp_path / "whole")
    steps = {"dagger": 2, "hard_episodes": 4, "imitation": 1, "dagger_2": 2, "imitation_2": 1}
    assert read_notes(Run(tmp_path / "whole").last)["steps"] == steps
    assert "dagger_2/loss/early_stop" in Run(tmp_path / "whole").read_curves()
    store = TrajectoryStore(Run(tmp_path / "whole").store)
    assert ([store.count(n) for n in (1, 2, 3)], store[0].targets["metres_left"][-1]) == ([6, 12, 17], 0)
    train(config, tmp_path / "parts", stop_after=4)
    assert read_notes(Run(tmp_path / "parts").last)["stage_states"]["hard_episodes"]["success"] > 0
    stored = Run(tmp_path / "parts").read_config()
    assert stored == config
    train(stored, tmp_path / "parts", resume=True)
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0)


@pytest.mark.slow
def test_an_own_stage_has_flags_that_a_resume_keeps(gela, tmp_path):
    stages = ["--stages", "examples.own_stage:HardEpisodesConfig"]
    flags = [*stages, "--hard-episodes.penalty", "0.5", "--envs", "0", "--stop-after", "1", "--out", tmp_path / "run"]
    code, _, errors = gela("train", "houses-demo", *flags[:-1], tmp_path / "blind")
    assert (code, "Unknown target 'metres_left'" in errors) == (2, True)
    assert gela("train", "houses-demo", *flags, "--wrappers", "examples.own_stage:Distances")[0] == 0
    again = [*stages, "--hard-episodes.steps", "2", "--validation.episodes", "200"]
    assert gela("train", "houses-demo", *again, "--out", tmp_path / "run", "--resume")[0] == 0
    assert Run(tmp_path / "run").read_config().stages == (HardEpisodesConfig(steps=2, penalty=0.5),)


@dataclass(frozen=True)
class CountingConfig(StageConfig):
    def build(self, setup):
        return Counting(self, setup)


class Counting(Stage):
    """It is interrupted part of the way through its third step, once."""

    total, interrupts = torch.zeros(1), 0

    def batches(self, context):
        self.total = self.total + 1
        if context.step == 2 and not Counting.interrupts:
            Counting.interrupts = 1
            raise KeyboardInterrupt
        return [Batch(self.teacher_episodes(context), [self.imitation(self.total.item())]), Batch([], [])]

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def test_a_stages_tensors_are_saved_as_they_stood_at_the_last_update(tmp_path):
    config = on_the_grid(CountingConfig(steps=4))
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "parts")
    train(config, tmp_path / "parts", resume=True)
    train(config, tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0)


@pytest.mark.parametrize("value", [{1: 2}, float("inf"), (1, 2), object()])
def test_a_stages_state_that_would_change_on_resume_is_refused(tmp_path, monkeypatch, value):
    monkeypatch.setattr(Counting, "state_dict", lambda _: {"kept": value})
    with pytest.raises(InputError, match=r"`kept`.* would not come back the same"):
        train(on_the_grid(CountingConfig(steps=1)), tmp_path)


def test_a_stages_settings_need_a_dataclass():
    class Forgetful(StageConfig):
        steps: int = 5

    with pytest.raises(InputError, match="@dataclass"):
        Forgetful()


class Speller(Policy):
    """Reads the words themselves, and has a second head."""

    reads_text = True

    def __init__(self, interface, config):
        super().__init__(interface, config)
        self.meanings = torch.nn.Embedding(len(WORDS), interface.actions + 1)

    def step(self, observation, memories):
        words = [
            (text.split() + [""] * 7)[step] for text, step in zip(observation["text"], observation["step"], strict=True)
        ]
        outputs = self.meanings(self.tensor(np.array(list(map(WORDS.index, words)))))
        return Decisions(outputs[:, 1:], outputs={"ending": outputs[:, 0]}), memories


class Endings(WorldWrapper):
    def targets(self, slots):
        return {"ending": (self.teach(slots) == 0).astype(np.float32)}


class KnowTheEnd(Objective):
    def losses(self, replay):
        return {"ending": (replay.output("ending") - replay.target("ending")).square().sum() / replay.batch_steps}


@pytest.mark.slow
def test_a_policy_reads_words_and_an_objective_teaches_its_other_head(tmp_path):
    stage = ImitationConfig(steps=150, learning_rate=0.1, weight_decay=0, objectives=(KnowTheEnd,))
    train(on_the_grid(stage, policy=Speller, wrappers=(Endings,)), tmp_path)
    assert evaluate(tmp_path, Grid).metrics["sr"] == 1
    assert weights(tmp_path)["meanings.weight"][:, 0].tolist() == pytest.approx([1, 0, 0, 0, 0], abs=0.01)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("task", "settings"), [("cvdn", {}), ("reverie", {}), ("aerial", {"simulator": "none", "split": "short_val_seen"})]
)
def test_agents_see_the_words_only_if_they_ask_and_any_world_can_shuffle_them(task, settings):
    class Listener:
        def act(self, observation, memories):
            self.heard = observation
            return np.where(np.arange(observation["action_mask"].shape[1]), -np.inf, 0)[None], memories

    plain, shuffled = (find_task(task).options(shuffle_instructions=on, **settings).open() for on in (False, True))
    list(rollout(plain, agent := Listener(), [3], Behaviour()))
    assert "text" not in agent.heard
    agent.reads_text = True
    (walked,) = rollout(shuffled, agent, [3], Behaviour())
    assert agent.heard["text"].tolist() == [walked.text] != [plain.episode_texts[3]]
    np.testing.assert_array_equal(walked.instruction, plain.instruction(plain.episode_texts.index(walked.text)))


def test_a_task_that_has_no_name_still_opens_its_world():
    walks = rollout(Grid().options().open(2), None, range(3), Behaviour())
    assert [each.metrics["sr"] for each in walks] == [1] * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "no_such.module:TASK"}, "Cannot import the task"),
        ({"task": "examples.own_world:WORDS"}, "is no task"),
        ({"task": "r2"}, "Did you mean 'r2r'"),
        ({"stages": ("examples.own_world:Grid",)}, "is no stage"),
        ({"stages": (StageConfig(steps=1),)}, "Write its `build`"),
        ({"wrappers": (lambda world: world,)}, "no name that a run could record"),
        ({"wrappers": "./mine.py:Count"}, "a module's name"),
        ({"wrappers": "examples.own_world:Grid"}, "is no world wrapper"),
        ({"wrappers": Careless}, "gela_envs.Subset"),
        ({"wrappers": f'{__name__}:Last{{"cont": 3}}'}, "unexpected keyword argument 'cont'"),
        ({"options": {"reward": {"a": 1}}}, "reward"),
        ({"options": {"languages": ["hi"]}}, "has no setting `languages`"),
        ({"max_step": 3}, "Did you mean 'max_steps'"),
    ],
)
def test_mistakes_are_named_before_the_run_is_made(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(replace(run_config(imitation=1), **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()
