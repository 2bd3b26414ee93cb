"""What the splits of every task share: ids and texts, mapped from the cache, and the pieces of a summary."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gela_core.cache import cached, map_arrays, save_arrays
from gela_envs.contracts.world import Shared, no_such_episode, require_goals
from gela_envs.language.vocabulary import TURN_BREAK, Vocabulary
from gela_envs.splits.ragged import Ragged, RaggedBuilder, Strings

_TOKENS_VERSION = 2  # raise it whenever a text gets other ids


class Split(Shared):
    def __init__(self, path: Path, compiled: Path) -> None:
        self.path, self._compiled = path, compiled  # the user's file, and the folder made from it
        self._arrays = map_arrays(compiled)
        self.ids = Strings(Ragged.named("ids", self._arrays))
        self.texts = Strings(Ragged.named("texts", self._arrays))
        self.lines = Strings(Ragged.named("texts", self._arrays), TURN_BREAK)  # with a dialog's turns as lines
        self.labelled = bool(self._arrays["labelled"][0])

    @property
    def key(self) -> str:
        """A key for caches, which changes with the episodes."""
        return self._compiled.name

    def find(self, episode_id: str) -> int:
        if episode_id not in self._numbers:
            raise no_such_episode(self.path, episode_id, self.ids)
        return self._numbers[episode_id]

    def require_goals(self) -> None:
        require_goals(self.labelled, self.path)

    def encode(self, vocabulary: Vocabulary) -> Ragged:
        """Returns every episode's text as ids, uncut."""

        def build(folder: Path) -> None:
            rows = RaggedBuilder()
            for ids in vocabulary.encode(self.texts):
                rows.append(ids)
            save_arrays(folder, rows.arrays("tokens"))

        folder = cached("tokens", (_TOKENS_VERSION, self.key, vocabulary.content), build)
        return Ragged.named("tokens", map_arrays(folder))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {episode_id: number for number, episode_id in enumerate(self.ids)}


def text_counts(texts: Sequence[str]) -> dict[str, Any]:
    return {"words": spread([len(text.split()) for text in texts])} if texts else {}


def spread(values: Any) -> dict[str, float]:
    return {"min": float(np.min(values)), "mean": float(np.mean(values)), "max": float(np.max(values))}


def shares(counts: Mapping[str, int]) -> dict[str, float]:
    return {name: count / sum(counts.values()) for name, count in counts.items() if any(counts.values())}
