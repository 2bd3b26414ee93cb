"""GELA in the air: the indoor backbone, over patches, eight action tokens and a bounded history."""

from collections.abc import Sequence
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection, Projection, layer_norm
from gela_agent.backbone.moments import Inputs, Moment
from gela_agent.backbone.network import States, critic, initialise
from gela_agent.backbone.policy import GelaBackbone
from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.interface import Interface
from gela_agent.noise import drop, generator, seeded
from gela_agent.policies.drone.looking import Looker, Search
from gela_agent.policies.drone.memory import HEADINGS, Log, Odometry, advance
from gela_agent.policies.drone.reading import LegReader
from gela_agent.policies.patches import FramePatches
from gela_agent.policy import Decisions, joined_observations
from gela_envs import Trajectory
from gela_envs.aerial.actions import ACTIONS, FORWARD
from gela_envs.contracts.world import Arrays

_MATCH_WEIGHT = 0.5  # of the leg reader's loss
CLIMBS, LEGS = range(-16, 48), range(32)  # beyond these, the nearest entry is used

_PATCHES = slice(1 + ACTIONS, 1 + ACTIONS + CELLS)  # among a state's tokens


class _FlightMemory(NamedTuple):
    text: Tensor
    words: np.ndarray  # (2, tokens) ids and positions
    log: Log
    search: Search = Search()


class FlightEmbedding(nn.Module):
    """A state's tokens: the class token, the actions, the patches, then the history. All know the odometry."""

    table_starts: Tensor

    def __init__(self, config: GelaConfig, frames: FramePatches) -> None:
        super().__init__()
        self.config, self.history_tokens = config, config.recent_steps + len(config.pooled_steps)
        self.tokens = 1 + ACTIONS + CELLS + self.history_tokens
        self.patches = FeatureProjection(config, sum(frames.eyes.widths))
        self.history = Projection(config, ACTIONS + frames.glance_width)
        self.places = nn.Parameter(torch.randn(self.tokens, config.hidden))
        *starts, rows = accumulate([0, ACTIONS, len(CLIMBS), HEADINGS, len(LEGS)])
        self.register_buffer("table_starts", torch.tensor(starts), persistent=False)
        self.counts = nn.Parameter(0.5 * torch.randn(rows, config.hidden))
        self.amounts = nn.Linear(2, config.hidden)
        self.norm = layer_norm(config)

    def reckon(self, previous_actions: np.ndarray, odometry: Odometry) -> Tensor:
        """(states, hidden). A network with a pointer is not told how many corners it has turned."""
        device, legs = self.counts.device, odometry.legs.clip(0, 0 if self.config.pointer else LEGS[-1])
        climbs = odometry.climbs.clip(CLIMBS[0], CLIMBS[-1]) - CLIMBS[0]
        rows = np.stack([previous_actions, climbs, odometry.turns, legs], axis=1)
        amounts = np.stack([odometry.climbs / 8, np.log1p(odometry.moves)], axis=1, dtype=np.float32)
        return self.reckoned(on_device(rows, device), on_device(amounts, device))

    def reckoned(self, rows: Tensor, amounts: Tensor) -> Tensor:
        return nn.functional.embedding(rows + self.table_starts, self.counts).sum(dim=1) + self.amounts(amounts)

    def forward(
        self, patches: Tensor, history: np.ndarray | Tensor, known: Tensor, with_patches: bool = True
    ) -> Tokens:
        """`known` is (states, hidden), and is added to every token."""
        learned = patches.new_zeros(len(patches), 1 + ACTIONS, self.config.hidden)
        x = torch.cat([learned, *([self.patches(patches)] if with_patches else []), self.history(history)], dim=1)
        places = (
            self.places if with_patches else torch.cat([self.places[: _PATCHES.start], self.places[_PATCHES.stop :]])
        )
        packed = drop(self.norm(x + places + known[:, None]), self.config.dropout, self.training).flatten(0, 1)
        return Tokens(packed, Packing(np.full(len(patches), len(places)), patches.device))


