"""From a walk's steps to words: LSTMs that attend to the steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.layers import BothWays
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import on_device
from gela_agent.noise import drop
from gela_agent.policies.hamt.observations import Observations
from gela_envs.contracts.rollout import draw_by_chance
from gela_envs.contracts.world import STOP

_HIDDEN, _GEOMETRY, _PLACES = 128, 11, 8
_DROPOUT, _FEATURE_DROPOUT = 0.15, 0.3
_State = Sequence[tuple[Tensor, Tensor]]  # the hidden and cell states of the two LSTMs; empty at first


class WalkSteps(NamedTuple):
    """The encoded steps of some walks, padded to (walks, steps, ...)."""

    steps: Tensor
    present: Tensor
    shown: Tensor | None  # (walks, steps, 2, words) how well the view ahead, and the whole panorama, fit each word

    def only(self, walks: Tensor) -> "WalkSteps":
        return WalkSteps(self.steps[walks], self.present[walks], None if self.shown is None else self.shown[walks])


class Speaker(nn.Module):
    """`vectors` (words, feature width) are the words' in the features' own space. With them it can say what a view
    shows, though training never paired the two.
    """

    vectors: Tensor | None

    def __init__(self, words: int, feature_width: int, vectors: np.ndarray | None) -> None:
        super().__init__()
        self.register_buffer("vectors", None if vectors is None else torch.tensor(vectors))
        self.geometry, self.norm = nn.Linear(_GEOMETRY, _HIDDEN), nn.LayerNorm(_HIDDEN)
        self.images = nn.Linear(2 * feature_width, _HIDDEN) if feature_width else None
        self.context, self.words = BothWays(_HIDDEN), nn.Embedding(words, _HIDDEN)
        self.first, self.second = (nn.LSTM(size, _HIDDEN, batch_first=True) for size in (_HIDDEN, 2 * _HIDDEN))
        self.queries = nn.ModuleList(nn.Linear(_HIDDEN, _HIDDEN) for _ in range(2))
        self.mixed, self.output = nn.Linear(2 * _HIDDEN, _HIDDEN), nn.Linear(_HIDDEN, words)
        self.places = nn.EmbeddingBag(2 * _PLACES, _HIDDEN)  # how many steps there are before, and after
        self.copying = nn.Linear(_HIDDEN, 2)

    def see(self, observed: Observations, actions: np.ndarray, lengths: np.ndarray) -> WalkSteps:
        """Encodes walks. `actions` has the one taken in each state, and `lengths` each walk's number of states."""
        device = self.output.weight.device
        packing = Packing(lengths, device)
        steps_done = spans(0, lengths)
        steps_left = lengths.repeat(lengths) - 1 - steps_done
        places = np.c_[steps_done.clip(max=_PLACES - 1), _PLACES + steps_left.clip(max=_PLACES - 1)]
        x = 3 * self.geometry(on_device(_geometry(observed, actions), device))
        x = x + self.places(on_device(places, device))
        shown = None
        if self.images:
            states, seen = np.arange(len(actions)), observed.observation
            ahead = np.where(actions == STOP, seen["view_index"], seen["candidate_view"][states, actions])
            images = torch.stack([observed.images(states, ahead), observed.mean_images(states)], dim=1)
            x = x + 0.5 * self.images(drop(images.flatten(1), _FEATURE_DROPOUT, self.training))
            if self.vectors is not None:
                cosines = functional.normalize(images, dim=2) @ self.vectors.T
                shown = packing.pad(cosines.flatten(1)).unflatten(2, (2, -1))
        x = self.norm(x)
        return WalkSteps(packing.pad(x + self.context(Tokens(x, packing))), packing.present, shown)

    def forward(self, route: WalkSteps, ids: Tensor, state: _State = ()) -> tuple[Tensor, _State, Tensor]:
        """Returns the logits (walks, tokens, words) of the word after each of `ids`, the state, and the attention."""
        first, second = state or (None, None)
        said, first = self.first(drop(self.words(ids), _DROPOUT, self.training), first)
        guess = self._attention(0, said, route)
        planned, second = self.second(torch.cat([said, guess @ route.steps], dim=2), second)
        attention = self._attention(1, planned, route)
        gathered = torch.cat([planned + said, attention @ route.steps], dim=2)
        mixed = self.mixed(drop(gathered, _DROPOUT, self.training)).tanh()
        logits = self.output(mixed)
        if route.shown is not None:
            shares = attention[..., None] * (8 * self.copying(mixed).sigmoid())[:, :, None]
            logits = logits.baddbmm(shares.flatten(2), route.shown.flatten(1, 2))
        return logits, (first, second), (guess + attention) / 2

    @torch.inference_mode()
    def say(
        self,
        route: WalkSteps,
        ends: Sequence[int],
        barred: Sequence[int],
        longest: int,
        temperature: float,
        rng: np.random.Generator,
    ) -> list[list[int]]:
        """Returns each walk's words, sampled between the two `ends`. A text that never ends is empty."""
        said: list[list[int]] = [[] for _ in route.steps]
        going = np.arange(len(said))
        state: _State = ()
        ids = torch.full((len(said), 1), ends[0], device=route.steps.device)
        for _ in range(longest):
            logits, after, _ = self(route, ids, state)
            logits[..., list(barred)] = -torch.inf
            drawn = draw_by_chance((logits[:, 0] / temperature).softmax(dim=1).cpu().numpy(), rng.random(len(going)))
            rows = np.flatnonzero(drawn != ends[1])
            if not len(rows):
                return said
            going, kept = going[rows], on_device(rows, ids.device)
            for walk, word in zip(going.tolist(), drawn[rows].tolist(), strict=True):
                said[walk].append(word)
            ids = on_device(drawn[rows, None], ids.device)
            state = [(hidden[:, kept], cell[:, kept]) for hidden, cell in after]
            route = route if len(rows) == len(drawn) else route.only(kept)
        return [words if len(words) < longest else [] for words in said]

    def _attention(self, which: int, asking: Tensor, route: WalkSteps) -> Tensor:
        scores = self.queries[which](asking) @ route.steps.mT / _HIDDEN**0.5
        return scores.masked_fill(~route.present[:, None], -torch.inf).softmax(dim=2)


def _geometry(observed: Observations, actions: np.ndarray) -> np.ndarray:
    """Returns each move's direction and length, and how many other ways led ahead, to either side and behind."""
    states, seen = np.arange(len(actions)), observed.observation
    others = observed.move_mask.astype(bool) & (np.arange(observed.move_mask.shape[1]) != actions[:, None])
    quarters = np.rint(seen["candidate_heading"] * observed.handedness[:, None] / (np.pi / 2)) % 4
    ways = [np.minimum((others & (quarters == each))[:, 1:].sum(axis=1), 2) / 2 for each in range(4)]
    angles, length = observed.action_angles(states, actions), np.log1p(seen["candidate_distance"][states, actions])
    return np.column_stack([angles, 2 * angles[:, 2], length, actions == STOP, *ways]).astype(np.float32)
