"""The arguments of the aerial environment."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, get_args

from gela_core.errors import InputError, require_choice
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.aerial.teachers import TeacherName
from gela_envs.text import Truncation, Vocabulary
from gela_sim_bridge.simulator import SIMULATORS, SimulatorOptions

if TYPE_CHECKING:
    from gela_envs.aerial.world import AerialWorld

BUILT_IN_MARK = "BUILT_IN_CITIES"  # an empty file in a data folder
Success = Literal["stop", "any_ending"]


@dataclass(frozen=True)
class AerialOptions(SimulatorOptions):
    """Besides these: frame sizes, deadlines and GPUs, which are the fields of `SimulatorOptions`."""

    task: ClassVar[str] = "aerial"

    data: str | Path | None = None  # the folder that holds {split}.json; None is the built-in cities
    split: str = "train"
    simulator: str = "embedded"  # or "airsim://HOST:PORT", "unreal://SCENES_FOLDER", or "none" for poses only
    scenes: tuple[int, ...] | None = None  # fly only these; None is all, or the one that `gela sim` shows
    tokenizer: str | Path | Vocabulary | None = None  # None: train_vocab.txt, or else the words of train.json
    max_tokens: int | None = None  # None: 300
    truncation: Truncation = "keep_ends"  # of a BERT vocabulary's ids; AerialVLN's own have no ends to keep
    max_steps: int | None = None  # None: 500
    collisions: bool = True  # end the episode by the benchmark's depth rule
    success: Success = "stop"  # "any_ending" also counts a collision or the step limit within 20 m
    teacher: TeacherName = "lag"
    plan_round_obstacles: bool = False  # give the teacher the scene's occupancy grid
    start_push_m: float = 0.0  # start up to this far from the route's start, never lower, and at any yaw
    blank_pixels: bool = False  # show zeros for colour and depth, to see how much sight matters
    max_restarts: int = 3  # of the simulator, within one episode

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("scenes", "gpus", "depth_vis_scenes"):  # so that lists are welcome, and options hashable
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tuple(map(int, getattr(self, name))))
        for name, literal in {"teacher": TeacherName, "success": Success, "truncation": Truncation}.items():
            require_choice(name, getattr(self, name), get_args(literal))
        for name, least in (("max_tokens", 2), ("max_steps", 1), ("start_push_m", 0), ("max_restarts", 0)):
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        if self.simulator == "embedded" and not self.built_in:
            choices = SIMULATORS.removeprefix("'embedded', ")
            raise InputError(f"Real episodes cannot be flown in the built-in city. Give a simulator: {choices}.")
        if self.plan_round_obstacles and self.simulator == "none":
            raise InputError("Planning round obstacles needs a simulator to get the grid from.")

    @property
    def built_in(self) -> bool:
        """Whether the episodes are in the built-in cities: our own, or those that a user made there."""
        return self.data is None or (Path(self.data).expanduser() / BUILT_IN_MARK).exists()

    @property
    def token_limit(self) -> int:
        return self.max_tokens or 300

    @property
    def step_limit(self) -> int:
        return self.max_steps or STEP_LIMIT

    def open(self, agents: int = 1, rank: int = 0) -> "AerialWorld":
        """`rank` numbers the environments of a run, which take the GPUs in turn."""
        from gela_envs.aerial.world import AerialWorld

        return AerialWorld(self, agents, rank)
