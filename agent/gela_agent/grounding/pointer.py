"""Where a policy is in its instruction: a belief over the words, which only moves forward.

Each word has a learned chance of being a stop. At each step, some of the belief leaves its word for the next stop, and
all of it is weighed by how well its word fits what the agent sees and has just done. So words that say nothing, and
punctuation, are passed over whatever their number.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Recurrence
from gela_agent.backbone.tokens import Packing, Tokens, take
from gela_agent.devices import in_float32

_KEY = 32
_STOP_BIAS, _LEAVE_BIAS = -2.0, -2.0  # at first, a stop every eighth word and a move every eighth step
_MOST_EVIDENCE = 4.0  # for or against a word at one step, as a logarithm
_LEAST_JUMP, _LEAST_BELIEF = 1e-7, 1e-15  # smaller numbers would soon be denormal, which a CPU computes slowly


class PointerState(NamedTuple):
    """What the pointer remembers of an episode."""

    belief: Tensor | None = None  # (words,)
    recurrent: Tensor | None = None

    @property
    def word(self) -> int | None:
        return None if self.belief is None else int(self.belief.argmax())


class Pointing(NamedTuple):
    belief: Tensor  # (states, the longest text's words)
    here: Tensor  # (states, hidden) the words that it is on
    following: Tensor  # and the stop after those
    after: list[PointerState]  # after the last state; right for the episodes that have the most states


class Pointer(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.memory = Recurrence(hidden, hidden)
        self.word_norm = nn.LayerNorm(hidden)
        self.keys = nn.Linear(hidden, 2 * _KEY + 1)
        self.queries = nn.Linear(hidden, 2 * _KEY + 1)

    def forward(
        self,
        text: Tokens,
        states: Tensor,
        per_episode: np.ndarray,
        before: Sequence[PointerState],
        hints: Tensor | None = None,
    ) -> Pointing:
        """`states` is (states, hidden), with `per_episode` rows in turn for each text.

        `hints` (episodes, steps, words, 2) are added to the logits of leaving each word, and of its fit.
        """
        with in_float32(states.device):
            return self._point(text, states.float(), Packing(per_episode, states.device), before, hints)

    def first_belief(self, text: Tokens) -> Tensor:
        """Returns the belief (texts, words) that a `PointerState` with none stands for."""
        return next_stops(self.keys(self._words(text))[..., -1] + _STOP_BIAS, text.packing.present)[0]

    def _words(self, text: Tokens) -> Tensor:
        return text.packing.pad(self.word_norm(text.values[:, : self.keys.in_features].float()))

    def _point(
        self, text: Tokens, states: Tensor, steps: Packing, before: Sequence[PointerState], hints: Tensor | None
    ) -> Pointing:
        words = self._words(text)
        remembered, recurrent = self.memory(states, steps, [each.recurrent for each in before])
        leave_keys, fit_keys, stops = self.keys(words).split(_KEY, dim=2)
        leave_queries, fit_queries, leaves = steps.pad(self.queries(states + remembered)).split(_KEY, dim=2)
        leaving = torch.baddbmm(leaves + _LEAVE_BIAS, leave_queries, leave_keys.mT, alpha=_KEY**-0.5)
        fit = fit_queries @ fit_keys.mT / (_MOST_EVIDENCE * _KEY**0.5)
        if hints is not None:
            leaving = leaving + hints[..., 0]
            fit = fit + hints[..., 1] / _MOST_EVIDENCE
        leaving = leaving.sigmoid()
        evidence = _MOST_EVIDENCE * fit.tanh()
        first, jumps = next_stops(stops[..., 0] + _STOP_BIAS, text.packing.present)
        beliefs = [
            start if state.belief is None else functional.pad(state.belief, (0, start.shape[0] - state.belief.shape[0]))
            for start, state in zip(first, before, strict=True)
        ]
        belief = filtered(torch.stack(beliefs), leaving, evidence, jumps)
        here, following = steps.unpad(belief @ torch.cat([words, jumps @ words], dim=2)).chunk(2, dim=1)
        episodes = zip(belief[:, -1], text.packing.lengths.tolist(), recurrent, strict=True)
        after = [PointerState(last[:length], state) for last, length, state in episodes]
        return Pointing(steps.unpad(belief), here, following, after)


class Steering(nn.Module):
    """Gives each of a state's tokens the pointer's words: as they are, and multiplied by a function of that token."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.words = nn.Linear(2 * hidden, 2 * hidden)
        self.gate = nn.Linear(hidden, hidden)

    def forward(self, tokens: Tokens, pointing: Pointing) -> Tokens:
        words = self.words(torch.cat([pointing.here, pointing.following], dim=1))
        added, compared = take(words, tokens.packing.owners).chunk(2, dim=1)
        return tokens.holding(tokens.values + added + compared * self.gate(tokens.values))


