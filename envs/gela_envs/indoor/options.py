"""The arguments of the indoor environments."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from gela_core.errors import InputError, require_choice
from gela_envs.indoor.annotations import Supervision, Task
from gela_envs.text import Truncation, Vocabulary

if TYPE_CHECKING:
    from gela_envs.indoor.world import IndoorWorld

Teacher = Literal["reference", "goal"]
Observation = Literal["features", "indices"]


@dataclass(frozen=True)
class IndoorOptions:
    task: Task
    data: str | Path | None = None  # holds R2R/ and CVDN/; None is the built-in houses
    split: str = "train"
    features: str | Path | None = None  # an HDF5 or TSV file, or "none"; None is the built-in houses' own
    mix_features: str | Path | None = None  # a second file, or "st" or "smo"; each step draws one of the two
    observation: Observation = "features"  # "indices" gives a row of the feature table instead of its values
    tokenizer: str | Path | Vocabulary | None = None  # None: an `_enc` file's ids, or else BERT's vocabulary
    max_tokens: int | None = None  # None: the first 60 in R2R, the last 100 in CVDN
    truncation: Truncation = "keep_ends"
    max_steps: int | None = None  # decisions, STOP included; None: 15 in R2R, 30 in CVDN
    max_candidates: int = 13  # no Matterport3D viewpoint has more neighbours
    teacher: Teacher = "reference"
    supervision: Supervision | None = None  # CVDN's reference path; None: "trusted", or "mixed" with HAMT's files
    shuffle_instructions: bool = False  # give each episode another's words, to see how much they matter

    def __post_init__(self) -> None:
        choices = {"task": Task, "observation": Observation, "truncation": Truncation, "teacher": Teacher}
        for name, literal in choices.items():
            require_choice(name, getattr(self, name), get_args(literal))
        for name, least in (("max_tokens", 2), ("max_steps", 1), ("max_candidates", 1)):
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        if self.data is not None and self.features is None:
            raise InputError(
                "Real data needs features: an HDF5 or TSV file (`gela features captions` makes one), "
                "or 'none' for geometry only."
            )
        if self.features == "none" and self.mix_features is not None:
            raise InputError("There is nothing to mix a second feature file with. Give a base file too.")

    @property
    def token_limit(self) -> int:
        return self.max_tokens or (60 if self.task == "r2r" else 100)

    @property
    def step_limit(self) -> int:
        return self.max_steps or (15 if self.task == "r2r" else 30)

    def open(self, agents: int = 1, rank: int = 0) -> "IndoorWorld":
        """`rank` matters only to worlds with a simulator."""
        from gela_envs.indoor.world import IndoorWorld

        return IndoorWorld(self, agents)
