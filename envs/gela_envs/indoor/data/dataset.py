"""A split's episodes and buildings: checked and compiled once, then memory-mapped by every process."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gela_core.cache import cached, save_arrays
from gela_core.errors import InputError
from gela_core.identity.digests import file_digest, named_digests
from gela_core.reading import files_by_stem, stem_of
from gela_envs.indoor.data.annotations import Annotation, Source
from gela_envs.indoor.data.graph import Building, Graph
from gela_envs.indoor.data.views import snap
from gela_envs.language.vocabulary import Vocabulary
from gela_envs.splits.ragged import Ragged, RaggedBuilder, Strings
from gela_envs.splits.split import Split

_LAYOUT_VERSION = 3
_CONNECTIVITY = "_connectivity.json"


class Episodes(NamedTuple):
    """What compiled code needs of each episode. Nodes are numbered within their building."""

    buildings: np.ndarray
    start_views: np.ndarray
    references: Ragged  # nodes, from the start
    goals: Ragged  # nodes


class Dataset(Split):
    """One split. `root` is the folder that holds R2R/connectivity."""

    def __init__(self, source: Source, root: Path) -> None:
        self.source, self.root, connectivity = source, root, root / "R2R" / "connectivity"
        self._graph_files = files_by_stem(connectivity, _CONNECTIVITY)
        others = named_digests([*source.other_files, *self._graph_files.values()])
        key = (_LAYOUT_VERSION, source.settings, source.has_text, file_digest(source.path), others)
        compiled = cached("episodes", key, lambda folder: _compile(source, connectivity, folder))
        super().__init__(self.source.path, compiled)
        arrays = self._arrays
        self.graph = Graph(*(arrays[f"graph_{name}"] for name in Graph._fields))
        references, goals = Ragged.named("references", arrays), Ragged.named("goals", arrays)
        self.episodes = Episodes(arrays["buildings"], arrays["start_views"], references, goals)
        self.scans: list[str] = arrays["scans"].tolist()
        self.viewpoints: list[str] = arrays["viewpoints"].tolist()  # one for each row of the graph
        self.targets = Strings(Ragged.named("targets", arrays))  # each episode's object, where a task has them
        self._stored_tokens = Ragged.named("tokens", arrays)
        self.encoded = bool(np.diff(self._stored_tokens.starts).all())  # the file has every episode's ids

    def tokens(self, vocabulary: Vocabulary | None) -> Ragged:
        """Returns every episode's text as ids, uncut. With no vocabulary, they are the ids that the file holds."""
        if vocabulary and self.source.has_text:
            return self.encode(vocabulary)
        ids = self._stored_tokens.values
        if vocabulary and (ids[0] != vocabulary.ids.get("[CLS]") or ids.max() >= len(vocabulary.tokens)):
            raise InputError(
                f"{self.path} has only ids, and they are another tokenizer's. Use that one, or R2R's files."
            )
        return self._stored_tokens

    def building_of(self, episode: int) -> Building:
        return self.buildings[self.episodes.buildings[episode]]

    @property
    def panorama_keys(self) -> list[str]:
        """Each row of the graph as feature files name it."""
        scans = np.repeat(self.scans, np.diff(self.graph.first_row)).tolist()
        return [f"{scan}_{viewpoint}" for scan, viewpoint in zip(scans, self.viewpoints, strict=True)]

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.source.other_files, *(self._graph_files[scan] for scan in self.scans)]

    @cached_property
    def buildings(self) -> list[Building]:
        return [self.graph.building(index, scan, self.viewpoints) for index, scan in enumerate(self.scans)]


def _compile(source: Source, connectivity: Path, folder: Path) -> None:
    files = files_by_stem(connectivity, _CONNECTIVITY)

    @cache
    def building(scan: str) -> Building:
        if scan not in files:
            raise InputError(f"unknown scan. Put {scan}{_CONNECTIVITY} in {connectivity}.")
        return Building.read(scan, files[scan])

    records: dict[str, int] = {}  # by episode id
    scans, headings = [], []
    numbers = {name: RaggedBuilder() for name in ("references", "goals", "tokens")}
    strings = {name: RaggedBuilder("B") for name in ("ids", "texts", "targets")}
    for episode in source.read(building):
        if episode.scan in files:
            building(episode.scan)  # a fault in that file is not this record's
        try:
            if episode.id in records:
                raise InputError(f"record {records[episode.id]} has the same id. Give each its own.")
            reference, goals = _nodes(episode, building(episode.scan))
        except InputError as error:
            where = f"{source.path}, {'record' if stem_of(source.path.name) else 'line'} {episode.record}"
            raise InputError(f"{where} (episode {episode.id}): {error}") from None
        records[episode.id] = episode.record
        scans.append(episode.scan)
        headings.append(episode.heading_rad)
        numbers["references"].append(reference)
        numbers["goals"].append(goals)
        numbers["tokens"].append(episode.token_ids or ())
        strings["ids"].append(episode.id.encode())
        strings["texts"].append(episode.text.encode())
        strings["targets"].append(episode.target.encode())
    if not records:
        raise InputError(f"{source.path} has no episodes. Choose another split.")
    arrays = {key: array for name, rows in (numbers | strings).items() for key, array in rows.arrays(name).items()}
    arrays["scans"], arrays["buildings"] = np.unique(scans, return_inverse=True)
    ordered = [building(scan) for scan in arrays["scans"].tolist()]  # to `cache`, a NumPy string is another key
    arrays["viewpoints"] = np.concatenate([building.viewpoints for building in ordered])
    arrays["start_views"] = snap(headings, 0.0)
    arrays["labelled"] = np.array([_is_labelled(source, arrays, list(records.values()))])
    save_arrays(folder, arrays | {f"graph_{name}": table for name, table in Graph.of(ordered)._asdict().items()})


def _nodes(episode: Annotation, building: Building) -> tuple[list[int], list[int]]:
    reference = building.walk(episode.path)
    goals = [building.node(viewpoint) for viewpoint in episode.goals]
    reachable = [goal for goal in goals if building.distances[reference[0], goal] < np.inf]
    if goals and not reachable:
        raise InputError("no goal can be reached from the start. Check the connectivity file.")
    return reference, reachable


def _is_labelled(source: Source, arrays: dict[str, np.ndarray], records: Sequence[int]) -> bool:
    if not source.lists_goals:  # in the test split, a path is just its start
        return bool(np.diff(arrays["references_starts"]).max() > 1)
    has_goal = np.diff(arrays["goals_starts"]) > 0
    if has_goal.any() and not has_goal.all():
        raise InputError(
            f"{source.path}, record {records[int(has_goal.argmin())]}: no goal, though other records have "
            "one. Keep labelled and unlabelled episodes in separate splits."
        )
    return bool(has_goal.all())
