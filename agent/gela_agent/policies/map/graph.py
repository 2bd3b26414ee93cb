"""The map at each state, worked out from what was seen before it. All of this is numpy.

A state's *moves* each have a row: first STOP, which stands for the place itself, and then one to each neighbour.
A state's *map tokens* are STOP's, and then one for each node in order.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from gela_agent.backbone.tokens import spans
from gela_envs.contracts.world import Arrays
from gela_envs.indoor.maps.mapping import Routes, visit

NO_MOVE = -1


def trail_of(observation: Arrays) -> np.ndarray:
    """Returns all that a map needs, as (states, 2, moves): the node that each move leads to, or −1; and how far."""
    nodes = observation["candidate_node"].copy()
    nodes[:, 0] = observation["node"]
    allowed = observation["action_mask"][:, : nodes.shape[1]] == 1
    return np.stack([np.where(allowed, nodes, -1), observation["candidate_distance"]], axis=1, dtype=np.float32)


class GraphMap(NamedTuple):
    """The map in each state that is decided in. Rows of moves and of states count through the whole trail."""

    sizes: np.ndarray  # (states,) map tokens
    here: np.ndarray  # (states,) the map token of the agent's node
    returned: np.ndarray  # (states,) whether it has stood there before
    between: np.ndarray  # (states, tokens, tokens) metres by map routes; 0 for STOP and padding
    # For each map token:
    visit: np.ndarray  # the state in which the agent first stood there, or −1
    step: np.ndarray  # 1 + that state's place in its episode, or 0
    edges_from_here: np.ndarray
    edges_from_start: np.ndarray
    route: np.ndarray  # each token's moves from the start, end to end, with the last move first
    # What each node is the mean of: a visited one's STOP, and the moves that lead to a frontier node.
    pooled_tokens: np.ndarray
    pooled_moves: np.ndarray

    @classmethod
    def of(cls, trail: np.ndarray, states: np.ndarray, decided: np.ndarray) -> "GraphMap":
        """Each episode has so many `states` in the trail, of which the last so many are `decided` in."""
        most = int(trail[:, 0].max()) + 1
        graph = cls(*_draw(trail[:, 0].astype(np.int64), trail[:, 1], states, decided, Routes.empty(most, most)))
        if NO_MOVE in graph.route or np.isinf(graph.between).any():  # a GPU would not survive such an index
            raise ValueError("The observations are not those of one walk on a map.")
        return graph._replace(between=graph.between[:, : graph.sizes.max(), : graph.sizes.max()])

    @property
    def starts(self) -> np.ndarray:
        """Each state's first map token."""
        return self.sizes.cumsum() - self.sizes

    @property
    def owners(self) -> np.ndarray:
        """Each map token's state."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def as_claimed(self, steps: np.ndarray) -> "GraphMap":
        """Returns it as if each state of the trail had been at that step of its episode."""
        return self._replace(step=np.where(self.step > 0, 1 + steps[self.visit], 0))

    def routes_to(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the moves on the routes from the start to some map tokens, and for each, which of those it is for."""
        edges = self.edges_from_start
        moves = self.route[spans((edges.cumsum() - edges)[tokens], edges[tokens])]
        return moves, np.arange(len(tokens)).repeat(edges[tokens])

    def arrivals(self, tokens: np.ndarray) -> np.ndarray:
        """Returns the last move on the route to each, or `NO_MOVE` for the start."""
        edges = self.edges_from_start
        return np.where(edges[tokens] > 0, np.append(self.route, 0)[(edges.cumsum() - edges)[tokens]], NO_MOVE)


@njit(cache=True)
def _draw(nodes: np.ndarray, metres: np.ndarray, states: np.ndarray, decided: np.ndarray, routes: Routes) -> tuple:
    most, total = len(routes.metres), decided.sum()
    sizes, here, returned = np.zeros(total, np.int64), np.zeros(total, np.int64), np.zeros(total, np.bool_)
    between, columns = np.zeros((total, most + 1, most + 1), np.float32), np.zeros((4, total * (most + 1)), np.int64)
    route, pooled_tokens, pooled_moves = [0][:0], [0][:0], [0][:0]
    visits = np.zeros(most, np.int64)
    rows = np.zeros((most, most), np.int64)  # of the move along each edge; a node's STOP is on the diagonal
    state = row = answer = token = 0
    for episode, count in enumerate(states):
        visits[:], rows[:], known, first = -1, NO_MOVE, 0, state
        for step in range(count):
            moves = np.flatnonzero(nodes[state] >= 0)
            seen, node = nodes[state][moves], nodes[state, 0]
            if visits[node] < 0:
                known = visit(routes, known, node, seen[1:], metres[state][moves[1:]])
                visits[node] = state
                for column, other in enumerate(seen):
                    rows[node, other] = row + column
            state += 1
            row += len(seen)
            if step < count - decided[episode]:
                continue
            sizes[answer], here[answer], returned[answer] = known + 1, token + 1 + node, visits[node] < state - 1
            between[answer, 1 : known + 1, 1 : known + 1] = routes.metres[:known, :known]
            columns[0, token] = -1
            for each in range(known):
                token += 1
                columns[0, token], columns[1, token] = visits[each], (visits[each] - first + 1) * (visits[each] >= 0)
                columns[2, token], at = routes.edges[node, each], each
                while at and columns[3, token] < known:
                    route.append(rows[routes.onward[at, 0], at])
                    at, columns[3, token] = routes.onward[at, 0], columns[3, token] + 1
                for source in range(known):
                    if rows[source, each] != NO_MOVE and (visits[each] < 0 or source == each):
                        pooled_tokens.append(token)
                        pooled_moves.append(rows[source, each])
            answer, token = answer + 1, token + 1
    by_token = columns[0, :token], columns[1, :token], columns[2, :token], columns[3, :token]
    pooled = np.array(pooled_tokens), np.array(pooled_moves)
    return sizes, here, returned, between, *by_token, np.array(route), *pooled
