"""A split's episodes and buildings: checked and compiled once, then memory-mapped by every process."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gela_core.cache import cached, save_arrays, stamps
from gela_core.errors import InputError, require_choice
from gela_envs.indoor.annotations import Annotation, Source, Supervision, Task
from gela_envs.indoor.graph import Building, Graph
from gela_envs.indoor.houses import built_in_root
from gela_envs.indoor.views import snap
from gela_envs.ragged import Ragged, RaggedBuilder
from gela_envs.split import Split
from gela_envs.text import Vocabulary

_LAYOUT_VERSION = 1
_CONNECTIVITY = "_connectivity.json"


class Episodes(NamedTuple):
    """What compiled code needs of each episode. Nodes are numbered within their building."""

    buildings: np.ndarray
    start_views: np.ndarray
    references: Ragged  # nodes, from the start
    goals: Ragged  # nodes


class Dataset(Split):
    """One split. `data` is the root of the real files, or None for the built-in houses."""

    def __init__(
        self,
        task: Task,
        data: str | Path | None,
        split: str,
        supervision: Supervision | None = None,
        prefer_encoded: bool = False,
    ) -> None:
        require_choice("task", task, ("r2r", "cvdn"))
        self.task = task
        self.root = built_in_root() if data is None else Path(data).expanduser()
        self.source = Source.find(self.root, task, split, supervision, prefer_encoded)
        connectivity = self.root / "R2R" / "connectivity"
        inputs = [self.source.path, self.source.dialogs, *sorted(connectivity.glob(f"*{_CONNECTIVITY}"))]
        key = (_LAYOUT_VERSION, task, self.source.supervision, stamps(filter(None, inputs)))
        compiled = cached("episodes", key, lambda folder: _compile(self.source, connectivity, folder))
        super().__init__(self.source.path, compiled)
        arrays = self._arrays
        self.graph = Graph(*(arrays[f"graph_{name}"] for name in Graph._fields))
        self.episodes = Episodes(
            arrays["buildings"],
            arrays["start_views"],
            Ragged.named("references", arrays),
            Ragged.named("goals", arrays),
        )
        self.scans: list[str] = arrays["scans"].tolist()
        self.viewpoints: list[str] = arrays["viewpoints"].tolist()  # one for each row of the graph
        self._stored_tokens = Ragged.named("tokens", arrays)
        self.encoded = bool(np.diff(self._stored_tokens.starts).all())  # the file has every episode's ids

    def tokens(self, vocabulary: Vocabulary | None) -> Ragged:
        """Every episode's text as ids, uncut. With no vocabulary, the ids that the file holds."""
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

    @cached_property
    def buildings(self) -> list[Building]:
        return [self.graph.building(index, scan, self.viewpoints) for index, scan in enumerate(self.scans)]


def _compile(source: Source, connectivity: Path, folder: Path) -> None:
    files = {path.name.removesuffix(_CONNECTIVITY): path for path in connectivity.glob(f"*{_CONNECTIVITY}")}
    buildings: dict[str, Building] = {}
    records: dict[str, int] = {}  # by episode id
    scans, headings = [], []
    numbers = {name: RaggedBuilder() for name in ("references", "goals", "tokens")}
    strings = {name: RaggedBuilder("B") for name in ("ids", "texts")}
    for episode in source.read():
        if episode.scan in files and episode.scan not in buildings:
            buildings[episode.scan] = Building.read(episode.scan, files[episode.scan])
        try:
            if episode.scan not in buildings:
                raise InputError(f"unknown scan. Put {episode.scan}{_CONNECTIVITY} in {connectivity}.")
            if episode.id in records:
                raise InputError(f"record {records[episode.id]} has the same id. Give each its own.")
            reference, goals = _nodes(episode, buildings[episode.scan])
        except InputError as error:
            where = f"{source.path}, {'record' if source.has_text else 'line'} {episode.record}"
            raise InputError(f"{where} (episode {episode.id}): {error}") from None
        records[episode.id] = episode.record
        scans.append(episode.scan)
        headings.append(episode.heading_rad)
        numbers["references"].append(reference)
        numbers["goals"].append(goals)
        numbers["tokens"].append(episode.token_ids or ())
        strings["ids"].append(episode.id.encode())
        strings["texts"].append(episode.text.encode())
    if not records:
        raise InputError(f"{source.path} has no episodes. Choose another split.")
    arrays = {key: array for name, rows in (numbers | strings).items() for key, array in rows.arrays(name).items()}
    arrays["scans"], arrays["buildings"] = np.unique(scans, return_inverse=True)
    ordered = [buildings[scan] for scan in arrays["scans"]]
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
    if source.task == "r2r":  # in the test split, a path is just its start
        return bool(np.diff(arrays["references_starts"]).max() > 1)
    has_goal = np.diff(arrays["goals_starts"]) > 0
    if has_goal.any() and not has_goal.all():
        raise InputError(
            f"{source.path}, record {records[int(has_goal.argmin())]}: no `end_panos`, though other records have "
            "them. Keep labelled and unlabelled episodes in separate splits."
        )
    return bool(has_goal.all())
