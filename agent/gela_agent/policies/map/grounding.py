"""How the actions read the alignment: which words a sight shows, which of those are new, and which are yet unseen."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import on_device
from gela_agent.interface import Interface
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.map.alignment import WordViewAlignment
from gela_agent.policies.map.charts import Chart
from gela_agent.policies.map.network import Text
from gela_agent.policies.map.panoramas import Panoramas, offered_objects

_ELSEWHERE = 0.3  # the chance that a word is about something else, which bounds the evidence against a sight
_SHOWN, _NEW, _UNSEEN = 0.5, 0.5, 0.3  # each is a sum over the words


class Found(NamedTuple):
    """For each state's place, candidates and objects, in that order."""

    fits: Tensor  # (those, the longest text's words) the evidence that each word is about it
    counts: np.ndarray  # (states,)
    episodes: np.ndarray  # (states,)
    visual: Tensor  # (episodes, words) from 0 to 1, and 0 for padding
    words: Tensor  # (episodes, words, 3 · hidden) what a word adds if it is shown, if it is new, and while it is unseen

    @property
    def states(self) -> np.ndarray:
        return np.arange(len(self.counts)).repeat(self.counts)

    @property
    def places(self) -> np.ndarray:
        """The row of each one's own state's place."""
        return (self.counts.cumsum() - self.counts).repeat(self.counts)


class AlignmentCues(nn.Module):
    """Navigation trains only what is made of the alignment, and that begins at nothing."""

    def __init__(self, config: GelaConfig, interface: Interface, vectors: Tensor) -> None:
        super().__init__()
        words, word_width = vectors.shape
        self.alignment = WordViewAlignment(
            config.alignment_rank, interface.feature_width, words, word_width, interface.features_are_words
        )
        self.norm, self.words = nn.LayerNorm(config.hidden), nn.Linear(config.hidden, 3 * config.hidden)
        nn.init.zeros_(self.words.weight)
        nn.init.zeros_(self.words.bias)
        self._widest = config.text_positions

    def find(self, text: Text, observed: Observations, per_episode: np.ndarray, vectors: Tensor) -> Found:
        seen, episodes = observed.observation, np.arange(len(per_episode)).repeat(per_episode)
        offered = np.hstack([observed.move_mask, offered_objects(observed)])
        views = np.hstack(
            [0 * episodes[:, None] - 1, seen["candidate_view"][:, 1:], seen.get("object_view", offered[:, :0])]
        )
        states, ids = np.nonzero(offered)[0], text.ids.packing.pad(text.ids.values)[..., 0]
        with torch.no_grad():
            owners = on_device(episodes[states], ids.device)
            evidence = self.alignment(observed, states, views[offered == 1], vectors).gather(1, ids[owners])
            visual = self.alignment.gates(vectors).float().clamp(max=1)[ids] * text.ids.packing.present
            fits = (_ELSEWHERE + (1 - _ELSEWHERE) * evidence.exp()).log() * visual[owners]
        words = text.words.packing.pad(self.words(self.norm(text.words.values)))
        return Found(fits, np.bincount(states), episodes, visual, words)

    def shown(self, found: Found, panoramas: Panoramas) -> Panoramas:
        words = _weighed(found.fits, found.episodes[found.states], found.words.chunk(3, dim=2)[0])
        return panoramas._replace(tokens=_with(panoramas.tokens, found, _SHOWN * words))

    def passed(self, found: Found, moves: np.ndarray) -> Tensor:
        """To keep for each sight: the most evidence for each word, in it or in the place that it was seen from."""
        rows = spans(found.counts.cumsum() - found.counts, moves)
        own, place = (found.fits[on_device(each, found.fits.device)] for each in (rows, found.places[rows]))
        return functional.pad(torch.maximum(own, place), (0, self._widest - own.shape[1]))

    def left(self, found: Found, views: Tokens, chart: Chart, passed: Tensor) -> Tokens:
        """Beside what the route to each state has shown. `passed` has a row for every sight of the trail."""
        fits, states, (_, if_new, while_unseen) = found.fits, found.states, found.words.chunk(3, dim=2)
        route, takers, owners, is_place, places = (
            on_device(each, fits.device)
            for each in (*chart.routes_to(chart.here), states, spans(0, found.counts) == 0, np.unique(found.places))
        )
        on_route = passed[route, : fits.shape[1]]
        before = fits.new_zeros(len(places), fits.shape[1])
        before.scatter_reduce_(0, takers[:, None].expand_as(on_route), on_route, "amax")
        by_now = torch.maximum(before, fits[places])
        new = (fits - torch.where(is_place[:, None], before[owners], by_now[owners])).relu()
        unseen = (-by_now).exp() * found.visual[on_device(found.episodes, fits.device)]
        waiting = _weighed(unseen, found.episodes, while_unseen).index_select(0, owners)
        return _with(views, found, _NEW * _weighed(new, found.episodes[states], if_new) + _UNSEEN * waiting)


def _weighed(weights: Tensor, episodes: np.ndarray, words: Tensor) -> Tensor:
    """Σ weight · word for each row, over the words of its episode."""
    packing = Packing(np.bincount(episodes), weights.device)
    return packing.unpad(packing.pad(weights) @ words)


def _with(tokens: Tokens, found: Found, added: Tensor) -> Tokens:
    rows = on_device(spans(tokens.packing.starts, found.counts), added.device)
    return tokens.holding(tokens.values.index_add(0, rows, added.to(tokens.values.dtype)))
