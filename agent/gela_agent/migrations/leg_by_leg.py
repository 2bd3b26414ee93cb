"""The drone of checkpoints that were trained with `leg_by_leg`, which takes clause n of its text for leg n."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.moments import CrossAttention, Moment, MomentOutputs
from gela_agent.backbone.tokens import Tokens, spans, take
from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import CELLS, Eyes
from gela_agent.export.single_flight import FLIGHTS, GelaFlight, Memory, SingleText
from gela_agent.interface import Interface
from gela_agent.policies.drone.policy import AerialGela, FlightMemory, FlightPass, FlightStates
from gela_agent.policy import Decisions
from gela_core import InputError
from gela_envs.aerial.actions import FORWARD

_LOOK_SCALE = 10.0  # Adam moves a weight by about the learning rate a step, which alone would be too slow here
_MATCH_WEIGHT = 0.5  # of the side loss


class _LegStates(FlightStates):
    """Its text is, for each run of states on one leg, the clause numbered like that leg and the next."""

    cue: Tensor  # (states, hidden) where in the frame the leg's clause matches
    not_ahead: Tensor  # (states,) −log of the match's share that lies straight ahead, above the horizon
    first_words: np.ndarray  # (states,) the position in the instruction at which the clause begins


class _LegDecisions(Decisions):
    def imitation_losses(self, states: Tensor, teacher_actions: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Adds a side loss: while the teacher flies forward, the clause should match what lies ahead."""
        side_losses = _MATCH_WEIGHT * (self.outputs or {})["not_ahead"][states] * (teacher_actions == FORWARD)
        return super().imitation_losses(states, teacher_actions, weights) | {"side": weights @ side_losses}


