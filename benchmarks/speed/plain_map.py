"""The baseline: DUET's network in its plain form, on a map policy's own weights.

Text, panoramas and maps are padded to the batch's longest, finished episodes stay until the last one ends, every layer
projects the text again at every step and computes every token, and all of it is float32. It is kinder than the
original in having our environment, and our compiled maps.
"""

from typing import NamedTuple

import numpy as np
import torch
from benchmarks.speed.plain import Plain
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from gela_agent.policies.hamt.observations import CANDIDATE, STOP_TOKEN, Observations
from gela_agent.policies.map.graph import GraphMap, trail_of
from gela_agent.policies.map.network import Branch
from gela_agent.policies.map.sequences import NodePositions
from gela_envs import World
from gela_envs.contracts.world import STOP
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS


class _Map(NamedTuple):
    trail: list[np.ndarray]
    visited: dict[int, Tensor]
    sighted: dict[int, list[Tensor]]

    def embeddings(self, nodes: int) -> Tensor:
        rows = [self.visited[n] if n in self.visited else torch.stack(self.sighted[n]).mean(0) for n in range(nodes)]
        return torch.stack([0 * rows[0], *rows])


class PlainMap(Plain):
    def follow(self, world: World, routes: dict[int, list[int]]) -> list[Tensor]:
        """One batch of episodes, each through its actions. Returns each step's logits, for STOP and then each node."""
        slots, steps = np.arange(len(routes)), []
        world.start(slots, np.array(list(routes)), slots.astype(np.uint64))
        text, words = self.read(world.observe(slots)["instruction"])
        maps = [_Map([], {}, {}) for _ in slots]
        for t in range(max(map(len, routes.values()))):
            steps.append(self.decide_on_maps(text, words, maps, self._sights(world.observe(slots))))
            steps[-1].argmax(dim=1).cpu()  # an agent must know its choice before it can move
            world.step(slots, np.array([route[t] if t < len(route) else STOP for route in routes.values()]))
        return steps

    def decide_on_maps(self, text: Tensor, words: Tensor, maps: list[_Map], observed: Observations) -> Tensor:
        network, embed, seen = self.policy.network, self.policy.embedding, observed.observation
        panoramas, present = self.look(observed)
        near = [nodes[1 : mask.sum()] for nodes, mask in zip(seen["candidate_node"], observed.move_mask, strict=True)]
        for own, trail, node, neighbours, tokens, real in zip(
            maps, trail_of(seen), seen["node"], near, panoramas, present, strict=True
        ):
            own.trail.append(trail)
            if node not in own.visited:
                own.visited[node] = tokens[real].mean(dim=0)
                for neighbour, token in zip(neighbours, tokens, strict=False):
                    own.sighted.setdefault(neighbour, []).append(token)
        ones = np.ones(len(maps), np.int64)
        graph = GraphMap.of(np.concatenate([own.trail for own in maps]), len(maps[0].trail) * ones, ones)
        where, steps = (
            np.split(each, graph.starts[1:])
            for each in (NodePositions.of(graph, observed, False).positions, graph.step)
        )

        nodes = pad_sequence([own.embeddings(size - 1) for own, size in zip(maps, graph.sizes, strict=True)], True)
        nodes = nodes + embed.steps(self.padded(steps)) + embed.node_position(self.padded(where))
        on_map = self.tensor(np.arange(nodes.shape[1]) < graph.sizes[:, None])
        nodes = self.branch(network.on_map, nodes, on_map, text, words, network.attention_bias(graph.between)[:, None])
        lying = np.zeros((len(maps), 1 + panoramas.shape[1], 14), np.float32)
        for row, (positions, neighbours) in enumerate(zip(where, near, strict=True)):
            lying[row, :, :7], lying[row, 1 : 1 + len(neighbours), 7:] = positions[1], positions[1 + neighbours]
        views = functional.pad(panoramas, (0, 0, 1, 0)) + embed.view_position(lying)
        views = self.branch(network.in_view, views, functional.pad(present, (1, 0), value=True), text, words, 0)

        share = network.share(torch.cat([nodes[:, 0], views[:, 0]], dim=1)).sigmoid()
        logits, local = share * network.on_map.head(nodes)[..., 0], (1 - share) * network.in_view.head(views)[..., 0]
        for row, (own, neighbours) in enumerate(zip(maps, near, strict=True)):
            scores = dict(zip(neighbours.tolist(), local[row, 1:], strict=False))
            back = sum(score for node, score in scores.items() if node in own.visited)
            logits[row, 0] += local[row, 0]
            for node in range(graph.sizes[row] - 1):
                logits[row, 1 + node] += -torch.inf if node in own.visited else scores.get(node, back)
        return logits.masked_fill(~on_map, -torch.inf)

    def look(self, observed: Observations) -> tuple[Tensor, Tensor]:
        encoder, seen, layout = self.policy.panorama, observed.observation, observed.layout(candidates_only=False)
        states, actions, views, kinds = (column[layout.kinds != STOP_TOKEN] for column in layout)
        facing, moves, ends = seen["view_index"][states], kinds == CANDIDATE, np.bincount(states).cumsum()[:-1]
        turns = np.where(
            moves, seen["candidate_heading"][states, actions], VIEW_HEADINGS[views] - VIEW_HEADINGS[facing]
        )
        rises = np.where(moves, seen["candidate_elevation"][states, actions], VIEW_ELEVATIONS[views])
        places = np.pad(
            observed.angles(states, turns, rises - VIEW_ELEVATIONS[facing]), ((0, 0), (0, 3)), constant_values=1
        )
        images, places, types, present = (
            self.padded(np.split(rows, ends))
            for rows in (observed.images(states, views).numpy(), places, kinds, states >= 0)
        )
        x = encoder.image(images) + encoder.place(places) + encoder.kinds(types)
        x = encoder.norm(x + self.policy.network.token_types.weight[1])
        for block in encoder.blocks:
            x = x + self._mixed(block.attention, normed := block.attention.norm(x), normed, present)
            layer = block.feed_forward
            x = x + layer.output(functional.gelu(layer.expand(layer.norm(x))))
        return encoder.final_norm(x), present

    def branch(
        self, branch: Branch, x: Tensor, present: Tensor, text: Tensor, words: Tensor, bias: Tensor | int
    ) -> Tensor:
        for layer in branch.layers:
            x = self._block(layer.vision, self._attend(layer.across, x, text, words), present, bias)
        return x

    def padded(self, rows: list[np.ndarray]) -> Tensor:
        return pad_sequence(list(map(self.tensor, rows)), batch_first=True)
