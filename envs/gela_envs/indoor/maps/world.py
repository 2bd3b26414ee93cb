"""Moves on a map, for any indoor task."""

from typing import Any, TypeVar, get_args

import numpy as np
from gymnasium import spaces

from gela_core.errors import InputError, require_choice
from gela_envs.contracts.trajectory import NO_LABEL
from gela_envs.contracts.world import STOP, Arrays, Ending, World
from gela_envs.indoor.maps import mapping
from gela_envs.indoor.maps.mapping import Recovery, demonstrate
from gela_envs.options import WorldOptions
from gela_envs.splits.ragged import SharedList
from gela_envs.wrappers.base import WRAPPERS, WorldWrapper

MAP_MOVES = "map-moves"  # its name among the wrappers
MOST_STEPS = 100  # a map takes the square of it
Options = TypeVar("Options", bound=WorldOptions)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class MapMoves(WorldWrapper):
    """Lets an agent go to any viewpoint that it has seen, in one step. It walks there by the shortest known edges,
    through viewpoints that it has visited. Every metre counts in the metrics, and the step earns each edge's reward.

    Nodes are numbered as they are first seen. The task's actions keep their numbers, and after them comes one for each
    node; it is masked for a neighbour, which has its own. To end at an earlier viewpoint, go there and stop. If the
    last step is such a return, one more is allowed, in which the agent can only stop.

    Observation, besides the task's
        node            the one that the agent is at
        candidate_node  the one that each move leads to
        node_position   metres east, north and up from the start
        node_distance   metres along the route there
        node_step       1 + the step at which the agent first stood there; 0 if it has not
        steps_left      this one included

    Info
        Also `nodes`: their viewpoint ids.

    `recovery` is how the teacher goes on once the agent has left the reference path; see `Recovery`.
    """

    world: Any

    def __init__(self, world: World, recovery: Recovery = "goal") -> None:
        super().__init__(world)
        require_choice("recovery", recovery, get_args(Recovery))
        if not hasattr(world, "walkers") or has_map(world):
            raise InputError(f"Give {MAP_MOVES} once, and only to a task that walks Matterport3D's graphs.")
        self._by_ndtw, self._limit = recovery == "ndtw", world.options.max_steps
        if self._limit > MOST_STEPS:
            raise InputError(f"A map holds at most {MOST_STEPS} steps. Lower max_steps.")
        self._moves, self._own = world.options.max_candidates + 1, int(world.action_space.n)
        self._nodes = most_nodes(self._limit, self._moves - 1)
        self.action_space = spaces.Discrete(self._own + self._nodes)
        self.observation_space = with_map(world.observation_space, self._limit)
        self.world.allow_steps((self._limit + 1) ** 2)  # no route has more edges than there have been steps
        self._dataset, self._walkers = self.dataset, self.walkers
        self._maps = mapping.Maps.empty(world.agents, self._nodes, np.diff(self._dataset.graph.first_row).max())
        self._previous = np.zeros(world.agents, np.int32)

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        super().start(slots, episodes, seeds)
        self._maps.decisions[slots] = self._previous[slots] = 0
        mapping.arrive(self._dataset.graph, self._dataset.episodes, self._walkers, self._maps, slots)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        maps = self._maps
        before = maps.here[slots]
        aims = actions - self._own  # nodes, for the actions that name one
        over = maps.decisions[slots] >= self._limit
        walking = (aims >= 0) & (aims < maps.known[slots]) & ~over
        walking &= maps.routes.edges[slots, before, aims * walking] > 1
        # The world inside takes any action past its own as a masked one.
        inner = np.where(over & (actions > STOP) & (actions < self._moves), self._own, actions)
        inner[walking] = self._moves_toward(slots[walking], aims[walking])
        rewards, endings = super().step(slots, inner)
        while len(rows := np.flatnonzero(walking & (endings == Ending.RUNNING))):
            moves = self._moves_toward(slots[rows], aims[rows])
            walking[rows] = going = moves != STOP
            if going.any():
                earned, endings[rows[going]] = super().step(slots[rows[going]], moves[going])
                rewards[rows[going]] += earned
        maps.decisions[slots] += 1
        self._previous[slots] = actions
        mapping.arrive(self._dataset.graph, self._dataset.episodes, self._walkers, maps, slots)
        here, decisions = maps.here[slots], maps.decisions[slots]
        returned = (here != before) & (maps.steps[slots, here] <= decisions)
        endings[(endings == Ending.RUNNING) & (decisions >= self._limit + returned)] = Ending.OUT_OF_STEPS
        return rewards, endings

    def observe(self, slots: np.ndarray) -> Arrays:
        observation, maps = super().observe(slots), self._maps
        view, own = mapping.MapView.empty(len(slots), self._moves, self._nodes), observation["action_mask"]
        far, left = np.zeros((len(slots), self._nodes), np.int8), self._limit - maps.decisions[slots]
        mapping.look(self._dataset.graph, self._walkers, maps, slots, view, far)
        closing = (left <= 0) & (maps.steps[slots, maps.here[slots]] <= maps.decisions[slots])
        far[closing] = own[closing, 1 : self._moves] = 0
        return (observation | view._asdict()) | {
            "action_mask": np.hstack([own, far]),
            "previous_action": self._previous[slots],
            "node": maps.here[slots].astype(np.int32),
            "steps_left": left.clip(min=0).astype(np.int32),
        }

    def teach(self, slots: np.ndarray) -> np.ndarray:
        maps = self._maps
        aims = demonstrate(self._dataset.graph, self._dataset.episodes, self._walkers, maps, slots, self._by_ndtw)
        edges = maps.routes.edges[slots, maps.here[slots], aims] * (maps.decisions[slots] < self._limit)
        actions = np.where(edges > 1, self._own + aims, self._moves_toward(slots, aims) * edges)
        if self._own == self._moves:
            return actions
        wanted = self.targets(slots)["object"]
        return np.where((actions == STOP) & (wanted != NO_LABEL), self._moves + wanted, actions)

    def describe(self, slots: np.ndarray) -> Arrays:
        maps, names = self._maps, self.dataset.viewpoints
        firsts = self._dataset.graph.first_row[self._dataset.episodes.buildings[self._walkers.episodes[slots]]]
        rows = (first + maps.places[slot, : maps.known[slot]] for slot, first in zip(slots, firsts, strict=True))
        nodes = (SharedList(map(names.__getitem__, each.tolist())) for each in rows)
        return super().describe(slots) | {"nodes": np.fromiter(nodes, object, len(slots))}

    def _moves_toward(self, slots: np.ndarray, aims: np.ndarray) -> np.ndarray:
        return mapping.moves_toward(self._dataset.graph, self._walkers, self._maps, slots, aims)


