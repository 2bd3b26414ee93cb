"""Agents walking the buildings of any indoor task."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gela_core import InputError
from gela_core.seeds import random_below
from gela_envs.contracts.world import Arrays, World
from gela_envs.indoor.data.dataset import Dataset, Episodes
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS
from gela_envs.indoor.houses.layout import FEATURE_FILE
from gela_envs.indoor.world import walking
from gela_envs.indoor.world.observations import indoor_space
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules
from gela_envs.language.vocabulary import Vocabulary, cut_and_pad
from gela_envs.splits.copying import PartlyShared
from gela_envs.splits.ragged import SharedList, string_table

_BERT_VOCABULARY_SIZE = 30522


class IndoorWorld(PartlyShared, World):
    CHANGING = ("walkers", "seeds", "instructions")
    options: IndoorOptions
    features: FeatureTable | None

    def __init__(
        self, options: IndoorOptions, agents: int, dataset: Dataset, rules: Rules, vocabulary: Vocabulary | None
    ) -> None:
        """With no vocabulary, the file's own ids are used."""
        self.options, self.agents, self.dataset, self.rules = options, agents, dataset, rules
        self.reopening = type(self), (options, agents, dataset, rules, vocabulary)
        self.source, self.episode_ids, self.episode_texts = dataset.path, dataset.ids, dataset.lines
        self.labelled, self.metric_names = dataset.labelled, tuple(rules.scores)
        self.features = _feature_table(options, dataset)
        self.vocabulary, self.tokens = vocabulary, dataset.tokens(vocabulary)  # uncut
        self._feature_rows = self.features.rows(dataset.panorama_keys) if self.features else None
        _require_enough_actions(dataset, options.max_candidates)
        self.action_space = spaces.Discrete(options.max_candidates + 1)
        self.observation_space = self._observation_space()

        self.allow_steps(options.max_steps)
        self.score_columns = rules.columns
        self.reward_form = rules.goal_sets, options.reward == "hamt"
        self.cutting = options.max_tokens, options.task.keeps_text_end, options.truncation == "keep_ends"
        self.seeds = np.zeros(agents, np.uint64)
        self.instructions = np.zeros((agents, options.max_tokens), np.int32)

    @cached_property
    def teacher_steps(self) -> np.ndarray:
        return np.diff(self.dataset.episodes.references.starts)

    @cached_property
    def episode_scenes(self) -> np.ndarray:
        return np.array(self.dataset.scans, object)[self.dataset.episodes.buildings]

    @cached_property
    def files(self) -> Sequence[Path]:
        objects = getattr(self.options, "object_features", None)
        features = [*(self.features.paths if self.features else ()), *([Path(objects).expanduser()] if objects else ())]
        return [*self.dataset.files, *features]

    @cached_property
    def largest_token(self) -> int:
        return int(self.tokens.values.max())

    def allow_steps(self, steps: int) -> None:
        """For a wrapper that takes several for each of its own, and counts those itself. Call it before `start`."""
        self.walkers = walking.Walkers.empty(self.agents, steps, int(self.teacher_steps.max()))

    def find(self, episode_id: str) -> int:
        return self.dataset.find(episode_id)

    def instruction(self, episode: int) -> np.ndarray:
        return self._cut(np.array([episode]))[0, : len(self.tokens.row(episode))]

    def distances_to_go(self, episode_id: str, route: Sequence[Any]) -> np.ndarray:
        """From each viewpoint of a trajectory's route to its last, in metres."""
        building = self.dataset.building_of(self.find(episode_id))
        path = [building.node(row[0]) for row in route]
        return building.distances[path, path[-1]]

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        self.walkers.targets[slots] = self._teacher_targets(episodes, seeds)
        walking.start(*self.tables, slots, episodes)
        self.seeds[slots] = seeds
        self.instructions[slots] = self._cut(episodes)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, endings = np.empty(len(slots)), np.empty(len(slots), np.int64)
        walking.move(*self.tables, slots, actions, *self.reward_form, rewards, endings)
        return rewards if self.labelled else np.zeros(len(slots)), endings

    def observe(self, slots: np.ndarray) -> Arrays:
        seen = walking.see(self.dataset.graph, self.walkers, self.instructions, slots, self.options.max_candidates + 1)
        return dict(zip(walking.SEEN, seen, strict=True)) | self.panoramas(slots)

    def panoramas(self, slots: np.ndarray | slice) -> Arrays:
        """The observation's entry for the features, if it has one."""
        if self.features is None or self._feature_rows is None:
            return {}
        files, rows = self._feature_rows, self.walkers.rows[slots]
        if len(files) > 1:
            feature_rows = files[random_below(len(files), self.seeds[slots], self.walkers.decisions[slots] + 2), rows]
        else:
            feature_rows = files[0][rows]
        if self.options.observation == "indices":
            return {"panorama_row": feature_rows}
        return {"panorama": self.features.panoramas(feature_rows)}

    def teach(self, slots: np.ndarray) -> np.ndarray:
        return self.walkers.labels[slots]

    def describe(self, slots: np.ndarray) -> Arrays:
        walkers = self.walkers
        return self.named(walkers.episodes[slots], walkers.rows[slots], walkers.facing[slots].astype(np.int64))

    def named(self, episodes: np.ndarray, rows: np.ndarray, views: np.ndarray) -> Arrays:
        (viewpoints, candidates), (ids, texts) = self._names, self._strings
        return {
            "episode_id": ids[episodes],
            "instruction": texts[episodes],
            "viewpoint": viewpoints[rows],
            "view_index": views,
            "candidates": candidates[rows],
        }

    def score(self, slots: np.ndarray) -> Arrays:
        if not self.labelled:
            return {}
        table = np.empty((len(self.score_columns), len(slots)))
        walking.score(*self.tables, slots, self.rules.goal_sets, self.score_columns, table)
        return dict(zip(self.rules.scores, table, strict=True))

    def route(self, slot: int) -> list[Any]:
        graph, episodes, walkers = self.tables
        first_row, visits = graph.first_row[episodes.buildings[walkers.episodes[slot]]], walkers.visits[slot]
        return [
            [self.dataset.viewpoints[first_row + node], VIEW_HEADINGS.item(view), VIEW_ELEVATIONS.item(view)]
            for node, view in zip(walkers.paths[slot, :visits].tolist(), walkers.views[slot].tolist(), strict=False)
        ]

    def picture(self, slot: int) -> np.ndarray:
        from gela_envs.indoor.world.picture import walk_picture  # OpenCV is slow to import

        info = {name: rows[0] for name, rows in self.describe(np.array([slot])).items()}
        episode, path = self.walkers.episodes[slot], self.walkers.paths[slot, : self.walkers.visits[slot]]
        return walk_picture(
            info, self.dataset.building_of(episode), path, self.dataset.episodes.references.row(episode)
        )

    def _cut(self, episodes: np.ndarray) -> np.ndarray:
        return cut_and_pad(self.tokens.starts, self.tokens.values, episodes, *self.cutting)

    def _teacher_targets(self, episodes: np.ndarray, seeds: np.ndarray) -> np.ndarray | int:
        if self.options.teacher == "goal":
            return walking.NEAREST_GOAL
        if self.rules.teacher_targets and self.labelled:
            return self.rules.teacher_targets(episodes, seeds)
        return walking.FOLLOW_REFERENCE

    @property
    def tables(self) -> tuple[Graph, Episodes, walking.Walkers]:
        return self.dataset.graph, self.dataset.episodes, self.walkers

    @cached_property
    def _strings(self) -> list[Any]:
        return [
            string_table(each.__getitem__, len(each), self.agents) for each in (self.dataset.ids, self.dataset.lines)
        ]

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
        words = len(self.vocabulary.tokens) if self.vocabulary else max(_BERT_VOCABULARY_SIZE, self.largest_token + 1)
        return indoor_space(words, options.max_tokens, options.max_candidates + 1, width, rows)


def _feature_table(options: IndoorOptions, dataset: Dataset) -> FeatureTable | None:
    if options.observation == "text" and not (options.features or options.mix_features):
        return None
    if options.data is not None and options.features is None:
        raise InputError(
            "Real data needs features: an HDF5 or TSV file (`gela features captions` makes one), "
            "or 'none' for geometry only."
        )
    if options.features == "none":
        return None
    return FeatureTable(options.features or dataset.root / FEATURE_FILE, options.mix_features)


def _require_enough_actions(dataset: Dataset, max_candidates: int) -> None:
    busiest = dataset.graph.degrees.argmax()
    if (degree := dataset.graph.degrees[busiest]) > max_candidates:
        raise InputError(
            f"Viewpoint {dataset.panorama_keys[busiest]} has {degree} neighbours. Raise max_candidates to {degree}."
        )