class _LegReader(nn.Module):
    def __init__(self, hidden: int, vocabulary_size: int, eyes: Eyes) -> None:
        super().__init__()
        self.roles = nn.Parameter(torch.randn(2, hidden))  # this leg's clause, and the next
        self.looks = nn.Parameter(torch.zeros(vocabulary_size, sum(eyes.widths)))  # what each word says to look for
        self.places = nn.Parameter(0.5 * torch.randn(CELLS, hidden))
        self._grid = eyes.grid

    def forward(self, states: FlightStates) -> _LegStates:
        """In place of a search, each flight has (2, tokens): its ids, and their clauses' numbers."""
        text, device = states.text, states.patches.device
        ids, clauses = np.concatenate(states.searches, axis=1)
        runs, (begin, middle, end) = _windows(clauses, text.packing.lengths, states.odometry[:, 3], states.per_episode)
        rows, own = spans(begin, end - begin), middle - begin
        window = Tokens.gather(text.values, rows, end - begin)
        window = window.holding(self.marked(window.values, on_device(rows >= middle.repeat(end - begin), device)))
        own_ids, offsets = on_device(ids[spans(begin, own)], device), on_device(own.cumsum() - own, device)
        run_looks = functional.embedding_bag(own_ids, self.looks, offsets, mode="sum")
        looks = take(run_looks, np.arange(len(runs)).repeat(runs))
        reading = self.matched(states._replace(text=window, per_episode=runs), looks)
        reading.first_words = begin.repeat(runs) - text.packing.starts.repeat(states.per_episode)
        return reading

    def marked(self, words: Tensor, in_next_clause: Tensor) -> Tensor:
        roles = functional.embedding(in_next_clause.long(), self.roles)
        return words + roles.repeat(1, words.shape[1] // roles.shape[1])

    def matched(self, states: FlightStates, looks: Tensor) -> _LegStates:
        matches = (_LOOK_SCALE * torch.einsum("spf,sf->sp", states.patches, looks)).log_softmax(dim=1)
        height, width = self._grid
        ahead = matches.view(-1, height, width)[:, : height // 2, width // 2 - 1 : width // 2 + 1]
        reading = _LegStates(*states)
        reading.cue = CELLS**0.5 * matches.exp() @ self.places
        reading.not_ahead = -ahead.logsumexp(dim=(1, 2))
        return reading


class LegByLegDrone(AerialGela):
    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        if not config.clause_ends:
            raise InputError("A drone that reads leg by leg needs the clause_ends that it was trained with.")
        super().__init__(interface, config)
        self.reader = _LegReader(config.hidden, interface.vocabulary_size, self.frames.eyes)

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[FlightMemory]:
        words = [np.stack([ids, self.network.text.positions_of(ids, np.array([len(ids)]))]) for ids in instructions]
        return [memory._replace(search=own) for memory, own in zip(super()._begin(instructions), words, strict=True)]

    def _states(self, *arguments: Any) -> tuple[FlightStates, Any]:
        states, logs = super()._states(*arguments)
        return self.reader(states), logs

    def _context(self, states: Any) -> Tensor:
        return super()._context(states) + states.cue

    def _decisions(self, states: Any, passed: FlightPass) -> Decisions:
        return _LegDecisions(*super()._decisions(states, passed)._replace(outputs={"not_ahead": states.not_ahead}))

    def _outputs_at(self, moments: Sequence[Moment], every_view: bool, attention: bool) -> MomentOutputs:
        """Moves the words of each moment's clauses to their positions in the instruction. The rest are absent."""
        outputs = super()._outputs_at(moments, every_view, attention)
        states: Any
        with torch.no_grad():
            states, wanted = self._states_to(moments)
        positions = states.first_words[wanted, None] + np.arange(outputs.words.shape[1])
        longest = max(len(each.instruction) for each in moments)
        moved = self.tensor(np.arange(longest)[:, None] == positions[:, None]) * outputs.present[:, None].float()
        weights = outputs.attention
        if weights:
            to_tokens = None if weights.to_tokens is None else moved @ weights.to_tokens
            weights = CrossAttention(weights.to_words @ moved.mT, to_tokens)
        return outputs._replace(words=moved @ outputs.words, present=moved.any(dim=2), attention=weights)


class _LegFlight(GelaFlight):
    by_word = ("text", "ids", "clauses")
    policy: LegByLegDrone

    def forward(self, ids: Tensor) -> Memory:
        return super().forward(ids) | {"ids": ids.clone(), "clauses": self._positions(ids)}

    def _states(self, memory: Memory, action: Tensor, odometry: Tensor, patches: Tensor) -> FlightStates:
        """The text is rolled to begin at the leg's clause, and all after the next clause is hidden."""
        reader, packing = self.policy.reader, SingleText(memory["ids"])
        ahead = memory["clauses"] - odometry[:, 3].minimum(memory["clauses"][-1])
        rows = (packing.positions + (ahead < 0).sum()) % (packing.positions[-1] + 1)
        packing.mask = ((ahead == 0) | (ahead == 1))[rows][None, None, None]
        text = Tokens(reader.marked(memory["text"], ahead > 0)[rows], packing)
        looks = (ahead == 0).float()[None] @ reader.looks[memory["ids"]]
        return reader.matched(super()._states(memory, action, odometry, patches)._replace(text=text), looks)


FLIGHTS[LegByLegDrone] = _LegFlight


def _windows(
    clauses: np.ndarray, lengths: np.ndarray, legs: np.ndarray, per_episode: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each run's number of states, and (3, runs) where its clause begins, the next begins, and that ends."""
    counts = clauses[lengths.cumsum() - 1] + 1
    offsets = counts.cumsum() - counts  # with these, clause numbers run on through the batch
    last = (offsets + counts - 1).repeat(per_episode)
    current = np.minimum(legs + offsets.repeat(per_episode), last)
    firsts = np.flatnonzero(np.diff(current, prepend=-1))
    bounds = current[firsts], current[firsts] + 1, np.minimum(current + 1, last)[firsts] + 1
    return np.diff(firsts, append=len(legs)), np.searchsorted(clauses + offsets.repeat(lengths), bounds)