def pointer_for(config: GelaConfig) -> Pointer | None:
    return Pointer(config.hidden) if config.pointer else None


def next_stops(logits: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the chance that each word is the first stop (texts, words), and that word j is the first after word i
    (texts, i, j): sⱼ · Π (1 − sₖ) over i < k < j. A text's last word is always a stop, and leads to itself.
    """
    last = present & ~functional.pad(present[:, 1:], (0, 1))
    passing = functional.logsigmoid(-logits)
    passed = passing.cumsum(dim=1)
    arriving = functional.logsigmoid(logits).masked_fill(last, 0) + passed - passing
    jumps = (arriving[:, None] - passed[..., None]).clamp(np.log(_LEAST_JUMP), 0.0).exp().triu(1) * present[:, None]
    return arriving.clamp(min=np.log(_LEAST_JUMP)).exp() * present, jumps + torch.diag_embed(last)


def filtered(belief: Tensor, leaving: Tensor, evidence: Tensor, jumps: Tensor) -> Tensor:
    """bₜ ∝ (bₜ₋₁ · (1 − leavingₜ) + (bₜ₋₁ · leavingₜ) jumps) · exp(evidenceₜ), as (episodes, steps, words)."""
    moves = jumps - torch.eye(jumps.shape[1], device=jumps.device)
    scaled = _Filter.apply(belief, leaving, evidence, moves)
    return scaled / scaled.sum(dim=2, keepdim=True)


class _Filter(torch.autograd.Function):
    """Autograd would spend more on recording these small steps than on taking them.

    Each step's scale counts as a constant, which is exact for a caller that normalises the result.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, leaving: Tensor, evidence: Tensor, moves: Tensor) -> Tensor:
        weights = evidence.exp()
        beliefs, sums = [first[:, None]], []
        for leave, weight in zip(leaving.split(1, dim=1), weights.split(1, dim=1), strict=True):
            weighed = torch.baddbmm(beliefs[-1], beliefs[-1] * leave, moves).mul_(weight)
            sums.append(weighed.sum(dim=2, keepdim=True))
            beliefs.append(torch.threshold_(weighed.div_(sums[-1]), _LEAST_BELIEF, 0))
        every = torch.cat(beliefs, dim=1)
        ctx.save_for_backward(every, leaving, weights / torch.cat(sums, dim=1) * (every[:, 1:] > 0), moves)
        return every[:, 1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        every, leaving, weights, moves = ctx.saved_tensors
        (gradient,) = gradients
        carried = torch.zeros_like(every[:, :1])
        moves_back = moves.mT.contiguous()
        totals, gains = [], []
        steps = zip(gradient.split(1, dim=1), leaving.split(1, dim=1), weights.split(1, dim=1), strict=True)
        for own, leave, weight in reversed(list(steps)):
            totals.append(carried + own)
            weighed = totals[-1] * weight
            gains.append(torch.bmm(weighed, moves_back))
            carried = weighed.addcmul_(gains[-1], leave)
        total, gain = torch.cat(totals[::-1], dim=1), torch.cat(gains[::-1], dim=1)
        earlier = every[:, :-1]
        return carried[:, 0], earlier * gain, total * every[:, 1:], (earlier * leaving).mT @ (total * weights)
