"""The inputs of the two branches: a token for each node of the map, and the panorama with where it lies."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Projection
from gela_agent.backbone.tokens import Packing, Tokens, spans, take
from gela_agent.devices import on_device
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.map.graph import NO_MOVE, GraphMap
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, direction

_FAR_M, _MANY_EDGES = 30, 10  # DUET's units
_CUES = 9


class NodePositions(NamedTuple):
    """Where each map token lies, from the agent."""

    positions: np.ndarray  # (tokens, 7) DUET's: a direction, and how far it is straight, by its route, and in edges
    cues: np.ndarray  # (tokens, _CUES) for a small network, which would not learn to work these out

    @classmethod
    def of(cls, graph: GraphMap, observed: Observations, extra_cues: bool) -> "NodePositions":
        seen, states, places = observed.observation, graph.owners, spans(0, graph.sizes)
        stops, own = places == 0, (graph.here - graph.starts)[states]
        places = np.where(stops, own, places)  # STOP is where the agent is
        lies = seen["node_position"][states, places - 1].astype(float)
        offsets = lies - seen["node_position"][states, own - 1]
        heading, elevation = direction(offsets)
        facing = seen["view_index"][states]
        # DUET's own node is seen at heading 0, which tells a small network how to learn buildings by heart.
        level = places == own if extra_cues else stops
        turns, rises = heading - VIEW_HEADINGS[facing], elevation - VIEW_ELEVATIONS[facing] * (not extra_cues)
        straight, away = np.linalg.norm(offsets, axis=1), graph.between[states, own, places]
        spans_m = np.column_stack([straight / _FAR_M, away / _FAR_M, graph.edges_from_here / _MANY_EDGES])
        positions = np.hstack([observed.angles(states, turns * ~level, rises * ~level), spans_m], dtype=np.float32)
        if not extra_cues:
            return cls(positions, positions[:, :0])
        out, direct = graph.between[states, 1, places], np.linalg.norm(lies, axis=1)
        detour = graph.between[states, 1, own] + away - out
        lengths = np.log1p([away, out, direct, 4 * detour.clip(min=0)])
        flags = [graph.step > 0, graph.edges_from_here == 1, stops, np.tanh(lies[:, 2]), np.tanh(offsets[:, 2])]
        return cls(positions, np.vstack([lengths, *flags], dtype=np.float32).T)


class MapEmbedding(nn.Module):
    """With `extra_cues`, a visited node also shows the move that reached it, and the local branch gets those moves."""

    def __init__(self, config: GelaConfig) -> None:
        super().__init__()
        self.config = config
        self.node_position, self.view_position = Projection(config, 7), Projection(config, 14)
        self.steps = nn.Embedding(config.history_steps, config.hidden)
        if config.extra_cues:
            self.cues, self.depths = Projection(config, _CUES), nn.Embedding(config.history_steps + 2, config.hidden)
            self.passed = nn.Linear(config.hidden, config.hidden)

    def on_map(self, graph: GraphMap, where: NodePositions, moves: Tensor) -> Tokens:
        """`moves` has a token for every move of the trail."""
        device = moves.device
        tokens, rows = graph.pooled_tokens, graph.pooled_moves
        shares = 1 / np.bincount(tokens)[tokens]
        if self.config.extra_cues:
            visited = np.flatnonzero((graph.step > 0) & (graph.edges_from_start > 0))
            tokens = np.concatenate([tokens, visited])
            rows = np.concatenate([rows, graph.arrivals(visited)])
            shares = np.concatenate([shares, np.ones(len(visited))])
        pooled = take(moves, rows) * on_device(shares[:, None].astype(np.float32), device)
        x = self.node_position(where.positions) + self.steps(on_device(graph.step, device))
        if self.config.extra_cues:
            x = x + self._cues(graph, where, np.arange(len(x)))
        return Tokens(x.float().index_add(0, on_device(tokens, device), pooled), Packing(graph.sizes, device))

    def in_view(self, graph: GraphMap, where: NodePositions, moves: Tensor, seen: Tokens, leads: np.ndarray) -> Tokens:
        """`leads` has the map token that each of `seen` leads to, or −1."""
        values, packing = seen
        device, owners = moves.device, packing.owners
        both = np.hstack([where.positions[graph.starts[owners] + 1], where.positions[leads] * (leads >= 0)[:, None]])
        if not self.config.extra_cues:
            kept = np.ones((len(values), 1), np.float32)
            kept[packing.starts] = 0  # STOP's token
            return seen.holding(values * on_device(kept, device) + self.view_position(both))
        map_tokens = np.where(leads < 0, graph.starts[owners], leads)
        x = values + self.view_position(both) + self._cues(graph, where, map_tokens)
        route, takers = graph.routes_to(graph.here)
        edges = graph.edges_from_start[graph.here]
        passed = self.passed(take(moves, route))
        passed = passed + self.depths(on_device(edges[takers] - spans(0, edges), device))
        order = np.argsort(np.r_[owners, takers], kind="stable")
        return Tokens.gather(torch.cat([x, passed]), order, packing.lengths + edges)

    def _cues(self, graph: GraphMap, where: NodePositions, tokens: np.ndarray) -> Tensor:
        depths = graph.edges_from_start.copy()
        depths[graph.starts] = depths[graph.here]
        return self.cues(where.cues[tokens]) + self.depths(on_device(depths[tokens], self.depths.weight.device))


def arrived_by(graph: GraphMap, moves: Tensor) -> Tensor:
    """Returns (states, hidden): the last move of the route to the agent's node; zeros at the start."""
    rows = graph.arrivals(graph.here) - NO_MOVE
    return take(functional.pad(moves, (0, 0, 1, 0)), rows)
