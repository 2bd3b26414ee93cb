"""The baseline: HAMT's R2R network in its plain form, on a policy's own weights.

Text is padded to the batch's longest, finished episodes stay until the last one ends, steps go one at a time, every
layer computes every token, and all of it is float32. It is kinder than the original in two ways: it has our
environment, and it builds no graph for the frozen history encoder.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent import GelaPolicy
from gela_agent.backbone.layers import Attention, Block
from gela_agent.policies.hamt.observations import OTHER_VIEW, STOP_TOKEN, Observations, ViewFeatures
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEWS
from gela_envs.indoor.world.world import IndoorWorld


class Step(NamedTuple):
    logits: Tensor  # (episodes, STOP and candidates, then padding)
    values: Tensor
    running: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray


class Plain:
    def __init__(self, policy: GelaPolicy) -> None:
        self.policy, self.tensor = policy, policy.tensor

    def follow(self, world: IndoorWorld, routes: dict[int, list[int]]) -> list[Step]:
        """One batch of episodes, each through its actions."""
        slots, longest, steps = np.arange(len(routes)), max(map(len, routes.values())), []
        world.start(slots, np.array(list(routes)), slots.astype(np.uint64))
        text, words = self.read(world.observe(slots)["instruction"])
        history = self.policy.history.class_token().expand(len(slots), 1, -1)
        for t in range(longest):
            observation, running = world.observe(slots), np.array([t < len(route) for route in routes.values()])
            logits, values = self.decide(text, words, history, observation)
            logits.argmax(dim=1).cpu()  # an agent must know its choice before it can move
            actions = np.array([route[t] if t < len(route) else STOP for route in routes.values()])
            if t < longest - 1:
                history = torch.cat([history, self.remember(observation, actions, t)[:, None]], dim=1)
            steps.append(Step(logits, values, running, actions, world.step(slots, actions)[0] * running))
        return steps

    def read(self, instructions: np.ndarray) -> tuple[Tensor, Tensor]:
        network, ids = self.policy.network, self.tensor(instructions[:, : (instructions != 0).sum(axis=1).max()])
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.policy.config.freeze_text):
            embedded = network.text.words(ids) + network.text.positions.weight[: ids.shape[1]]
            text = self._drop(network.text.norm(embedded + network.token_types.weight[0]))
            for block in network.text.blocks:
                text = self._block(block, text, ids != 0)
        return text, ids != 0

    def decide(self, text: Tensor, words: Tensor, history: Tensor, observation: Arrays) -> tuple[Tensor, Tensor]:
        policy, embed, observed = self.policy, self.policy.observation, self._sights(observation)
        states, actions, views, kinds = observed.layout(candidates_only=False)
        real = np.arange(np.bincount(states).max()) < np.bincount(states)[:, None]

        def padded(rows: np.ndarray) -> Tensor:
            table = np.zeros((*real.shape, *rows.shape[1:]), rows.dtype)
            table[real] = rows
            return self.tensor(table)

        images = observed.images(states, views).numpy() * (kinds != STOP_TOKEN)[:, None]
        plain_views = (kinds == OTHER_VIEW)[:, None]
        angles = np.where(plain_views, observed.view_angles(states, views), observed.action_angles(states, actions))
        seen = embed.image(padded(images)) + embed.angle(padded(angles)) + embed.kinds(padded(kinds))
        vision = torch.cat([history, self._drop(embed.norm(seen + policy.network.token_types.weight[1]))], dim=1)
        present = functional.pad(self.tensor(real), (history.shape[1], 0), value=True)
        for layer in policy.network.layers:
            text, vision = (
                self._attend(layer.across, text, vision, present),
                self._attend(layer.across, vision, text, words),
            )
            text, vision = self._block(layer.text, text, words), self._block(layer.vision, vision, present)
        scores = policy.network.action_head(vision[:, history.shape[1] :] * text[:, :1])[..., 0]
        return scores.masked_fill(padded(kinds) == OTHER_VIEW, -torch.inf), policy.critic(text[:, 0] * vision[:, 0])[
            :, 0
        ]

    def remember(self, observation: Arrays, actions: np.ndarray, t: int) -> Tensor:
        embed, observed, states = self.policy.history, self._sights(observation), np.arange(len(actions))
        every = states.repeat(VIEWS), np.tile(np.arange(VIEWS), len(states))
        views = embed.panorama.image(observed.images(*every).numpy()) + embed.panorama.angle(
            observed.view_angles(*every)
        )
        views = self._drop(views).view(len(states), VIEWS, -1)
        for block in embed.panorama.blocks:
            views = self._block(block, views, None)
        faced = embed.image(observed.images(states, observation["view_index"]).numpy())
        return embed.placed(
            faced + embed.angle(observed.action_angles(states, actions)) + views.mean(dim=1), 0 * states + t
        )

    def _sights(self, observation: Arrays) -> Observations:
        """Features are gathered on the host, and copied at every step."""
        view_features = ViewFeatures(self.policy.features, torch.device("cpu"))
        return Observations(observation, view_features, np.ones(len(observation["view_index"])))

    def _block(self, block: Block, x: Tensor, present: Tensor | None, bias: Tensor | int = 0) -> Tensor:
        x, layer = self._attend(block.attention, x, x, present, bias), block.feed_forward
        return layer.norm(x + self._drop(layer.output(functional.gelu(layer.expand(x)))))

    def _attend(
        self, layer: Attention, x: Tensor, context: Tensor, present: Tensor | None, bias: Tensor | int = 0
    ) -> Tensor:
        return layer.norm(x + self._drop(self._mixed(layer, x, context, present, bias)))

    def _mixed(
        self, layer: Attention, x: Tensor, context: Tensor, present: Tensor | None, bias: Tensor | int = 0
    ) -> Tensor:
        projected = layer.query(x), *layer.key_value(context).chunk(2, dim=2)
        query, key, value = (each.unflatten(2, (self.policy.config.heads, -1)).transpose(1, 2) for each in projected)
        scores = query @ key.transpose(2, 3) / query.shape[3] ** 0.5
        if present is not None:
            scores = scores + (bias - 10_000.0 * ~present[:, None, None])
        read = (self._drop(scores.softmax(dim=3)) @ value).transpose(1, 2).flatten(2)
        return layer.output(read)

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.policy.config.dropout, self.policy.training)
