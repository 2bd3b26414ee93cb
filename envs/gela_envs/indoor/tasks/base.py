"""What the tasks on Matterport3D's graphs share: finding a split's files, and reading anyone's result file."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from gymnasium import spaces

from gela_core.errors import InputError, require_choice
from gela_core.files import write_json
from gela_core.reading import files_by_stem, read_records
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Ending, World
from gela_envs.indoor.data.annotations import Source, other_benchmark
from gela_envs.indoor.data.dataset import Dataset
from gela_envs.indoor.data.views import VIEW_HEADINGS, direction, wrap
from gela_envs.indoor.houses import VOCABULARY_FILE, built_in_root
from gela_envs.indoor.world.baselines import RandomWalk
from gela_envs.indoor.world.metrics import PATH_SCORES, SUCCESS_RADIUS_M, length
from gela_envs.indoor.world.options import IndoorOptions
from gela_envs.indoor.world.rules import Rules, as_named
from gela_envs.indoor.world.world import IndoorWorld, indoor_space
from gela_envs.language.hub import BERT
from gela_envs.language.vocabulary import Vocabulary
from gela_envs.scoring.outcomes import ROUTE_CAUSES, route_cause
from gela_envs.scoring.results import Attempt, naming, require_whole_split
from gela_envs.splits.split import shares, spread, text_counts
from gela_envs.task import Baseline, Sizes, Task

WHAT = "a result file in the leaderboard's format"
_WAYS = ("ahead", "right", "back", "left")  # quarters of the circle


class Result(msgspec.Struct):
    # Each entry is [viewpoint, heading, elevation], or a run of viewpoints (DUET, NavGPT), or one viewpoint.
    trajectory: list[list[str | float | None] | str]
    instr_id: str | int | None = None
    inst_idx: str | int | None = None
    # REVERIE's object: under the leaderboard's name, or DUET's.
    object_id: str | int | float | None = msgspec.field(default=None, name="predObjId")
    pred_objid: str | int | float | None = None
    midstop: Any = msgspec.UNSET  # R2R-Back's results have R2R's ids, and only this key tells them apart

    @property
    def viewpoints(self) -> list[str]:
        entries = ([entry] if isinstance(entry, str) else entry for entry in self.trajectory)
        return [item for entry in entries for item in entry if isinstance(item, str)]


def number_if_one(name: str) -> int | str:
    """Returns an id as a number if it spells one, as leaderboards want. A user's ids may be any text."""
    return int(name) if name.isdecimal() and str(int(name)) == name else name


def checked_walks(
    path: Path, results: Iterable[tuple[int, Result]], dataset: Dataset, partial: bool, built_in: bool
) -> Iterator[tuple[int, np.ndarray, Result]]:
    """Yields each result with its episode and its nodes. Unless `partial`, they must cover the whole split."""
    seen: set[str] = set()
    for number, result in results:
        given = result.instr_id if result.inst_idx is None else result.inst_idx
        if given is None:
            raise InputError(f"{path}, record {number}: no `instr_id` or `inst_idx`. Add the episode's id.")
        if result.midstop is not msgspec.UNSET:
            raise other_benchmark(f"{path}, record {number}", "midstop", "this task")
        if built_in and not seen and result.viewpoints and result.viewpoints[0] not in dataset.viewpoints:
            raise InputError(
                f"{path} does not walk in the built-in houses of this split. Give --data, the folder of the real "
                "files, or check --split."
            )
        with naming(path, number, str(given), seen):
            episode = dataset.find(str(given))
            nodes = _nodes(dataset, episode, result.viewpoints)
        seen.add(str(given))
        yield episode, nodes, result
    require_whole_split(path, seen, dataset.ids, partial)


def _nodes(dataset: Dataset, episode: int, viewpoints: list[str]) -> np.ndarray:
    building = dataset.building_of(episode)
    start = building.viewpoints[dataset.episodes.references.row(episode)[0]]
    if viewpoints[:1] != [start]:
        raise InputError(f"it does not begin at the episode's start. Make {start} its first viewpoint.")
    return np.array(building.walk(viewpoints), np.int32)


