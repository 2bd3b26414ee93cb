"""AerialVLN as a `Task`, and its baselines that sample actions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from gela_core import InputError
from gela_envs.aerial.actions import ACTIONS, NAMES, STEP_LIMIT, after
from gela_envs.aerial.cities import SPLITS
from gela_envs.aerial.dataset import AerialDataset, Flight, splits_in
from gela_envs.aerial.landmarks import FlightLabels
from gela_envs.aerial.world.metrics import SUCCESS_RADIUS_M
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.results import read_flights, write_flights
from gela_envs.aerial.world.world import AerialWorld, aerial_space
from gela_envs.contracts.landmarks import LabelRequest, Landmarks
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Arrays, Ending, World
from gela_envs.language.vocabulary import NO_WORDS, Vocabulary
from gela_envs.scoring.outcomes import ENDED_EARLY, ROUTE_CAUSES, route_cause
from gela_envs.scoring.results import Attempt
from gela_envs.splits.split import shares, spread, text_counts
from gela_envs.task import Baseline, Rows, Sizes, Task, find_task
from gela_envs.wrappers.base import BlankPixels
from gela_sim_bridge.pose import Pose


@dataclass(frozen=True)
class ActionSampling:
    """Draws every action with a fixed chance."""

    shares: tuple[float, ...]

    @classmethod
    def counted_in(cls, dataset: AerialDataset) -> "ActionSampling":
        if not len(dataset.actions.values):
            raise InputError(f"{dataset.path} has no `actions` to count. Use the published shares.")
        episodes = np.bincount(dataset.flights).repeat(np.diff(dataset.actions.starts))
        return cls(tuple(np.bincount(dataset.actions.values, episodes, ACTIONS).tolist()))

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        with np.errstate(divide="ignore"):
            return np.tile(np.log(self.shares), (len(memories), 1)), memories


# In percent, from AerialVLN's supplement: STOP, forward, left, right, up, down, and the two sidesteps.
PUBLISHED_SHARES = {
    "action-sampling": (1, 50, 10, 10, 13, 12, 2, 2),
    "action-sampling-s": (1, 44, 15, 15, 11, 10, 2, 2),
}


class AerialTask(Task):
    title = "AerialVLN"
    Options = AerialOptions
    defaults: ClassVar = {"max_tokens": 300, "max_steps": STEP_LIMIT}
    success_radius_m = SUCCESS_RADIUS_M
    embodiment = "drone"
    built_in_scenes = "cities"
    causes: ClassVar = {"collision": "The flight ended by the benchmark's depth rule."} | {
        cause: rule for cause, rule in ROUTE_CAUSES.items() if cause != ENDED_EARLY
    }
    result_keys = ("episode_id",)
    # Of AerialVLN-S, as reprinted in OpenBMB/SimpleNav's benchmark notes. The paper's other tables are not at hand.
    published: ClassVar = {
        "val_seen": {
            "Seq2Seq": {"ne": 146.0, "sr": 4.8, "osr": 19.8, "sdtw": 1.6},
            "CMA": {"ne": 121.0, "sr": 3.0, "osr": 23.2, "sdtw": 0.6},
            "Seq2Seq, DAgger": {"ne": 85.5, "sr": 9.9, "osr": 24.1, "sdtw": 4.5},
            "CMA, DAgger": {"ne": 92.2, "sr": 9.9, "osr": 26.5, "sdtw": 3.7},
            "LAG": {"ne": 90.2, "sr": 7.2, "osr": 15.7, "sdtw": 2.4},
        }
    }

    def open(self, options: AerialOptions, agents: int, rank: int) -> World:
        world = AerialWorld(options, agents, rank)
        return BlankPixels(world) if options.blank_pixels else world

    def splits(self, data: Path | None) -> list[str]:
        return splits_in(data.expanduser()) if data else list(SPLITS)

    def corpus_vocabulary(self, options: AerialOptions) -> Vocabulary:
        return Vocabulary.from_aerial_corpus(replace(options, scenes=None).dataset().texts)

    def observation_space(self, sizes: Sizes) -> spaces.Dict:
        return aerial_space(sizes.vocabulary, sizes.tokens, sizes.frames, sizes.signs)

    def landmarks(self, world: AerialWorld, request: LabelRequest) -> Landmarks:
        if request.kind == "scene":
            raise InputError("In the air, all labels name objects. Leave --pretrain.phrases out.")
        assert request.grid is not None
        return FlightLabels(world, request.grid, request.source)

    def baselines(self) -> dict[str, Baseline]:
        def sampling(weights: tuple[float, ...]) -> Baseline:
            return lambda _: ActionSampling(weights)

        def counted(options: AerialOptions) -> ActionSampling:
            return ActionSampling.counted_in(replace(options, split="train", scenes=None).dataset())

        published = {name: sampling(weights) for name, weights in PUBLISHED_SHARES.items()}
        return super().baselines() | published | {"action-sampling-counted": counted}

    def report_baselines(self) -> dict[str, tuple[str, dict[str, Any]]]:
        return {
            "action sampling, without collisions": ("action-sampling", {"simulator": "none"}),
            "teacher, without collisions": ("teacher", {"simulator": "none"}),
        }

    def write_results(self, path: Path, options: AerialOptions, trajectories: Iterable[Trajectory]) -> None:
        write_flights(path, options.dataset(), trajectories)

    def read_results(self, path: Path, options: AerialOptions, partial: bool = False) -> list[Attempt]:
        return read_flights(path, options.judge(options.dataset()), partial, options.success)

    def cause(self, world: AerialWorld, attempt: Attempt) -> str:
        if attempt.ending == Ending.COLLIDED:
            return "collision"
        route = np.array([row[:3] for row in attempt.route])
        reference = world.dataset.flight(world.dataset.find(attempt.episode_id)).reference[:, :3]
        return route_cause(attempt, bool(attempt.metrics["osr"]), route, reference, SUCCESS_RADIUS_M)

    def published_scores(self, split: str, data: str | Path | None) -> Rows:
        """Returns AerialVLN-S's scores, if the data's folder is named as that one's is."""
        is_small = data and Path(data).absolute().name.lower().endswith("-s")
        return super().published_scores(split, data) if is_small else {}

    def validate(self, options: AerialOptions, labels: Path | None = None) -> World:
        """Also refuses odd episodes, and those where a recorded action does not lead to the path's next row."""
        dataset = options.dataset()
        slips = {dataset.flights.item(each): _slip(dataset.flight(each)) for each in dataset.first_episodes}
        causes = (each or slips[dataset.flights.item(episode)] for episode, each in enumerate(dataset.oddities))
        if odd := [f"  episode {name}: {cause}" for name, cause in zip(dataset.ids, causes, strict=True) if cause]:
            raise InputError("\n".join([f"{dataset.path} has {len(odd):,} odd episode(s), which still load:", *odd]))
        return replace(options, simulator="none", tokenizer=NO_WORDS).listing()

    def texts(self, options: AerialOptions) -> Sequence[str]:
        return options.dataset().texts

    def summarise(self, options: AerialOptions, labels: Path | None = None) -> dict[str, Any]:
        dataset = options.dataset()
        paths = [dataset.flight(episode).reference[:, :3] for episode in dataset.first_episodes]
        counts = {"scenes": len(set(dataset.scenes.tolist())), "paths": len(paths), "instructions": len(dataset.ids)}
        counts |= text_counts(dataset.texts)
        if not dataset.labelled:
            return counts
        taken = np.bincount(dataset.actions.values, minlength=ACTIONS).tolist()
        return counts | {
            "length_m": spread([np.linalg.norm(np.diff(path, axis=0), axis=1).sum() for path in paths]),
            "steps": spread(list(map(len, paths))),
            "actions": shares(dict(zip(NAMES, taken, strict=True))),
        }


def _slip(flight: Flight) -> str:
    poses = [Pose(*row) for row in flight.reference.tolist()]
    for step, (pose, action, later) in enumerate(zip(poses, flight.actions.tolist(), poses[1:], strict=False)):
        if not after(pose, action).near(later, 0.5, 0.05):
            return f"action {step} does not lead to the next row of `reference_path`"
    return ""


AERIAL = AerialTask()


def find_aerial_task(name: str) -> AerialTask:
    task = find_task(name)
    if not isinstance(task, AerialTask):
        raise InputError(f"The task {name} is not a drone's. Choose aerial or map2seq.")
    return task
