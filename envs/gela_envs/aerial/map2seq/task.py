"""map2seq as a `Task`."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.map2seq.built_in import built_in_folder
from gela_envs.aerial.map2seq.files import Map2SeqFiles
from gela_envs.aerial.map2seq.metrics import STREET_METRICS, StreetJudge
from gela_envs.aerial.map2seq.scene import scene_folder
from gela_envs.aerial.map2seq.splits import episodes_folder, source_file
from gela_envs.aerial.task import AerialTask
from gela_envs.aerial.world.metrics import FlightJudge
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.splits.subsets import sample_apart
from gela_envs.task import Rows, Task


@dataclass(frozen=True, kw_only=True)
class Map2SeqOptions(AerialOptions):
    """The aerial task's options. `data` is the folder that holds map2seq/."""

    @property
    def built_in(self) -> bool:
        return False

    @property
    def map_folder(self) -> Path:
        return scene_folder(_files(self.data))

    def dataset(self) -> AerialDataset:
        name, sample = self._named_split()
        return AerialDataset(episodes_folder(_files(self.data), name), name + sample, self.scenes)

    def source_files(self) -> list[Path]:
        files = _files(self.data)
        return [source_file(files, self._named_split()[0]), *files.of_scene] if self.data else []

    def judge(self, dataset: AerialDataset) -> FlightJudge:
        return StreetJudge(dataset, self.map_folder)

    def _named_split(self) -> tuple[str, str]:
        """Returns the split's name and its sample. The commands' usual split, val_unseen, is dev here."""
        name, sample = sample_apart(self.split)
        return "dev" if name == "val_unseen" else name, sample


class Map2SeqTask(AerialTask):
    title = "map2seq"
    Options = Map2SeqOptions
    defaults: ClassVar = {"max_tokens": 128, "max_steps": 250, "teacher": "streets"}
    metrics = STREET_METRICS
    headline = "tc"
    success_metrics = ("tc",)
    built_in_scenes = "town"
    result_keys = ("tc",)
    # Of the unseen splits, from raphael-sch/map2seq_vln's README, and Table 2 of VELMA's paper.
    published: ClassVar = {
        "dev": {
            "ORAR, with the junction's shape": {"tc": 27.9},
            "ORAR, with Street View": {"tc": 27.6},
            "VELMA, GPT-4": {"tc": 23.1},
            "VELMA-RBL": {"tc": 45.3},
        },
        "test": {
            "ORAR, with the junction's shape": {"tc": 30.3},
            "ORAR, with Street View": {"tc": 29.6},
            "VELMA-RBL": {"tc": 47.5},
        },
    }

    def splits(self, data: Path | None) -> list[str]:
        """Returns the files' own splits, without those that are made from train."""
        return list(_files(data).splits)

    def published_scores(self, split: str, data: str | Path | None) -> Rows:
        """Returns the scores on the unseen splits, whichever files the data has."""
        return Task.published_scores(self, "dev" if split == "val_unseen" else split, data)


def _files(data: str | Path | None) -> Map2SeqFiles:
    return Map2SeqFiles(built_in_folder() if data is None else data)


MAP2SEQ = Map2SeqTask()
