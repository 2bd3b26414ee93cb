"""Which words a sight makes likely, learned from people's instructions and the routes that they describe."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.tokens import Packing, spans
from gela_agent.devices import on_device
from gela_agent.noise import drop
from gela_agent.policies.hamt.observations import Observations
from gela_envs import Trajectory
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.language.pace import lead, log_fit

_SHARPNESS = 8.0  # of a cosine between unit vectors, as a logit
_QUICKER = 10.0  # Adam moves a weight by about the learning rate a step, and those for each word have far to go
_DROPOUT = 0.4  # before the learned part, which would else know the training buildings by heart


class WordViewAlignment(nn.Module):
    """p(word | sight) ∝ p(word) · exp(how visual the word is × its vector · the sight's).

    A sight's vector is a low-rank function of its features: one for views, and another for whole places. Features that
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
        """Take p(word) from all the words of a corpus."""
        counts = np.bincount(ids, minlength=len(self.log_prior)) + 0.5
        self.log_prior.copy_(torch.from_numpy(np.log(counts / counts.sum())))

    def gates(self, vectors: Tensor) -> Tensor:
        """How visual each word of the vocabulary is, from 0 to 2."""
        return 2 * (_QUICKER * (self.visual + vectors @ self.visual_meaning)).sigmoid()

    def forward(self, observed: Observations, states: np.ndarray, views: np.ndarray, vectors: Tensor) -> Tensor:
        """(sights, vocabulary): log p(word | sight) − log p(word). A view of −1 is the state's whole place."""
        images, places = observed.images(states, views.clip(0)), np.flatnonzero(views < 0)
        images.index_copy_(0, on_device(places, images.device), observed.mean_images(states[places]))
        images, kinds = (
            functional.normalize(images),
            on_device(np.eye(2, dtype=np.float32)[1 * (views < 0)], images.device),
        )
        narrow = (drop(images, _DROPOUT, self.training) @ self.down).unflatten(1, (2, -1)) * kinds[..., None]
        seen = _SHARPNESS * narrow.flatten(1) @ self.up
        if self._features_are_words:
            seen = seen + (_SHARPNESS + _QUICKER * kinds @ self.sharper)[:, None] * images
        said = vectors * self.gates(vectors)[:, None]
        return (
            functional.linear(seen, said, self.log_prior + _QUICKER * self.bias).float().log_softmax(1) - self.log_prior
        )


def sights_along(seen: Arrays, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """States and views: each decision's place, and then the view that it walks into or names an object in."""
    shown = np.hstack([seen["candidate_view"], seen.get("object_view", seen["candidate_view"][:, :0])])
    looks = np.flatnonzero((actions != STOP) & (actions < shown.shape[1]))
    states, views = np.r_[: len(actions), looks], np.r_[0 * actions - 1, shown[looks, actions[looks]]]
    return states[order := np.argsort(states, kind="stable")], views[order]


def route_evidence(
    evidence: Tensor, walks: Sequence[Trajectory], states: np.ndarray, views: np.ndarray, pace: float, spread: float
) -> Tensor:
    """Σ over every word of log Σ over its route's sights of p(sight | the word's place) · exp(evidence).

    So no label says which sight a word is about, as in IBM's second model of translation. After a share s of its steps,
    a route is taken to be s ** pace through its text, give or take `spread`.
    """
    steps, lengths = (np.array([len(getattr(each, name)) for each in walks]) for name in ("actions", "instruction"))
    owners, device = np.arange(len(walks)).repeat(steps)[states], evidence.device
    shares = ((spans(0, steps)[states] + (views >= 0)) / np.maximum(steps - 1, 1)[owners]).clip(max=1)
    ids = np.array([np.pad(each.instruction, (0, lengths.max() - len(each.instruction))) for each in walks], np.int64)
    leads = lead(shares[:, None], np.arange(lengths.max()) / lengths[owners, None], spread, pace)
    sights = Packing(np.bincount(owners), device)
    nearness = sights.pad(on_device(log_fit(leads.astype(np.float32)), device))
    chances = nearness.masked_fill(~sights.present[..., None], -torch.inf).log_softmax(dim=1)
    by_word = (chances + sights.pad(evidence.gather(1, on_device(ids[owners], device)))).logsumexp(dim=1)
    return (by_word * on_device(ids != 0, device)).sum()
