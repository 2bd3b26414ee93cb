"""Which words a view makes likely, learned from people's instructions and the routes that they describe.

The actions read it through `AlignmentCues`: which words a view shows, which of those are new, and which are yet unseen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.tokens import Packing, Tokens, spans, take
from gela_agent.devices import on_device
from gela_agent.interface import Interface
from gela_agent.noise import drop
from gela_envs import Trajectory
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.language.pace import lead, log_fit

WHOLE_PLACE = -1  # in place of a view: the mean of a panorama's

_SHARPNESS = 8.0  # of a cosine between unit vectors, as a logit
_QUICKER = 10.0  # Adam moves a weight by about the learning rate a step, and those for each word have far to go
_DROPOUT = 0.4  # before the learned part, which would else know the training buildings by heart
_ELSEWHERE = 0.3  # the chance that a word is about something else, which bounds the evidence against an image
_SHOWN, _NEW, _UNSEEN = 0.5, 0.5, 0.3  # each is a sum over the words


class WordViewAlignment(nn.Module):
    """p(word | image) ∝ p(word) · exp(how visual the word is × its vector · the image's).

    An image's vector is a low-rank function of its features: one for views, and another for whole places. Features that
    are in the words' space are added to it, so that only a correction has to be learned.
    """

    log_prior: Tensor

    def __init__(self, rank: int, feature_width: int, words: int, word_width: int, features_are_words: bool) -> None:
        super().__init__()
        self._features_are_words = features_are_words
        self.down = nn.Parameter(0.05 * torch.randn(feature_width, 2 * rank))
        self.up = nn.Parameter(torch.zeros(2 * rank, word_width))
        self.sharper, self.bias = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(words))
        self.visual, self.visual_meaning = nn.Parameter(torch.zeros(words)), nn.Parameter(torch.zeros(word_width))
        self.register_buffer("log_prior", torch.full((words,), -np.log(words)))

    def count(self, ids: np.ndarray) -> None:
        """Takes p(word) from all the words of a corpus."""
        counts = np.bincount(ids, minlength=len(self.log_prior)) + 0.5
        self.log_prior.copy_(torch.from_numpy(np.log(counts / counts.sum())))

    def gates(self, vectors: Tensor) -> Tensor:
        """Returns how visual each word of the vocabulary is, from 0 to 2."""
        return 2 * (_QUICKER * (self.visual + vectors @ self.visual_meaning)).sigmoid()

    def forward(self, images: Tensor, views: np.ndarray, vectors: Tensor) -> Tensor:
        """Returns log p(word | image) − log p(word), as (images, vocabulary). `views` tells the whole places."""
        images = functional.normalize(images)
        kinds = on_device(np.stack([views != WHOLE_PLACE, views == WHOLE_PLACE], 1, dtype=np.float32), images.device)
        narrow = (drop(images, _DROPOUT, self.training) @ self.down).unflatten(1, (2, -1)) * kinds[..., None]
        seen = _SHARPNESS * narrow.flatten(1) @ self.up
        if self._features_are_words:
            seen = seen + (_SHARPNESS + _QUICKER * kinds @ self.sharper)[:, None] * images
        said = vectors * self.gates(vectors)[:, None]
        logits = functional.linear(seen, said, self.log_prior + _QUICKER * self.bias)
        return logits.float().log_softmax(1) - self.log_prior


def views_along(seen: Arrays, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns states and views: each decision's place, then the view that it walks into or names an object in."""
    shown = np.hstack([seen[name] for name in ("candidate_view", "object_view") if name in seen])
    facing = np.flatnonzero((actions != STOP) & (actions < shown.shape[1]))
    states = np.concatenate([np.arange(len(actions)), facing])
    views = np.concatenate([np.full_like(actions, WHOLE_PLACE), shown[facing, actions[facing]]])
    order = np.argsort(states, kind="stable")
    return states[order], views[order]


def route_evidence(
    evidence: Tensor, walks: Sequence[Trajectory], states: np.ndarray, views: np.ndarray, pace: float, spread: float
) -> Tensor:
    """Σ over every word of log Σ over its route's images of p(image | the word's position) · exp(evidence).

    So no label says which image a word is about, as in IBM's second model of translation. After a share s of its steps,
    a route is taken to be s ** pace through its text, give or take `spread`.
    """
    device = evidence.device
    steps = np.array([len(each.actions) for each in walks])
    lengths = np.array([len(each.instruction) for each in walks])
    owners = np.arange(len(walks)).repeat(steps)[states]
    steps_done = spans(0, steps)[states] + (views != WHOLE_PLACE)
    shares = (steps_done / np.maximum(steps - 1, 1)[owners]).clip(max=1)
    ids = np.array([np.pad(each.instruction, (0, lengths.max() - len(each.instruction))) for each in walks], np.int64)
    leads = lead(shares[:, None], np.arange(lengths.max()) / lengths[owners, None], spread, pace)
    by_walk = Packing(np.bincount(owners), device)
    nearness = by_walk.pad(on_device(log_fit(leads.astype(np.float32)), device))
    chances = nearness.masked_fill(~by_walk.present[..., None], -torch.inf).log_softmax(dim=1)
    by_word = (chances + by_walk.pad(evidence.gather(1, on_device(ids[owners], device)))).logsumexp(dim=1)
    return (by_word * on_device(ids != 0, device)).sum()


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
    """Adds words to the views that show them. Navigation trains only these cues, which begin at zero."""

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