class SplitFiles(NamedTuple):
    official: Path | None = None
    encoded: Path | None = None  # HAMT's, with token ids

    def preferring(self, encoded: bool) -> Path:
        path = self.encoded if self.encoded and (encoded or not self.official) else self.official
        assert path is not None
        return path


def files_by_split(*folders: Path, prefix: str = "") -> dict[str, SplitFiles]:
    """Finds the files named {prefix}{split}.json and {prefix}{split}_enc.json. `prefix` is a pattern."""
    splits: dict[str, SplitFiles] = {}
    for path, stem in sorted((path, stem) for folder in folders for stem, path in files_by_stem(folder).items()):
        if found := re.fullmatch(f"{prefix}(?P<split>.+?)(?P<encoded>_enc)?", stem):
            name, kind = found["split"], "encoded" if found["encoded"] else "official"
            splits[name] = splits.get(name, SplitFiles())._replace(**{kind: path})
    return splits


def chosen_split(folder: Path, splits: Mapping[str, object], split: str, aliases: Mapping[str, str] = {}) -> str:
    """Returns the name under which a folder has a split."""
    if not splits:
        raise InputError(
            f"{folder} holds no annotation files. The data root must be the folder that holds "
            f"{folder.parent.name}/annotations and R2R/connectivity; see docs/data.md."
        )
    name = aliases[split] if split not in splits and aliases.get(split) in splits else split
    require_choice(f"split in {folder}:", name, sorted(splits))
    return name


