"""The state of every client's live episodes, and stepping many of them in one call."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import TTLCache

from gela_agent.serving.offer import Offer
from gela_core import InputError, PolicyFault
from gela_envs.contracts.world import Arrays
from gela_sim_bridge.policy.protocol import ServerLimits

_log = logging.getLogger(__name__)


@dataclass
class ServedEpisode:
    offer: Offer  # the weights that it began with, since its memory means nothing to others
    answered: int = 0  # steps
    logits: np.ndarray | None = None  # the latest answer, for a request that comes again
    memory: Any = None


Work = tuple[list[ServedEpisode], Arrays]  # episodes of one request that need a step, and their observations


class ServedEpisodes:
    def __init__(self, limits: ServerLimits) -> None:
        self._live: TTLCache[bytes, ServedEpisode] = TTLCache(limits.episodes, limits.expiry_s)

    def __len__(self) -> int:
        return len(self._live)

    def find(self, ids: Sequence[bytes], steps: Sequence[int], offer: Offer) -> list[ServedEpisode]:
        """Returns a request's episodes, of which new ones begin with `offer`. A refused request changes nothing."""
        if len(set(ids)) != len(ids) or len(steps) != len(ids):
            raise InputError("Name each episode once, and give each its step.")
        known = [self._live.get(name) for name in ids]
        for episode, step in zip(known, steps, strict=True):
            if episode is None and step:
                raise PolicyFault("It no longer has this episode: it restarted, or the episode expired. Begin again.")
            if episode and step not in (episode.answered, episode.answered - 1):
                raise InputError(f"Step {step} is out of order: the episode's next is {episode.answered}.")
            if step >= offer.max_steps:
                raise InputError(f"An episode can have at most {offer.max_steps} steps.")
        if len(self._live) + sum(episode is None for episode in known) > self._live.maxsize:
            raise PolicyFault(f"It has room for {self._live.maxsize} live episodes. Wait, or raise --max-episodes.")
        episodes = [episode or ServedEpisode(offer) for episode in known]
        self._live.update(zip(ids, episodes, strict=True))  # which starts their time again
        return episodes

    def end(self, ids: Iterable[bytes]) -> None:
        for name in ids:
            self._live.pop(name, None)

    def expire(self) -> None:
        self._live.expire()


def step_together(work: Sequence[Work]) -> None:
    """Steps the requests in one batch. If the policy fails, only the request that made it fail goes unanswered."""
    try:
        answers = list(_answers(work))
    except Exception as error:  # a user's policy can raise anything, and other clients must not suffer for it
        if len(work) == 1:
            _log.warning("The policy failed on a request: %.200r", error)
        else:
            for alone in work:
                step_together([alone])
        return
    for episode, logits, memory in answers:
        episode.logits, episode.memory = logits, memory
        episode.answered += 1


def _answers(work: Sequence[Work]) -> Iterator[tuple[ServedEpisode, np.ndarray, Any]]:
    """Yields each episode's logits and memory, from one call of the policy for each set of weights in use."""
    episodes = [episode for some, _ in work for episode in some]
    batch = {name: np.concatenate([observation[name] for _, observation in work]) for name in work[0][1]}
    for offer in dict.fromkeys(episode.offer for episode in episodes):
        rows = [row for row, episode in enumerate(episodes) if episode.offer is offer]
        seen = batch if len(rows) == len(episodes) else {name: values[rows] for name, values in batch.items()}
        logits, memories = offer.policy.act(seen, [episodes[row].memory for row in rows])
        yield from zip((episodes[row] for row in rows), logits, memories, strict=True)
