"""GELA in the air: the indoor backbone, over patches, eight action tokens and a bounded history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.aerial.eyes import CELLS
from gela_agent.aerial.memory import HEADINGS, Log, Odometry, advance
from gela_agent.aerial.retina import Retina
from gela_agent.gela.config import GelaConfig
from gela_agent.gela.embeddings import Projection
from gela_agent.gela.layers import layer_norm
from gela_agent.gela.network import Network, States, critic, initialise
from gela_agent.gela.tokens import Packing, Tokens
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_agent.policy import Decisions, Policy, joined_observations
from gela_envs import Trajectory
from gela_envs.aerial.actions import ACTIONS
from gela_envs.world import Arrays
from gela_sim_bridge import InputError

_CLIMBS, _LEGS = range(-16, 48), range(32)  # beyond these, the nearest entry is used


class _Memory(NamedTuple):
    text: Tensor
    log: Log


class FlightEmbedding(nn.Module):
    """A state's tokens: the class token, the actions, the patches, then the history. All know the odometry."""

    def __init__(self, config: GelaConfig, retina: Retina) -> None:
        super().__init__()
        self.config, self.history_tokens = config, config.recent_steps + len(config.pooled_steps)
        self.tokens = 1 + ACTIONS + CELLS + self.history_tokens
        self.patches = Projection(config, sum(retina.eyes.widths), config.feature_dropout)
        self.history = Projection(config, ACTIONS + retina.glance_width)
        self.places = nn.Parameter(torch.randn(self.tokens, config.hidden))
        self._table_starts = np.cumsum([0, ACTIONS, len(_CLIMBS), HEADINGS, len(_LEGS)])
        self.counts = nn.Parameter(0.5 * torch.randn(self._table_starts[-1], config.hidden))
        self.amounts = nn.Linear(2, config.hidden)
        self.norm = layer_norm(config)

    def forward(self, patches: Tensor, previous_actions: np.ndarray, odometry: Odometry, history: np.ndarray) -> Tokens:
        device, states = patches.device, len(patches)
        climbs = odometry.climbs.clip(_CLIMBS[0], _CLIMBS[-1]) - _CLIMBS[0]
        rows = np.stack([previous_actions, climbs, odometry.turns, odometry.legs.clip(0, _LEGS[-1])], axis=1)
        amounts = np.stack([odometry.climbs / 8, np.log1p(odometry.moves)], axis=1, dtype=np.float32)
        reckoned = nn.functional.embedding(torch.as_tensor(rows + self._table_starts[:-1], device=device), self.counts)
        reckoned = reckoned.sum(dim=1) + self.amounts(torch.as_tensor(amounts, device=device))
        learned = patches.new_zeros(states, 1 + ACTIONS, self.config.hidden)
        x = torch.cat([learned, self.patches(patches), self.history(history)], dim=1) + self.places + reckoned[:, None]
        packed = drop(self.norm(x), self.config.dropout, self.training).flatten(0, 1)
        return Tokens(packed, Packing(np.full(states, self.tokens), device))


class AerialGela(Policy):
    Config = GelaConfig
    config: GelaConfig

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config)
        if config.text_positions < interface.max_tokens:
            raise InputError(f"Raise the model's text_positions to {interface.max_tokens}, or lower max_tokens.")
        self.retina = Retina(interface.eyes)
        self.network, self.flight = Network(config, interface), FlightEmbedding(config, self.retina)
        initialise(self, config)
        self.critic = critic(config)
        self._spans = np.array(config.pooled_steps, np.int64)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        recalled = list(memories)
        if fresh := [row for row, memory in enumerate(memories) if memory is None]:
            text = self.network.read([ids[ids != 0] for ids in observation["instruction"][fresh]])
            for row, values in zip(fresh, text.values.split(text.packing.lengths.tolist()), strict=True):
                recalled[row] = _Memory(values, self._empty_log())
        texts, logs = zip(*recalled, strict=True)
        text = Tokens(torch.cat(texts), Packing(np.array([len(each) for each in texts]), self.device))
        seen = self.retina.eyes.see(observation, str(self.device))
        decisions, logs = self._decide(text, seen, logs, per_episode=np.ones(len(texts), np.int64))
        return decisions, list(map(_Memory, texts, logs))

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        text = self.network.read([trajectory.instruction for trajectory in trajectories])
        seen = self.retina.eyes.see(joined_observations(trajectories), str(self.device))
        states = np.array([trajectory.states for trajectory in trajectories])
        return self._decide(text, seen, [self._empty_log()] * len(states), states)[0]

    def tokens(self, trajectory: Trajectory) -> int:
        text = len(trajectory.instruction) * (trajectory.states if self.config.text_sees_vision else 1)
        return text + trajectory.states * self.flight.tokens

    def _empty_log(self) -> Log:
        return Log.empty(self.flight.history_tokens, self.retina.glance_width)

    def _decide(
        self, text: Tokens, seen: Arrays, logs: Sequence[Log], per_episode: np.ndarray
    ) -> tuple[Decisions, tuple[Log, ...]]:
        actions, glances, ends = (
            seen["previous_action"].astype(np.int64),
            self.retina.glance(seen),
            per_episode.cumsum(),
        )
        episodes = zip(logs, map(slice, ends - per_episode, ends), strict=True)
        advanced = (advance(log, actions[rows], glances[rows], self._spans) for log, rows in episodes)
        odometry, history, after = zip(*advanced, strict=True)
        patches = torch.cat(self.retina(seen, self.device), dim=2)
        tokens = self.flight(patches, actions, Odometry(*np.concatenate(odometry).T), np.concatenate(history))
        scores, summaries = self.network(text, States(tokens, np.full(len(actions), ACTIONS), per_episode))
        return Decisions(scores.view(-1, ACTIONS), self.critic(summaries)[:, 0]), after
