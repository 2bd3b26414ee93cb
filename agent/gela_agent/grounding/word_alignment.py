"""Which words a view makes likely, learned from people's instructions and the routes that they describe."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.tokens import Packing, spans
from gela_agent.devices import on_device
from gela_agent.noise import drop
from gela_envs import Trajectory
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.language.pace import lead, log_fit

WHOLE_PLACE = -1  # in place of a view: the mean of a panorama's

_SHARPNESS = 8.0  # of a cosine between unit vectors, as a logit
_QUICKER = 10.0  # Adam moves a weight by about the learning rate a step, and those for each word have far to go
_DROPOUT = 0.4  # before the learned part, which would else know the training buildings by heart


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