class IndoorTask(Task):
    """A task on the graphs. A subclass writes `source` and `splits`, and has R2R's rules and results by default."""

    Options: ClassVar[type[IndoorOptions]] = IndoorOptions
    success_radius_m = SUCCESS_RADIUS_M
    embodiment = "walker"
    built_in_scenes = "houses"
    tokenizer: str = BERT
    causes: ClassVar = ROUTE_CAUSES

    def source(self, options: Any, encoded: bool) -> Source:
        """Returns where a split is read from. If it has a file with token ids too, `encoded` asks for that one."""
        raise NotImplementedError

    def rules(self, options: Any, dataset: Dataset) -> Rules:
        return Rules(as_named(*PATH_SCORES))

    def built_in_annotations(self) -> Path:
        """Returns the root of its files for the built-in houses, which holds their vocabulary too."""
        return built_in_root()

    def root(self, data: str | Path | None) -> Path:
        return self.built_in_annotations() if data is None else Path(data).expanduser()

    def dataset(self, options: IndoorOptions, encoded: bool = False) -> Dataset:
        graphs = built_in_root() if options.data is None else self.root(options.data)
        dataset = Dataset(self.source(options, encoded), graphs)
        dataset.reopening = self.dataset, (options, encoded)
        return dataset

    def read_split(self, data: str | Path | None, split: str, **settings: Any) -> Dataset:
        return self.dataset(self.options(data=data, split=split, **settings))

    def open(self, options: IndoorOptions, agents: int, rank: int) -> World:
        dataset, vocabulary = self.dataset(options, encoded=options.tokenizer is None), options.named_vocabulary()
        if vocabulary is None and (options.data is None or not dataset.encoded):
            vocabulary = Vocabulary.load(self.tokenizer if options.data else self.root(None) / VOCABULARY_FILE)
        return IndoorWorld(options, agents, dataset, self.rules(options, dataset), vocabulary)

    def observation_space(self, sizes: Sizes) -> spaces.Dict:
        moves = sizes.actions - sizes.objects
        return indoor_space(sizes.vocabulary, sizes.tokens, moves, sizes.feature_width, sizes.feature_rows)

    def baselines(self) -> dict[str, Baseline]:
        return super().baselines() | {"random": lambda _: RandomWalk()}

    def result_record(self, walk: Trajectory) -> dict[str, Any]:
        return {"instr_id": walk.episode_id, "trajectory": walk.route}

    def write_results(self, path: Path, options: Any, trajectories: Iterable[Trajectory]) -> None:
        write_json(path, list(map(self.result_record, trajectories)))

    def result_records(self, path: Path, dataset: Dataset) -> Iterator[tuple[int, Result]]:
        return read_records(path, Result, WHAT)

    def read_results(self, path: Path, options: Any, partial: bool = False) -> list[Attempt]:
        """Scores a result file. It gives no step limit, nor how many moves a step was, so endings are unknown."""
        dataset, attempts = self.dataset(options), []
        rules, records = self.rules(options, dataset), self.result_records(path, dataset)
        for episode, nodes, result in checked_walks(path, records, dataset, partial, options.data is None):
            route = [[dataset.building_of(episode).viewpoints[node]] for node in nodes.tolist()]
            walked = Attempt(dataset.ids[episode], route, Ending.UNKNOWN, {})
            if dataset.labelled:
                walked = self.judged(walked._replace(metrics=rules.score(dataset, episode, nodes)), result, dataset)
            else:
                walked.metrics["tl"] = length(dataset.building_of(episode).distances, nodes)
            attempts.append(walked)
        return attempts

    def judged(self, walked: Attempt, result: Result, dataset: Dataset) -> Attempt:
        """Returns an attempt with what its record holds besides the route, such as an object that it names."""
        return walked

    def cause(self, world: IndoorWorld, attempt: Attempt) -> str:
        dataset, episode = world.dataset, world.dataset.find(attempt.episode_id)
        building, passed = dataset.building_of(episode), attempt.metrics.get("osr", attempt.metrics.get("osr_ref"))
        route = building.positions[[building.node(row[0]) for row in attempt.route]]
        reference = building.positions[dataset.episodes.references.row(episode)]
        return route_cause(attempt, bool(passed), route, reference, SUCCESS_RADIUS_M)

    def paths(self, world: IndoorWorld, episode_ids: Iterable[str]) -> list[Hashable]:
        episodes, numbers = world.dataset.episodes, map(world.dataset.find, episode_ids)
        return [(episodes.buildings.item(each), episodes.references.row(each).tobytes()) for each in numbers]

    def texts(self, options: IndoorOptions) -> Sequence[str]:
        return self.dataset(options).texts

    def narrated(self, instruction: str) -> str:
        """Returns an instruction as text observations give it."""
        return instruction

    def path_of(self, episode_id: str) -> str:
        """Returns the part of an episode's id that the instructions of one path share."""
        return episode_id.rpartition("_")[0] or episode_id

    def summarise(self, options: IndoorOptions, labels: Path | None = None) -> dict[str, Any]:
        dataset = self.dataset(options)
        paths = {self.path_of(name): episode for episode, name in enumerate(dataset.ids)}
        counts = {"scenes": len(dataset.scans), "paths": len(paths), "instructions": len(dataset.ids)}
        return counts | text_counts(dataset.texts) | (_walk_counts(dataset, paths.values()) if dataset.labelled else {})


def _walk_counts(dataset: Dataset, episodes: Iterable[int]) -> dict[str, Any]:
    """Returns the paths' lengths, steps and moves. A move is ahead, right, back or left of the way that it came."""
    lengths, steps, moves = [], [], Counter(dict.fromkeys(_WAYS, 0))
    for episode in episodes:
        building, nodes = dataset.building_of(episode), dataset.episodes.references.row(episode)
        headings = direction(np.diff(building.positions[nodes], axis=0))[0]
        turns = wrap(np.diff(headings, prepend=VIEW_HEADINGS[dataset.episodes.start_views[episode]]))
        moves.update(_WAYS[quarter] for quarter in np.rint(turns / (np.pi / 2)).astype(int).tolist())
        lengths.append(length(building.distances, nodes))
        steps.append(len(nodes))
    return {"length_m": spread(lengths), "steps": spread(steps), "actions": shares({**moves, "stop": len(steps)})}
