"""Labels that tie an instruction's phrases to a flight's steps: an episode file's own, or a detector's."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.cache import cached, map_arrays, save_arrays
from gela_core.identity.digests import file_digest
from gela_core.reading import file_of, read_json, read_lines, require_version
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.splits.ragged import Ragged, RaggedBuilder

FORMAT_VERSION = 1  # of a line of {split}_gel.jsonl

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Across = Annotated[float, msgspec.Meta(ge=0, le=2)]
_Down = Annotated[float, msgspec.Meta(ge=0, le=1)]
Point = tuple[float, float, float]


class Seen(msgspec.Struct, array_like=True):
    step: _Count
    box: tuple[_Across, _Down, _Across, _Down]  # as a `gela_envs.contracts.landmarks.Box`


class FlightPhrase(msgspec.Struct, omit_defaults=True):
    span: tuple[_Count, _Count]  # characters from and to
    steps: tuple[_Count, _Count]  # the first and last that head for it
    box: tuple[Point, Point] | None = None  # opposite corners in the world, where that is known
    seen: list[Seen] = []  # or else its boxes in frames
    text: str = ""  # if given, it must be what the span holds
    guessed: bool = False  # a rule has found it in people's words, so it may be wrong, or out of order


class Labelled(msgspec.Struct):
    episode_id: str | int
    phrases: list[FlightPhrase] = []
    version: int = FORMAT_VERSION


class _PhraseFile(msgspec.Struct):
    episodes: list[Labelled]


def labels_file(dataset: AerialDataset, folder: str | Path | None) -> Path:
    """Returns {split}_gel.jsonl in the folder, or else beside the episodes. If it is not there, the episode file."""
    path = file_of(Path(folder or dataset.folder).expanduser(), dataset.name, "_gel.jsonl")
    return path if path.exists() or folder else dataset.path


class PhraseRows:
    """Each episode's phrases, memory-mapped from a folder."""

    def __init__(self, folder: Path) -> None:
        arrays = map_arrays(folder)
        self._rows, self.counts = Ragged.named("phrases", arrays), arrays["counts"]
        self.has_guesses = bool(arrays["guessed"].any())

    def of(self, episode: int) -> list[FlightPhrase]:
        return msgspec.msgpack.decode(self._rows.row(episode).tobytes(), type=list[FlightPhrase])

    @staticmethod
    def save(folder: Path, episodes: Iterable[list[FlightPhrase]]) -> None:
        rows, counts, guessed = RaggedBuilder("B"), [], []
        for phrases in episodes:
            rows.append(msgspec.msgpack.encode(phrases))
            counts.append(len(phrases))
            guessed.append(any(each.guessed for each in phrases))
        save_arrays(folder, rows.arrays("phrases") | {"counts": np.array(counts), "guessed": np.array(guessed)})


class Phrases(PhraseRows):
    """The labels of a split's episodes. They are checked once, and memory-mapped by every process."""

    def __init__(self, dataset: AerialDataset, folder: str | Path | None) -> None:
        self.path, self._dataset = labels_file(dataset, folder), dataset
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist. Make it with `gela data ground --task aerial`.")
        super().__init__(cached("phrases", (2, dataset.key, file_digest(self.path)), self._compile))
        self.any = bool(self.counts.any())
        self.whole = self.any and self.path == dataset.path  # a detector's leave most legs out

    def _compile(self, folder: Path) -> None:
        dataset = self._dataset
        phrases = {str(record.episode_id): record.phrases for record in self._read()}
        for name, text in zip(dataset.ids, dataset.texts, strict=True):
            for phrase in phrases.get(name, []):
                said = text[slice(*phrase.span)]
                if not said or phrase.text not in ("", said):
                    raise InputError(
                        f"{self.path}, episode {name}: characters {list(phrase.span)} of its instruction are not "
                        f"{phrase.text or 'there'!r}. Make the labels again from these episodes."
                    )
        self.save(folder, (phrases.get(name, []) for name in dataset.ids))

    def _read(self) -> list[Labelled]:
        if self.path == self._dataset.path:
            return read_json(self.path, _PhraseFile, "an episode file with phrases").episodes
        records = [record for _, record in read_lines(self.path, Labelled, "a file of flights' labels")]
        require_version(self.path, "label file", max((each.version for each in records), default=1), FORMAT_VERSION)
        return records
