"""Agents walking the buildings of any indoor task."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gela_core import InputError
from gela_core.seeds import random_below
from gela_envs.contracts.world import Arrays, PartlyShared, World
from gela_envs.indoor.data.dataset import Dataset, Episodes
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS
from gela_envs.indoor.houses import FEATURE_FILE
from gela_envs.indoor.world import walking
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules
from gela_envs.language.vocabulary import Vocabulary, cut_and_pad
from gela_envs.splits.ragged import SharedList, string_table

_BERT_VOCABULARY_SIZE = 30522
_NEARBY_M, _STOREY_M = 8.0, 2.0  # across a picture's close-up, and the height of what its maps show
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class IndoorWorld(PartlyShared, World):
    CHANGING = ("walkers", "seeds", "instructions")
    options: IndoorOptions
    features: FeatureTable | None

    def __init__(
        self, options: IndoorOptions, agents: int, dataset: Dataset, rules: Rules, vocabulary: Vocabulary | None
    ) -> None:
        """Opens a split. With no vocabulary, the file's own ids are used."""
        self.options, self.agents, self.dataset, self.rules = options, agents, dataset, rules
        self.reopening = type(self), (options, agents, dataset, rules, vocabulary)
        self.source = dataset.path
        self.episode_ids = dataset.ids
        self.episode_texts = dataset.lines
        self.labelled = dataset.labelled
        self.metric_names = tuple(rules.scores)
        self.features = _feature_table(options, dataset)
        self.vocabulary = vocabulary
        self.tokens = dataset.tokens(vocabulary)  # uncut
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
        features = self.features.paths if self.features else []
        objects = getattr(self.options, "object_features", None)  # only REVERIE has the option
        return [*self.dataset.files, *features, *([Path(objects).expanduser()] if objects else [])]

    @cached_property
    def largest_token(self) -> int:
        return int(self.tokens.values.max())

    def allow_steps(self, steps: int) -> None:
        """Sets the step limit, before `start`. A wrapper whose steps each take several raises it, and counts them."""
        self.walkers = walking.Walkers.empty(self.agents, steps, int(self.teacher_steps.max()))

    def find(self, episode_id: str) -> int:
        return self.dataset.find(episode_id)

    def instruction(self, episode: int) -> np.ndarray:
        return self._cut(np.array([episode]))[0, : len(self.tokens.row(episode))]

    def distances_to_go(self, episode_id: str, route: Sequence[Any]) -> np.ndarray:
        """Returns the metres from each viewpoint of a trajectory's route to its last."""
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
        actions = self.options.max_candidates + 1
        arrays = walking.observe(self.dataset.graph, self.walkers, self.instructions, slots, actions)
        return dict(zip(walking.OBSERVED, arrays, strict=True)) | self.panoramas(slots)

    def panoramas(self, slots: np.ndarray | slice) -> Arrays:
        """Returns the observation's entry for the features, if it has one."""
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
        return self.info_of(walkers.episodes[slots], walkers.rows[slots], walkers.facing[slots].astype(np.int64))

    def info_of(self, episodes: np.ndarray, rows: np.ndarray, views: np.ndarray) -> Arrays:
        viewpoints, candidates = self._names
        ids, texts = self._strings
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
        """Draws the way so far on the graph of the agent's storey, and the same close up."""
        from gela_envs.pictures import panels  # OpenCV is slow to import

        episode = self.walkers.episodes[slot]
        building = self.dataset.building_of(episode)
        route = building.positions[self.walkers.paths[slot, : self.walkers.visits[slot]]]
        reference = building.positions[self.dataset.episodes.references.row(episode), :2]
        edges = building.positions[np.argwhere(building.edges)]
        storey = edges[np.abs(edges[..., 2] - route[-1, 2]).min(axis=1) < _STOREY_M][..., :2]
        heading = VIEW_HEADINGS[self.walkers.facing[slot]]
        framings = storey.reshape(-1, 2), route[-1:, :2]
        maps = [panels.map_panel(route[:, :2], reference, heading, _NEARBY_M, storey, each) for each in framings]
        status = f"{self.episode_ids[episode]}  step {len(route) - 1}"
        return panels.captioned(maps, status, self.dataset.lines[episode])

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
        columns = self.dataset.ids, self.dataset.lines
        return [string_table(column.__getitem__, len(column), self.agents) for column in columns]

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


def indoor_space(vocabulary_size: int, tokens: int, actions: int, feature_width: int, feature_rows: int) -> spaces.Dict:
    """Returns the space that `R2REnv` describes. It has a row of the feature table, or else values of some width."""
    boxes: dict[str, spaces.Space] = {
        "instruction": spaces.Box(0, vocabulary_size - 1, (tokens,), np.int32),
        "view_index": spaces.Box(0, VIEWS - 1, (), np.int32),
        "previous_action": spaces.Box(0, actions - 1, (), np.int32),
        "action_mask": spaces.Box(0, 1, (actions,), np.int8),
        "candidate_view": spaces.Box(0, VIEWS - 1, (actions,), np.int8),
        "candidate_heading": spaces.Box(-np.pi, np.pi, (actions,), np.float32),
        "candidate_elevation": spaces.Box(-np.pi / 2, np.pi / 2, (actions,), np.float32),
        "candidate_distance": spaces.Box(0, _FLOAT32_MAX, (actions,), np.float32),
        "candidate_visited": spaces.Box(0, 1, (actions,), np.int8),
    }
    if feature_rows:
        boxes["panorama_row"] = spaces.Box(0, feature_rows - 1, (), np.int64)
    elif feature_width:
        boxes["panorama"] = spaces.Box(-_FLOAT32_MAX, _FLOAT32_MAX, (VIEWS, feature_width), np.float32)
    return spaces.Dict(boxes)
