"""A walk that ends by naming one of the objects in sight."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gela_envs.contracts.trajectory import NO_LABEL
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEW_HEADINGS, VIEWS, wrap
from gela_envs.indoor.objects.table import ObjectTable
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.splits.ragged import SharedList
from gela_envs.wrappers.base import WorldWrapper

# What `object_scores` needs of the walk, as `Rules.scores`.
WALK_SCORES = {"tl": "tl", "sr": "in_goals", "osr": "ever_in_goals", "w": "efficiency", "w_ref": "efficiency_ref"}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def object_scores(walk: Mapping[str, Any], right: Any) -> dict[str, Any]:
    """Returns REVERIE's metrics, as numbers or arrays. RGS is naming the right object, wherever the agent stands."""
    tl, sr, osr, w, w_ref = (walk[name] for name in WALK_SCORES)
    by_route = {"tl": tl, "sr": sr, "osr": osr, "spl": sr * w, "spl_ref": sr * w_ref}
    return by_route | {"rgs": 1.0 * right, "rgspl": right * w, "rgspl_ref": right * w_ref}


def with_objects(space: spaces.Dict, objects: int, width: int, rows: int = 0) -> spaces.Dict:
    """Adds objects to a space. With `rows` it has rows of their table, and else their features, if there are any."""
    if not objects:
        return space
    actions = (space["action_mask"].shape or (0,))[0] + objects
    boxes: dict[str, spaces.Space] = {
        "action_mask": spaces.Box(0, 1, (actions,), np.int8),
        "previous_action": spaces.Box(0, actions - 1, (), np.int32),
        "object_view": spaces.Box(0, VIEWS - 1, (objects,), np.int8),
        "object_heading": spaces.Box(-np.pi, np.pi, (objects,), np.float32),
        "object_elevation": spaces.Box(-np.pi / 2, np.pi / 2, (objects,), np.float32),
        "object_size": spaces.Box(0, 1, (objects, 2), np.float32),
    }
    if width and rows:
        boxes["object_row"] = spaces.Box(0, rows - 1, (objects,), np.int32)
    elif width:
        boxes["object_features"] = spaces.Box(-_FLOAT32_MAX, _FLOAT32_MAX, (objects, width), np.float32)
    return spaces.Dict(dict(space) | boxes)


class ObjectChoice(WorldWrapper):
    """Adds an action for each of the first `most` objects at a viewpoint, which stops there and names it.

    Its target "object" is the number of the episode's object among those, or `NO_LABEL` if it is not one of them.
    """

    world: IndoorWorld

    def __init__(self, world: IndoorWorld, table: ObjectTable, most: int) -> None:
        super().__init__(world)
        self.objects, self._moves, self._columns = table, int(world.action_space.n), np.arange(most)
        self.object_features = table if table.width and most else None
        self.metric_names = tuple(object_scores(dict.fromkeys(WALK_SCORES, 0), 0))
        self._by_row = world.options.observation == "indices"
        self.action_space = spaces.Discrete(self._moves + most)
        self.observation_space = with_objects(world.observation_space, most, table.width, len(table) * self._by_row)
        self._firsts, counts = table.runs(world.dataset.panorama_keys)
        self._counts = counts.clip(max=most)
        self._wanted = np.array(list(world.dataset.targets), str)
        self._named = np.zeros(world.agents, np.int64)  # rows of the table

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self._named[slots] = 0

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        here, numbers = self.world.walkers.rows[slots], actions - self._moves
        naming = (numbers >= 0) & (numbers < self._counts[here])
        self._named[slots] = (self._firsts[here] + numbers) * naming
        return super().step(slots, np.where(naming, STOP, actions))

    def observe(self, slots: np.ndarray) -> Arrays:
        observation, rows, table = super().observe(slots), self._offered(slots), self.objects
        if not len(self._columns):
            return observation
        headings, elevations = np.moveaxis(table.directions[rows], -1, 0)
        turns = wrap(headings - VIEW_HEADINGS[observation["view_index"], None]) * (rows > 0)
        observation |= {
            "action_mask": np.hstack([observation["action_mask"], rows > 0], dtype=np.int8),
            "object_view": table.views[rows],
            "object_heading": turns.astype(np.float32),
            "object_elevation": elevations.clip(-np.pi / 2, np.pi / 2),
            "object_size": table.sizes[rows].clip(0, 1),
        }
        if not table.width:
            return observation
        seen = {"object_row": rows.astype(np.int32)} if self._by_row else {"object_features": table.values[rows]}
        return observation | seen

    def teach(self, slots: np.ndarray) -> np.ndarray:
        actions, numbers = super().teach(slots), self._wanted_numbers(slots)
        return np.where((actions == STOP) & (numbers != NO_LABEL), self._moves + numbers, actions)

    def targets(self, slots: np.ndarray) -> Arrays:
        return super().targets(slots) | {"object": self._wanted_numbers(slots)}

    def describe(self, slots: np.ndarray) -> Arrays:
        return super().describe(slots) | {"objects": self._ids[self.world.walkers.rows[slots]]}

    def score(self, slots: np.ndarray) -> Arrays:
        if not self.labelled:
            return {}
        right = self.objects.ids[self._named[slots]] == self._wanted[self.world.walkers.episodes[slots]]
        return object_scores(super().score(slots), right)

    def answer(self, slot: int) -> dict[str, Any]:
        return {"object": str(self.objects.ids[self._named[slot]]) or None}

    def _offered(self, slots: np.ndarray) -> np.ndarray:
        """Returns (slots, most) rows of the table: the objects that each agent may name."""
        here = self.world.walkers.rows[slots, None]
        return (self._firsts[here] + self._columns) * (self._columns < self._counts[here])

    def _wanted_numbers(self, slots: np.ndarray) -> np.ndarray:
        rows, numbers = self._offered(slots), np.full(len(slots), NO_LABEL)
        agents, columns = np.nonzero(self.objects.ids[rows] == self._wanted[self.world.walkers.episodes[slots], None])
        numbers[agents] = columns
        return numbers

    @cached_property
    def _ids(self) -> np.ndarray:
        """For each row of the graph, the ids of the objects that it offers."""
        runs = zip(self._firsts.tolist(), self._counts.tolist(), strict=True)
        offered = (SharedList(self.objects.ids[first : first + count].tolist()) for first, count in runs)
        return np.fromiter(offered, object, len(self._firsts))