def has_map(world: World) -> bool:
    return "node_position" in world.observation_space.spaces


def most_nodes(steps: int, candidates: int) -> int:
    """Returns how many nodes a map can have. After the start, each viewpoint has one neighbour that is known."""
    return 1 + candidates + steps * (candidates - 1)


def with_map(space: spaces.Dict, steps: int) -> spaces.Dict:
    (moves,), (own,) = (space[name].shape or (0,) for name in ("candidate_view", "action_mask"))
    nodes = most_nodes(steps, moves - 1)
    boxes: dict[str, spaces.Space] = {
        "action_mask": spaces.Box(0, 1, (own + nodes,), np.int8),
        "previous_action": spaces.Box(0, own + nodes - 1, (), np.int32),
        "node": spaces.Box(0, nodes - 1, (), np.int32),
        "candidate_node": spaces.Box(0, nodes - 1, (moves,), np.int32),
        "node_position": spaces.Box(-_FLOAT32_MAX, _FLOAT32_MAX, (nodes, 3), np.float32),
        "node_distance": spaces.Box(0, _FLOAT32_MAX, (nodes,), np.float32),
        "node_step": spaces.Box(0, steps + 1, (nodes,), np.int32),
        "steps_left": spaces.Box(0, steps, (), np.int32),
    }
    return spaces.Dict(dict(space) | boxes)


def with_map_moves(options: Options) -> Options:
    """Returns options whose world has `MapMoves`. If it has that already, it keeps its settings."""
    wrappers = (WRAPPERS.find(each) if isinstance(each, str) else each for each in options.wrappers)
    if any(getattr(each, "func", each) is MapMoves for each in wrappers):
        return options
    return options.changed(wrappers=(MAP_MOVES, *options.wrappers))
