"""What a report is about: a run's or a result file's attempts at one split."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gela_agent import Policy
from gela_agent.checkpoint import is_checkpoint
from gela_core import InputError
from gela_core.reading import read_json
from gela_envs import Ending
from gela_envs.aerial.actions import action_between
from gela_envs.aerial.results import read_flights, row_pose, score_flight
from gela_envs.aerial.world import AerialWorld
from gela_envs.hub import BERT
from gela_envs.indoor.results import read_walks, score_walk
from gela_envs.indoor.world import IndoorWorld
from gela_envs.tasks import Task, TaskWorld, task_options
from gela_envs.text import SPECIAL_TOKENS, Vocabulary
from gela_sim_bridge.pose import Pose
from gela_training.config.train import PretrainConfig
from gela_training.evaluation.evaluate import Evaluation, evaluate, open_policy
from gela_training.runs.mirror import is_uri
from gela_training.runs.run import Run

_USUAL_SPLITS = ("val_unseen", "val_seen", "short_val_unseen", "short_val_seen", "train")
_FRAME = 128


class Attempt(NamedTuple):
    episode: int
    route: np.ndarray  # indoors, nodes; in the air, poses
    ending: Ending
    metrics: dict[str, float]


@dataclass(frozen=True)
class Entry:
    name: str
    world: TaskWorld
    attempts: list[Attempt]
    policy: Policy | None = None
    run: Run | None = None

    @classmethod
    def evaluated(cls, name: str, result: Evaluation, policy: Policy | None = None, run: Run | None = None) -> "Entry":
        world = result.world
        world.dataset.require_goals()
        attempts = [
            Attempt(episode, _route(world, episode, each.route), each.ending, each.metrics)
            for episode, each in enumerate(result.trajectories)
        ]
        return cls(name, world, attempts, policy, run)

    @cached_property
    def pretraining(self) -> PretrainConfig:
        """A checkpoint does not say how its box head was taught. Without a run, assume the released code's way."""
        return self.run.read_config().pretrain if self.run else PretrainConfig(box_frame="world")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.world.vocabulary or Vocabulary.load(BERT)

    def actions(self, attempt: Attempt) -> list[int]:
        """Those that retrace its route, without the STOP."""
        if isinstance(self.world, AerialWorld):
            return [action_between(Pose(*a), Pose(*b)) for a, b in zip(attempt.route, attempt.route[1:], strict=False)]
        graph = self.world.dataset.graph
        rows = graph.first_row[self.world.dataset.episodes.buildings[attempt.episode]] + attempt.route[:-1]
        return (1 + (graph.neighbours[rows] == attempt.route[1:, None]).argmax(axis=1)).tolist()


def open_entry(source: str, task: Task | None, split: str | None, device: str, **given: Any) -> Entry:
    """A result file is read. A run or a checkpoint is evaluated, in the run's own world unless `given` says otherwise.

    `given` are `data`, `features` and `simulator`.
    """
    path, given = Path(source).expanduser(), {name: value for name, value in given.items() if value is not None}
    if path.is_file() and not is_checkpoint(path):
        return _from_file(path, task, split, given)
    policy, run = open_policy(source, device), None if path.is_file() else Run(source)
    settings: dict[str, Any] = {}
    if run and (run.config.exists() or is_uri(source)):
        config = run.read_config()
        settings = {name: getattr(config, name) for name in ("data", "features", "simulator")}
        split = split or ("short_val_unseen" if config.split.startswith("short_") else None)
    chosen: Any = task or policy.interface.task
    given.pop("features" if chosen == "aerial" else "simulator", None)
    result = evaluate(policy, chosen, split or "val_unseen", **settings | given)
    return Entry.evaluated(path.absolute().name, result, policy, run if settings else None)


def _from_file(path: Path, task: Task | None, split: str | None, given: dict[str, Any]) -> Entry:
    found_task, first_id = _sniff(path)
    world = _world_with(first_id, task or found_task, split, given, path)
    if isinstance(world, AerialWorld):
        return Entry(path.name, world, list(_flights(path, world)))
    return Entry(path.name, world, list(_walks(path, world)))


def _sniff(path: Path) -> tuple[Task, str]:
    """The task, by the file's form, and its first episode's id."""
    records = read_json(path, list[dict[str, msgspec.Raw]] | dict[str, msgspec.Raw], "a result file")  # type: ignore[arg-type]
    if not records:
        raise InputError(f"{path} holds no trajectories. Check that it is the right file.")
    if isinstance(records, dict):
        return "aerial", next(iter(records))
    name = records[0].get("inst_idx") or records[0].get("instr_id") or b"null"
    return "cvdn" if "inst_idx" in records[0] else "r2r", str(msgspec.json.decode(name))


def _world_with(episode_id: str, task: Task, split: str | None, given: dict[str, Any], path: Path) -> TaskWorld:
    settings = {"data": given.get("data"), "tokenizer": Vocabulary(SPECIAL_TOKENS)}
    if task == "aerial":
        simulator = given.get("simulator") or ("none" if settings["data"] else "embedded")
        settings |= {"simulator": simulator} | dict.fromkeys(
            ("rgb_size", "depth_size") * (simulator == "embedded"), _FRAME
        )
    else:
        settings["features"] = "none"
    if split:
        return task_options(task, settings | {"split": split}).open()
    for name in _USUAL_SPLITS:
        with suppress(InputError):
            (world := task_options(task, settings | {"split": name}).open()).find(episode_id)
            return world
    where = settings["data"] or "the built-in world"
    raise InputError(
        f"{path} begins with episode {episode_id}, which no usual split of {where} has. Give --data and --split."
    )


def _walks(path: Path, world: IndoorWorld) -> Iterator[Attempt]:
    for name, nodes in read_walks(path, world.dataset, partial=True).items():
        ending = Ending.OUT_OF_STEPS if len(nodes) > world.options.step_limit else Ending.STOPPED
        yield Attempt(world.find(name), nodes, ending, score_walk(world.dataset, name, nodes))


def _flights(path: Path, world: AerialWorld) -> Iterator[Attempt]:
    for name, (rows, ending) in read_flights(path, world.dataset, partial=True).items():
        if any(len(row) != 7 for row in rows):
            raise InputError(
                f"{path}, episode {name}: a report needs each row's quaternion. Give x, y, z, qx, qy, qz, qw."
            )
        episode = world.find(name)
        scores = score_flight(world.dataset.flight(episode), rows, ending, "stop")
        yield Attempt(episode, _route(world, episode, rows), ending, scores)


def _route(world: TaskWorld, episode: int, rows: list[Any]) -> np.ndarray:
    if isinstance(world, AerialWorld):
        return np.array(list(map(row_pose, rows)))
    return np.array(world.dataset.building_of(episode).walk([row[0] for row in rows]))
