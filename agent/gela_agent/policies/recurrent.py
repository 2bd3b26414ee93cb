"""AerialVLN's baselines, Seq2Seq and CMA. Where the original has its unused progress head, these have a critic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from gela_agent.devices import in_float32
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.interface import Interface
from gela_agent.policies.patches import FramePatches
from gela_agent.policy import Decisions, Policy, joined_observations, with_first_memories
from gela_core import InputError
from gela_envs import Trajectory
from gela_envs.aerial.actions import ACTIONS
from gela_envs.contracts.world import Arrays

_WORD, _ACTION, _PLACE = 50, 32, 64  # embedding sizes


@dataclass(frozen=True)
class RecurrentConfig:
    """Seq2Seq's and CMA's settings. The defaults are the benchmark's."""

    hidden: int = 512  # of the GRUs; colour and keys get half of it, and text and depth a quarter
    previous_action: bool = False  # give it to Seq2Seq too; CMA always has it

    def __post_init__(self) -> None:
        if self.hidden < 4 or self.hidden % 4:
            raise InputError(f"recurrent.hidden must be a positive multiple of 4, not {self.hidden}.")


class StepInputs(NamedTuple):
    """Each is (episodes, steps or tokens, …), padded."""

    text: Tensor
    real_words: Tensor
    colour: Tensor
    depth: Tensor
    previous_actions: Tensor

    @property
    def previous(self) -> Tensor:
        """The row of the action's embedding: 0 at the start, which STOP stands for, and else the action + 1."""
        return self.previous_actions + (self.previous_actions > 0)


class _RecurrentMemory(NamedTuple):
    text: Tensor
    state: Tensor  # (GRUs, hidden)


