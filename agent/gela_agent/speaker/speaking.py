"""Teaching a speaker from the teacher's episodes, and having it describe others."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import rnn

from gela_agent import noise
from gela_agent.encoders.word_vectors import in_word_space, word_vectors
from gela_agent.interface import Interface
from gela_agent.losses import fit_loss
from gela_agent.policies.hamt.episodes import LeftRightMirror
from gela_agent.policies.hamt.observations import ViewFeatures
from gela_agent.speaker.network import Speaker, WalkSteps
from gela_core.progress import tracked
from gela_envs import Trajectory, World
from gela_envs.language.pace import lead, log_fit

_BATCH, _SORTED_BATCHES, _SPOKEN_BATCH = 64, 16, 512
_GUIDANCE, _PACE, _SPREAD = 0.2, 1.3, 0.2  # without it, the attention is slow to find the steps
_RATE, _WARMUP = 5e-3, 0.05


class Speaking:
    """A speaker for a world's words and features. `model` is the sentence encoder that made those, if one did."""

    def __init__(self, world: World, model: str | None, device: torch.device, seed: int) -> None:
        interface, self._vocabulary = Interface.of(world), world.vocabulary
        vectors = None
        if model and world.features and in_word_space(world.features, model, self._vocabulary):
            vectors = word_vectors(model, self._vocabulary.tokens)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._speaker = Speaker(interface.vocabulary_size, interface.feature_width, vectors)
        self._speaker.to(device)
        self._mirror = LeftRightMirror(interface, 0.5 * ({"left", "right"} <= self._vocabulary.ids.keys()))
        self._features, self._longest = ViewFeatures(world.features, device), interface.max_tokens
        self._seed, self._rng = seed, np.random.default_rng(seed)

    def learn(self, walks: Sequence[Trajectory], steps: int) -> None:
        optimiser = torch.optim.AdamW(self._speaker.train().parameters(), _RATE, fused=True)
        with noise.seeded(self._seed):
            for step, batch in enumerate(tracked(islice(self._batches(walks), steps), "speaker", steps)):
                optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / (_WARMUP * steps), 1, 2 * (1 - step / steps))
                optimiser.zero_grad()
                torch.add(*self._losses(batch)).backward()
                torch.nn.utils.clip_grad_norm_(self._speaker.parameters(), 1)
                optimiser.step()
        self._speaker.eval()

    @torch.no_grad()
    def describe(self, walks: Iterator[Trajectory], temperature: float) -> Iterator[tuple[str, str]]:
        """Yields each episode's id and text, which is empty if the speaker did not come to an end."""
        ids, tokens = self._vocabulary.ids, self._vocabulary.tokens
        ends = ids["[CLS]"], ids["[SEP]"]
        barred = [ids[name] for name in ("[PAD]", "[UNK]", "[CLS]", "[MASK]")]
        while batch := list(islice(walks, _SPOKEN_BATCH)):
            said = self._speaker.say(self._see(batch)[1], ends, barred, self._longest - 1, temperature, self._rng)
            for walk, words in zip(batch, said, strict=True):
                yield walk.episode_id, _as_written(" ".join(tokens[each] for each in words))

    def _batches(self, walks: Sequence[Trajectory]) -> Iterator[list[Trajectory]]:
        """Yields batches for ever. Texts of like length go together, which keeps the padding small."""
        while True:
            drawn = self._rng.permutation(len(walks))
            for some in np.array_split(drawn, -(-len(drawn) // (_BATCH * _SORTED_BATCHES))):
                ordered = sorted((walks[each] for each in some), key=lambda walk: len(walk.instruction))
                for first in self._rng.permutation(range(0, len(ordered), _BATCH)):
                    yield ordered[first : first + _BATCH]

    def _see(self, walks: Sequence[Trajectory]) -> tuple[list[np.ndarray], WalkSteps]:
        instructions, observed = self._mirror(walks, self._features, self._speaker.training)
        actions = np.concatenate([np.pad(each.actions, (0, each.states - each.decisions)) for each in walks])
        return instructions, self._speaker.see(observed, actions, np.array([each.states for each in walks]))

    def _losses(self, walks: Sequence[Trajectory]) -> tuple[Tensor, Tensor]:
        """Returns the cross-entropy, and −log of the attention on steps about as far along the walk as the word is."""
        instructions, route = self._see(walks)
        ids = rnn.pad_sequence([torch.tensor(each, dtype=torch.int64) for each in instructions], batch_first=True)
        ids = ids.to(self._features.device)
        logits, _, attention = self._speaker(route, ids[:, :-1])
        said = ids[:, 1:] != 0
        leads = lead(_shares(route.present)[:, None], _shares(said)[..., None], _SPREAD, _PACE)
        fits = log_fit(leads).exp()
        astray = fit_loss(attention, torch.where(said[..., None], fits, 1)) / said.sum()
        return functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=0), _GUIDANCE * astray


def _shares(present: Tensor) -> Tensor:
    """Returns how far through its row each entry is, from 0 to 1."""
    return (present.cumsum(dim=1) - 1) / (present.sum(dim=1, keepdim=True) - 1).clamp(min=1)


def _as_written(words: str) -> str:
    joined = re.sub(r" ([.,;:!?])| ?([-'/]) ?", r"\1\2", words)
    return re.sub(r"(^|[.!?] )(\w)", lambda found: found[0].upper(), joined)
