"""The options that every indoor task has."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from gela_core.errors import InputError, require_at_least
from gela_envs.contracts.world import World
from gela_envs.indoor.data.features import EDITED_FILES
from gela_envs.indoor.world.narration import narrated_walks
from gela_envs.options import TextOptions


@dataclass(frozen=True, kw_only=True)
class IndoorOptions(TextOptions):
    PATHS: ClassVar = {"data": (), "features": ("none",), "mix_features": tuple(EDITED_FILES), "captions": ("none",)}
    SCORING: ClassVar[tuple[str, ...]] = ("data", "split")
    TRAINING: ClassVar[tuple[str, ...]] = ("reward", "teacher", "mix_features")

    features: str | Path | None = None  # an HDF5 or TSV file, or "none" for geometry only; None is the houses' own
    mix_features: str | Path | None = None  # a second file, or "st" or "smo"; each step draws one of the two
    # "indices" gives a row of the feature table instead of its values; "text" describes the state in words
    observation: Literal["features", "indices", "text"] = "features"
    # Only for text observations: a folder of NavGPT's captions, or "none". None is the data's R2R/captions.
    captions: str | Path | None = None
    max_candidates: int = 13  # no Matterport3D viewpoint has more neighbours
    teacher: Literal["reference", "goal"] = "reference"  # walk the reference path in order, or the shortest way
    # "reference" never penalises following the reference path; "hamt" counts only progress towards the goal
    reward: Literal["reference", "hamt"] = "reference"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, max_candidates=self.max_candidates)
        if self.features == "none" and self.mix_features is not None:
            raise InputError("There is nothing to mix a second feature file with. Give a base file too.")

    def open(self, agents: int = 1, rank: int = 0) -> World:
        world = super().open(agents, rank)
        return narrated_walks(world) if self.observation == "text" else world
