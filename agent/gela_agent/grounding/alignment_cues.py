"""How the actions read the alignment: which words a view shows, which of those are new, and which are yet unseen."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.tokens import Packing, Tokens, spans, take
from gela_agent.devices import on_device
from gela_agent.grounding.word_alignment import WordViewAlignment
from gela_agent.interface import Interface

_ELSEWHERE = 0.3  # the chance that a word is about something else, which bounds the evidence against an image
_SHOWN, _NEW, _UNSEEN = 0.5, 0.5, 0.3  # each is a sum over the words


class OfferedImages(NamedTuple):
    """The images of each state's place, candidates and objects, in that order."""

    images: Tensor
    views: np.ndarray  # the view that each image is, or WHOLE_PLACE
    states: np.ndarray  # and its state
    episodes: np.ndarray  # (states,) each state's episode


class WordEvidence(NamedTuple):
    fits: Tensor  # (images, the longest text's words) the evidence that each word is about each image
    by_state: Packing  # of those images
    episodes: np.ndarray  # (states,)
    visual: Tensor  # (episodes, words) from 0 to 1, and 0 for padding
    words: Tensor  # (episodes, words, 3 · hidden) what a word adds if it is shown, if it is new, and while it is unseen


class AlignmentCues(nn.Module):
    """Navigation trains only what is made of the alignment, and that begins at nothing."""

    def __init__(self, config: GelaConfig, interface: Interface, vectors: Tensor) -> None:
        super().__init__()
        words, word_width = vectors.shape
        self.alignment = WordViewAlignment(
            config.alignment_rank, interface.feature_width, words, word_width, interface.features_are_words
        )
        self.norm = nn.LayerNorm(config.hidden)
        self.words = nn.Linear(config.hidden, 3 * config.hidden)
        nn.init.zeros_(self.words.weight)
        nn.init.zeros_(self.words.bias)
        self._longest_text = config.text_positions

    def evidence(self, text: Tokens, ids: Tokens, offered: OfferedImages, vectors: Tensor) -> WordEvidence:
        padded_ids = ids.padded()[..., 0]
        owners = offered.episodes[offered.states]
        with torch.no_grad():
            evidence = self.alignment(offered.images, offered.views, vectors).gather(1, take(padded_ids, owners))
            visual = self.alignment.gates(vectors).float().clamp(max=1)[padded_ids] * ids.packing.present
            fits = (_ELSEWHERE + (1 - _ELSEWHERE) * evidence.exp()).log() * take(visual, owners)
        words = text.packing.pad(self.words(self.norm(text.values)))
        return WordEvidence(fits, Packing(np.bincount(offered.states), fits.device), offered.episodes, visual, words)

    def with_shown_words(self, found: WordEvidence, panoramas: Tokens) -> Tokens:
        """Adds to each image's token the words that it shows."""
        if_shown, _, _ = found.words.chunk(3, dim=2)
        shown = _weighed(found.fits, found.episodes[found.by_state.owners], if_shown)
        return _added(panoramas, found, _SHOWN * shown)

    def along_moves(self, found: WordEvidence, moves: np.ndarray) -> Tensor:
        """Returns, for each move, the most evidence for each word in its view or in the place that it leaves."""
        own = take(found.fits, spans(found.by_state.starts, moves))
        place = take(found.fits, found.by_state.starts.repeat(moves))
        return functional.pad(torch.maximum(own, place), (0, self._longest_text - own.shape[1]))

    def with_progress(self, found: WordEvidence, views: Tokens, on_route: Tensor, route_states: np.ndarray) -> Tokens:
        """Adds to each image's token the words that are new in it, and those that nothing has shown yet.

        `on_route` has the rows of `along_moves` that led to each of the `route_states`.
        """
        fits, states = found.fits, found.by_state.owners
        _, if_new, while_unseen = found.words.chunk(3, dim=2)
        on_route = on_route[:, : fits.shape[1]]
        before = fits.new_zeros(len(found.episodes), fits.shape[1])
        before.scatter_reduce_(0, on_device(route_states, fits.device)[:, None].expand_as(on_route), on_route, "amax")
        by_now = torch.maximum(before, take(fits, found.by_state.starts))
        is_place = on_device(spans(0, found.by_state.lengths) == 0, fits.device)
        new = (fits - torch.where(is_place[:, None], take(before, states), take(by_now, states))).relu()
        unseen = (-by_now).exp() * take(found.visual, found.episodes)
        waiting = take(_weighed(unseen, found.episodes, while_unseen), states)
        return _added(views, found, _NEW * _weighed(new, found.episodes[states], if_new) + _UNSEEN * waiting)


def _weighed(weights: Tensor, episodes: np.ndarray, words: Tensor) -> Tensor:
    """Σ weight · word for each row, over the words of its episode."""
    packing = Packing(np.bincount(episodes), weights.device)
    return packing.unpad(packing.pad(weights) @ words)


def _added(tokens: Tokens, found: WordEvidence, cues: Tensor) -> Tokens:
    rows = on_device(spans(tokens.packing.starts, found.by_state.lengths), cues.device)
    return tokens.holding(tokens.values.index_add(0, rows, cues.to(tokens.values.dtype)))