class AerialGela(GelaBackbone):
    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config)
        self.retina = FramePatches(interface.eyes)  # released checkpoints have its weights under this name
        self.flight = FlightEmbedding(config, self.retina)
        self.reader = (
            LegReader(config.hidden, interface.vocabulary_size, self.retina.eyes) if config.leg_by_leg else None
        )
        if config.pointer:
            self.looker = Looker(config.hidden, self.retina.eyes)
        initialise(self, config)
        self.critic = critic(config)
        self._spans = np.array(config.pooled_steps, np.int64)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        recalled = list(memories)
        if fresh := [row for row, memory in enumerate(memories) if memory is None]:
            for row, memory in zip(
                fresh, self._begin([ids[ids != 0] for ids in observation["instruction"][fresh]]), strict=True
            ):
                recalled[row] = memory
        return self._decide(recalled, observation, per_episode=np.ones(len(recalled), np.int64))

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        memories = self._begin([trajectory.instruction for trajectory in trajectories])
        states = np.array([trajectory.states for trajectory in trajectories])
        return self._decide(memories, joined_observations(trajectories), states)[0]

    def replay_long(self, trajectory: Trajectory, budget: int) -> Decisions:
        """A stretch of states at a time. Only its answers are kept; the rest is computed again for the gradient."""

        def decide(memories: list[_FlightMemory], rows: slice, seed: int) -> tuple[Decisions, list[_FlightMemory]]:
            observation = {name: values[rows] for name, values in trajectory.observations.items()}
            with seeded(seed):  # so that dropout repeats itself
                return self._decide(memories, observation, np.array([len(observation["previous_action"])]))

        size = max(budget * trajectory.states // self.tokens(trajectory), 1)
        memories, stretches = self._begin([trajectory.instruction]), []
        for first in range(0, trajectory.states, size):
            arguments = memories, slice(first, first + size), int(generator().integers(2**62))
            decisions, memories = checkpoint(decide, *arguments, use_reentrant=False)
            stretches.append(decisions)
        return Decisions.joined(stretches)

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.search.place.word if self.config.pointer else None

    def tokens(self, trajectory: Trajectory) -> int:
        text = len(trajectory.instruction) * (trajectory.states if self.config.text_sees_vision else 1)
        return text + trajectory.states * self.flight.tokens

    def lay_out(self, moments: Sequence[Moment], panoramic: bool) -> Inputs:
        """A moment in the air always has a step, and hides nothing."""
        texts, words, logs, _ = zip(*self._begin([moment.instruction for moment in moments]), strict=True)
        flown = [
            {name: rows[: each.past + 1] for name, rows in each.trajectory.observations.items()} for each in moments
        ]
        recalled = [
            advance(log, seen["previous_action"].astype(np.int64), self.retina.glance(seen), self._spans)
            for log, seen in zip(logs, flown, strict=True)
        ]
        counts, history = (np.array([each[part][-1] for each in recalled]) for part in (0, 1))
        now = {name: np.array([seen[name][-1] for seen in flown]) for name in flown[0]}
        odometry, patches = Odometry(*counts.T), torch.cat(self.retina(now, self.device), dim=2)
        text = Tokens(torch.cat(texts), Packing(np.array([len(each) for each in texts]), self.device))
        cue, first_words = 0.0, np.zeros(len(moments), np.int64)
        if self.reader:
            reading = self.reader(text, np.concatenate(words, axis=1), patches, odometry.legs, first_words + 1)
            text, cue, first_words = reading.text, reading.cue, reading.first_words - text.packing.starts
        vision = self.flight(
            patches, history, self.flight.reckon(now["previous_action"].astype(np.int64), odometry) + cue
        )
        taught = np.array([each.trajectory.teacher_actions[each.past] for each in moments])
        return Inputs(text, vision, first_words, _PATCHES, now["action_mask"] == 1, taught)

    def moment_tokens(self, moment: Moment) -> int:
        return len(moment.instruction) + self.flight.tokens

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[_FlightMemory]:
        text, log = self.network.read(instructions), Log.empty(self.flight.history_tokens, self.retina.glance_width)
        words = (np.stack([ids, self.network.text.number(ids, np.array([len(ids)]))]) for ids in instructions)
        return list(map(_FlightMemory, text.sequences(), words, repeat(log)))

    def _decide(
        self, memories: Sequence[_FlightMemory], observation: Arrays, per_episode: np.ndarray
    ) -> tuple[Decisions, list[_FlightMemory]]:
        """Each episode goes on from its memory through `per_episode` states."""
        texts, words, logs, searches = zip(*memories, strict=True)
        seen, ends = self.retina.eyes.see(observation, str(self.device)), per_episode.cumsum()
        actions, glances = seen["previous_action"].astype(np.int64), self.retina.glance(seen)
        episodes = zip(logs, map(slice, ends - per_episode, ends), strict=True)
        counts, history, logs = zip(
            *(advance(log, actions[rows], glances[rows], self._spans) for log, rows in episodes), strict=True
        )
        odometry, patches = Odometry(*np.concatenate(counts).T), torch.cat(self.retina(seen, self.device), dim=2)
        text = Tokens(torch.cat(texts), Packing(np.array([len(each) for each in texts]), self.device))
        known, side_losses, outputs = self.flight.reckon(actions, odometry), None, None
        if self.network.pointer:
            looking = self.looker(self.network.pointer, text, patches, known, per_episode, searches)
            known, searches = known + looking.cue, tuple(looking.searches)
            outputs = self._pointer_output(looking.belief) | {"sights": looking.columns, "corner": looking.corner}
        elif self.reader:
            text, per_episode, _, cue, not_ahead = self.reader(
                text, np.concatenate(words, axis=1), patches, odometry.legs, per_episode
            )
            known = known + cue
            side_losses = nn.functional.pad(_MATCH_WEIGHT * not_ahead[:, None], (FORWARD, ACTIONS - 1 - FORWARD))
        tokens = self.flight(
            patches, np.concatenate(history), known, self.config.patch_tokens or not self.config.pointer
        )
        scores, summaries = self.network(text, States(tokens, np.full(len(actions), ACTIONS), per_episode))
        decisions = Decisions(
            scores.view(-1, ACTIONS), self.critic(summaries)[:, 0], None, side_losses, outputs=outputs
        )
        return decisions, list(map(_FlightMemory, texts, words, logs, searches))
