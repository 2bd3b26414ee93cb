"""R2R and CVDN as a `World`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gela_core import InputError
from gela_core.seeds import random_below
from gela_envs.hub import BERT
from gela_envs.indoor import houses, walking
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.features import FeatureTable
from gela_envs.indoor.metrics import CVDN_GOAL_METRICS, CVDN_METRICS, R2R_METRICS
from gela_envs.indoor.observations import indoor_space
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.views import VIEW_ELEVATIONS, VIEW_HEADINGS
from gela_envs.ragged import SharedList, string_table
from gela_envs.text import TURN_BREAK, Vocabulary, cut_and_pad
from gela_envs.world import Arrays

_BERT_VOCABULARY_SIZE = 30522


class IndoorWorld:
    """Agents walking the buildings of one split. `gela_envs.World` describes the methods."""

    def __init__(self, options: IndoorOptions, agents: int = 1) -> None:
        if agents < 1:
            raise InputError(f"There must be at least one agent, not {agents}.")
        self.options, self.agents = options, agents
        self.dataset = Dataset(
            options.task, options.data, options.split, options.supervision, options.tokenizer is None
        )
        self.labelled, self.metric_names = self.dataset.labelled, metric_names(self.dataset)
        self.faults: dict[int, str] = {}  # there is no simulator to fail
        self.vocabulary = _vocabulary(options, self.dataset)  # None when the file's own ids are used
        self.tokens = self.dataset.tokens(self.vocabulary)  # uncut
        self.features = _feature_table(options, self.dataset)
        self._feature_rows = self.features.rows(self.dataset.panorama_keys) if self.features else None
        _require_enough_actions(self.dataset, options.max_candidates)
        self.action_space = spaces.Discrete(options.max_candidates + 1)
        self.observation_space = self._observation_space()

        self._dialog = options.task == "cvdn"
        self._walkers = walking.Walkers.empty(agents, options.step_limit, int(self.teacher_steps.max()))
        self._tables = (self.dataset.graph, self.dataset.episodes, self._walkers)
        self._seeds = np.zeros(agents, np.uint64)
        self._instructions = np.zeros((agents, options.token_limit), np.int32)

    @property
    def episode_ids(self) -> Sequence[str]:
        return self.dataset.ids

    @cached_property
    def typical_steps(self) -> float:
        """How many decisions the teacher takes, on average."""
        return float(self.teacher_steps.mean())

    @property
    def teacher_steps(self) -> np.ndarray:
        return np.diff(self.dataset.episodes.references.starts)

    @cached_property
    def episode_scenes(self) -> np.ndarray:
        return np.array(self.dataset.scans, object)[self.dataset.episodes.buildings]

    @property
    def vocabulary_size(self) -> int:
        return len(self.vocabulary.tokens) if self.vocabulary else max(_BERT_VOCABULARY_SIZE, self.largest_token + 1)

    @cached_property
    def largest_token(self) -> int:
        return int(self.tokens.values.max())

    def find(self, episode_id: str) -> int:
        return self.dataset.find(episode_id)

    def distances_to_go(self, episode_id: str, route: Sequence[Any]) -> np.ndarray:
        """From each viewpoint of a trajectory's route to its last, in metres."""
        building = self.dataset.building_of(self.find(episode_id))
        path = [building.node(row[0]) for row in route]
        return building.distances[path, path[-1]]

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        self._walkers.targets[slots] = self._teacher_targets(episodes, seeds)
        walking.start(*self._tables, slots, episodes)
        self._seeds[slots] = seeds
        limit, keep_ends = self.options.token_limit, self.options.truncation == "keep_ends"
        self._instructions[slots] = cut_and_pad(*self.tokens, self._speakers(episodes), limit, self._dialog, keep_ends)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, endings = np.empty(len(slots)), np.empty(len(slots), np.int64)
        walking.move(*self._tables, slots, actions, self._dialog, rewards, endings)
        return rewards if self.labelled else np.zeros(len(slots)), endings

    def observe(self, slots: np.ndarray) -> Arrays:
        sight = walking.Sight.empty(len(slots), self.options.max_candidates + 1)
        walking.look(self.dataset.graph, self._walkers, slots, sight)
        observation = sight._asdict() | {
            "instruction": self._instructions.take(slots, axis=0),
            "view_index": self._walkers.facing[slots],
            "previous_action": self._walkers.previous_actions[slots],
        }
        if self.features is None or self._feature_rows is None:
            return observation
        files = len(self._feature_rows)
        drawn = random_below(files, self._seeds[slots], self._walkers.decisions[slots] + 2) if files > 1 else 0
        feature_rows = self._feature_rows[drawn, self._walkers.rows[slots]]
        if self.options.observation == "indices":
            return observation | {"panorama_row": feature_rows}
        return observation | {"panorama": self.features.panoramas(feature_rows)}

    def teach(self, slots: np.ndarray) -> np.ndarray:
        return self._walkers.labels[slots].astype(np.int64)

    def describe(self, slots: np.ndarray) -> Arrays:
        rows, views = self._walkers.rows[slots], self._walkers.facing[slots].astype(np.int64)
        (viewpoints, candidates), (ids, texts), episodes = self._names, self._strings, self._walkers.episodes[slots]
        return {
            "episode_id": ids[episodes],
            "instruction": texts[self._speakers(episodes)],
            "viewpoint": viewpoints[rows],
            "view_index": views,
            "candidates": candidates[rows],
        }

    def score(self, slots: np.ndarray) -> Arrays:
        if not self.labelled:
            return {}
        walking.score(*self._tables, slots, self._dialog, table := np.empty((len(self.metric_names), len(slots))))
        return dict(zip(self.metric_names, table, strict=True))

    def route(self, slot: int) -> list[Any]:
        graph, episodes, walkers = self._tables
        first_row, visits = graph.first_row[episodes.buildings[walkers.episodes[slot]]], walkers.visits[slot]
        return [
            [self.dataset.viewpoints[first_row + node], VIEW_HEADINGS.item(view), VIEW_ELEVATIONS.item(view)]
            for node, view in zip(walkers.paths[slot, :visits].tolist(), walkers.views[slot].tolist(), strict=False)
        ]

    def picture(self, slot: int) -> np.ndarray:
        from gela_envs.pictures.episodes import walk_picture  # OpenCV is slow to import

        return walk_picture(self, slot)

    def close(self) -> None:
        """There is nothing to release but memory maps, which go with the object."""

    def _teacher_targets(self, episodes: np.ndarray, seeds: np.ndarray) -> np.ndarray | int:
        if self.options.teacher == "goal":
            return walking.NEAREST_GOAL
        if self.dataset.source.supervision != "mixed" or not self.labelled:
            return walking.FOLLOW_REFERENCE
        # HAMT's supervision: half the time the human's route, else the shortest way to any one goal.
        goals = self.dataset.episodes.goals
        first, end = goals.starts[episodes], goals.starts[episodes + 1]
        any_goal = goals.values[first + random_below(end - first, seeds, 0)]
        return np.where(random_below(2, seeds, 1), walking.FOLLOW_REFERENCE, any_goal)

    def _speakers(self, episodes: np.ndarray) -> np.ndarray:
        """The episodes whose words these are given."""
        return self._other_episodes[episodes] if self.options.shuffle_instructions else episodes

    @cached_property
    def _strings(self) -> tuple[Any, Any]:
        ids, texts = self.dataset.ids, self.dataset.texts
        return (
            string_table(ids.__getitem__, len(ids), self.agents),
            string_table(lambda number: texts[number].replace(TURN_BREAK, "\n"), len(ids), self.agents),
        )

    @cached_property
    def _other_episodes(self) -> np.ndarray:
        """A fixed shuffle that leaves no episode in its place."""
        order = np.random.default_rng(0).permutation(len(self.episode_ids))
        return np.roll(order, 1)[np.argsort(order)]

    @cached_property
    def _names(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row of the graph, its viewpoint id and its candidates' ids."""
        graph, viewpoints = self.dataset.graph, np.array(self.dataset.viewpoints, object)
        first_rows = np.repeat(graph.first_row[:-1], np.diff(graph.first_row))
        padded = viewpoints[first_rows[:, None] + graph.neighbours].tolist()
        candidates = (SharedList(ids[:degree]) for ids, degree in zip(padded, graph.degrees.tolist(), strict=True))
        return viewpoints, np.fromiter(candidates, object, len(viewpoints))

    def _observation_space(self) -> spaces.Dict:
        options, features = self.options, self.features
        rows = len(features) if features and options.observation == "indices" else 0
        width = features.width if features else 0
        return indoor_space(self.vocabulary_size, options.token_limit, options.max_candidates + 1, width, rows)


def metric_names(dataset: Dataset) -> tuple[str, ...]:
    """The scores that a split has. Mixed supervision has no one reference path to judge success by."""
    if dataset.task == "r2r":
        return R2R_METRICS
    return CVDN_GOAL_METRICS if dataset.source.supervision == "mixed" else CVDN_METRICS


def _vocabulary(options: IndoorOptions, dataset: Dataset) -> Vocabulary | None:
    if isinstance(options.tokenizer, Vocabulary):
        return options.tokenizer
    if options.tokenizer is not None:
        return Vocabulary.load(options.tokenizer)
    if options.data is None:
        return Vocabulary.load(dataset.root / houses.VOCABULARY_FILE)
    return None if dataset.encoded else Vocabulary.load(BERT)


def _feature_table(options: IndoorOptions, dataset: Dataset) -> FeatureTable | None:
    if options.features == "none":
        return None
    return FeatureTable(options.features or dataset.root / houses.FEATURE_FILE, options.mix_features)


def _require_enough_actions(dataset: Dataset, max_candidates: int) -> None:
    busiest = dataset.graph.degrees.argmax()
    if (degree := dataset.graph.degrees[busiest]) > max_candidates:
        raise InputError(
            f"Viewpoint {dataset.panorama_keys[busiest]} has {degree} neighbours. Raise max_candidates to {degree}."
        )