class _Recurrent(Policy):
    """Acting is a replay of one step from a remembered state."""

    Config = RecurrentConfig
    config: RecurrentConfig
    GRUS = 1

    def __init__(self, interface: Interface, config: RecurrentConfig, bidirectional: bool) -> None:
        super().__init__(interface, config)
        self.frames = FramePatches(interface.eyes)
        self.words = nn.Embedding(interface.vocabulary_size, _WORD, padding_idx=0)
        self.reader = nn.LSTM(_WORD, config.hidden // 4, batch_first=True, bidirectional=bidirectional)
        self.action_head, self.critic = nn.Linear(config.hidden, ACTIONS), nn.Linear(config.hidden, 1)
        nn.init.orthogonal_(self.action_head.weight, gain=0.01)
        nn.init.zeros_(self.action_head.bias)

    def forward(self, inputs: StepInputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """Returns features (episodes, steps, hidden), and the state (GRUs, episodes, hidden) after the last step."""
        raise NotImplementedError

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        memories = with_first_memories(observation, memories, self._begin)
        decisions, state = self._decide(memories, observation, [1] * len(memories))
        return decisions, [each._replace(state=own) for each, own in zip(memories, state.unbind(dim=1), strict=True)]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        memories = self._begin([trajectory.instruction for trajectory in trajectories])
        return self._decide(memories, joined_observations(trajectories), [each.states for each in trajectories])[0]

    def tokens(self, trajectory: Trajectory) -> int:
        return len(trajectory.instruction) + trajectory.states * 2 * CELLS

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[_RecurrentMemory]:
        words = [self.words(self.tensor(ids.copy())) for ids in instructions]
        with in_float32(self.device):
            read, _ = self.reader(rnn.pack_sequence(words, enforce_sorted=False))
        padded, lengths = rnn.pad_packed_sequence(read, batch_first=True)
        state = padded.new_zeros(self.GRUS, self.config.hidden)
        return [_RecurrentMemory(text[:length], state) for text, length in zip(padded, lengths.tolist(), strict=True)]

    def _decide(
        self, memories: Sequence[_RecurrentMemory], observation: Arrays, steps: list[int]
    ) -> tuple[Decisions, Tensor]:
        def by_episode(rows: Tensor) -> Tensor:
            return rnn.pad_sequence(list(rows.split(steps)), batch_first=True)

        colour, depth = self.frames(self.frames.eyes.see(observation, str(self.device)), self.device)
        lengths = np.array([len(each.text) for each in memories])
        inputs = StepInputs(
            text=rnn.pad_sequence([each.text for each in memories], batch_first=True),
            real_words=self.tensor(np.arange(lengths.max()) < lengths[:, None]),
            colour=by_episode(colour),
            depth=by_episode(depth),
            previous_actions=by_episode(self.tensor(observation["previous_action"].astype(np.int64))),
        )
        features, state = self(inputs, torch.stack([each.state for each in memories], dim=1))
        features = torch.cat([episode[:count] for episode, count in zip(features, steps, strict=True)])
        return Decisions(self.action_head(features), self.critic(features)[:, 0]), state


class Seq2Seq(_Recurrent):
    def __init__(self, interface: Interface, config: RecurrentConfig) -> None:
        super().__init__(interface, config, bidirectional=False)
        colour, depth = self.frames.eyes.widths
        hidden = config.hidden
        self.colour, self.depth = _dense(colour, hidden // 2), _dense(CELLS * depth, hidden // 4)
        self.previous = nn.Embedding(ACTIONS + 1, _ACTION) if config.previous_action else None
        self.gru = _gru(hidden + _ACTION * config.previous_action, hidden)

    def forward(self, inputs: StepInputs, state: Tensor) -> tuple[Tensor, Tensor]:
        last_words = inputs.text[torch.arange(len(inputs.text)), inputs.real_words.sum(dim=1) - 1]
        text = last_words[:, None].expand(-1, inputs.colour.shape[1], -1)
        parts = [text, self.depth(inputs.depth.flatten(2)), self.colour(inputs.colour.mean(dim=2))]
        parts += [self.previous(inputs.previous)] if self.previous else []
        return _recur(self.gru, torch.cat(parts, dim=2), state)


class CrossModalAttention(_Recurrent):
    GRUS = 2

    def __init__(self, interface: Interface, config: RecurrentConfig) -> None:
        super().__init__(interface, config, bidirectional=True)
        colour, depth = (width + _PLACE for width in self.frames.eyes.widths)
        hidden, half, quarter = config.hidden, config.hidden // 2, config.hidden // 4
        self.places = nn.Parameter(torch.randn(2, CELLS, _PLACE))
        self.colour, self.depth = _dense(colour, half), _dense(CELLS * depth, quarter)
        self.previous = nn.Embedding(ACTIONS + 1, _ACTION)
        self.first_gru, self.second_gru = _gru(half + quarter + _ACTION, hidden), _gru(hidden, hidden)
        self.state_query = nn.Linear(hidden, half)
        self.text_key = nn.Linear(half, half)
        self.text_query = nn.Linear(half, half)
        self.colour_key_value, self.depth_key_value = nn.Linear(colour, 2 * half), nn.Linear(depth, half + quarter)
        self.compress = _dense(hidden + 2 * half + quarter + _ACTION, hidden)

    def forward(self, inputs: StepInputs, state: Tensor) -> tuple[Tensor, Tensor]:
        colour, depth = (
            torch.cat([patches, places.expand(*patches.shape[:2], -1, -1)], dim=3)
            for patches, places in zip((inputs.colour, inputs.depth), self.places, strict=True)
        )
        previous, keys = self.previous(inputs.previous), self.config.hidden // 2
        summaries = [self.colour(colour.mean(dim=2)), self.depth(depth.flatten(2)), previous]
        h, first = _recur(self.first_gru, torch.cat(summaries, dim=2), state[:1])
        asking, key, value = (each[:, None] for each in (self.state_query(h), self.text_key(inputs.text), inputs.text))
        text = functional.scaled_dot_product_attention(asking, key, value, inputs.real_words[:, None, None])[:, 0]
        query = self.text_query(text)[:, :, None]
        attended = [
            functional.scaled_dot_product_attention(query, pairs[..., :keys], pairs[..., keys:])[:, :, 0]
            for pairs in (self.colour_key_value(colour), self.depth_key_value(depth))
        ]
        compressed = self.compress(torch.cat([h, text, *attended, previous], dim=2))
        features, second = _recur(self.second_gru, compressed, state[1:])
        return features, torch.cat([first, second])


def _recur(gru: nn.GRU, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    with in_float32(steps.device):
        return gru(steps.float(), state)


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


def _gru(inputs: int, hidden: int) -> nn.GRU:
    gru = nn.GRU(inputs, hidden, batch_first=True)
    for name, weight in gru.named_parameters():
        if "weight" in name:
            nn.init.orthogonal_(weight)
        else:
            nn.init.zeros_(weight)
    return gru
