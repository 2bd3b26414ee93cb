"""The options of the aerial task."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from gela_core.cache import cache_root
from gela_core.errors import InputError, require_at_least
from gela_core.files import absolute
from gela_envs.aerial.actions import STEP_LIMIT
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.teachers.teachers import TeacherName
from gela_envs.aerial.world.metrics import FlightJudge
from gela_envs.aerial.world.narration import FlightNarrator
from gela_envs.contracts.world import World
from gela_envs.options import TextOptions
from gela_envs.wrappers.narration import Narrated
from gela_sim_bridge.maps.scene import is_scene
from gela_sim_bridge.opening import OWN_SIMULATORS, is_own_simulator, open_simulator
from gela_sim_bridge.simulator import SIMULATORS, Simulator, SimulatorOptions

BUILT_IN_MARK = "BUILT_IN_CITIES"  # an empty file in a data folder
Success = Literal["stop", "any_ending"]


@dataclass(frozen=True, kw_only=True)
class AerialOptions(SimulatorOptions, TextOptions):
    """The aerial task's options. Frame sizes, deadlines and GPUs are the fields of `SimulatorOptions`."""

    SCORING = ("data", "split", "success")
    PATHS: ClassVar = {"phrase_labels": ()}
    TRAINING = ("start_push_m", "teacher", "plan_round_obstacles", "phrase_labels")
    SELECTS = ("split", "scenes")  # a simulator is asked only for the scenes that are kept

    # "embedded" draws the built-in cities, or the data's own map. Or "map://SCENE_FOLDER", "airsim://HOST:PORT",
    # "unreal://SCENES_FOLDER", "my.module:NAME", or "none" for poses only.
    simulator: str = "embedded"
    # Fly only these. None is all, or the one that `gela sim` shows.
    scenes: tuple[int, ...] | None = None  # type: ignore[assignment]
    observation: Literal["frames", "text"] = "frames"  # "text" adds the state in words
    collisions: bool = True  # end a flight by the benchmark's depth rule
    success: Success = "stop"  # "any_ending" also counts a collision or the step limit within 20 m
    # Look-ahead guidance, for the goal, the recorded actions, for the next corner, or along the episodes' `waypoints`.
    teacher: TeacherName = "lag"
    plan_round_obstacles: bool = False  # give the teacher the scene's occupancy grid
    start_push_m: float = 0.0  # start up to this far from the route's start, never lower, and at any yaw
    blank_pixels: bool = False  # show zeros for colour and depth, to see how much sight matters
    signs: bool | None = None  # observe the signs of places; None does so in a scene that has any
    max_restarts: int = 3  # of the simulator, within one episode
    # The folder of {split}_gel.jsonl. None is the data's own; without such a file there, the episodes' `phrases`.
    phrase_labels: str | Path | None = None

    def __post_init__(self) -> None:
        for name in ("scenes", "gpus", "depth_vis_scenes"):  # so that any collection of numbers is welcome
            if getattr(self, name) is not None:
                try:
                    object.__setattr__(self, name, tuple(map(int, getattr(self, name))))
                except ValueError:
                    raise InputError(f"In the air, `{name}` are numbers, not {getattr(self, name)}.") from None
        object.__setattr__(self, "simulator", OWN_SIMULATORS.name_of(self.simulator))
        SimulatorOptions.__post_init__(self)
        TextOptions.__post_init__(self)
        require_at_least(0, start_push_m=self.start_push_m, max_restarts=self.max_restarts)
        if self.plan_round_obstacles and self.simulator == "none":
            raise InputError("Planning round obstacles needs a simulator to get the grid from.")

    @classmethod
    def anchored(cls, name: str, value: Any) -> Any:
        if name == "simulator" and value:
            scheme, _, folder = value.partition("://")
            if scheme in ("unreal", "map") and folder:
                return f"{scheme}://{absolute(folder)}"
        return super().anchored(name, value)

    @property
    def built_in(self) -> bool:
        """Whether the episodes are in the built-in cities: our own, or those that a user made there."""
        return self.data is None or (Path(self.data).expanduser() / BUILT_IN_MARK).exists()

    @property
    def external_simulator(self) -> bool:
        return self.simulator.startswith(("airsim://", "unreal://"))

    @property
    def has_one_scene(self) -> bool:
        return self.map_folder is not None

    @property
    def own_parts(self) -> tuple[str, ...]:
        return (self.simulator,) if is_own_simulator(self.simulator) else ()

    @property
    def map_folder(self) -> Path | None:
        """The scene that comes with the data, if it is a folder of `gela scene`'s."""
        return Path(self.data) if self.data and is_scene(self.data) else None

    @property
    def address(self) -> str:
        """The simulator, with "embedded" spelt out where that is the data's own map."""
        folder = self.map_folder if self.simulator == "embedded" else None
        return f"map://{absolute(folder)}" if folder else self.simulator

    def open_simulator(self, rank: int = 0) -> Simulator | None:
        address = self.address
        if address == "embedded" and not self.built_in:
            choices = SIMULATORS.removeprefix("'embedded', ")
            raise InputError(f"Real episodes cannot be flown in the built-in city. Give a simulator: {choices}.")
        return open_simulator(address, self, cache_root(), rank)

    def dataset(self) -> AerialDataset:
        return AerialDataset(self.data, self.split, self.scenes)

    def source_files(self) -> list[Path]:
        """Returns the user's files that the episode file is made from, if it is not the user's own."""
        return []

    def judge(self, dataset: AerialDataset) -> FlightJudge:
        return FlightJudge(dataset)

    def require_copies(self, count: int) -> None:
        if count > 1 and self.simulator.startswith("airsim://"):
            raise InputError(f"{count} environments would move the same vehicles in {self.simulator}. Use --envs 0.")

    def changed(self, **settings: Any) -> Self:
        if settings.get("observation") == "indices":  # a policy asks every task for these, and a drone has no table
            settings["observation"] = "frames"
        return super().changed(**settings)

    def open(self, agents: int = 1, rank: int = 0) -> World:
        world = super().open(agents, rank)
        return Narrated(world, partial(FlightNarrator, self.max_steps)) if self.observation == "text" else world

    def for_baseline(self) -> Self:
        """Shrinks the colour frame, which nothing reads. The built-in city draws frames of one size in one pass."""
        is_drawn_here = self.simulator.partition("://")[0] in ("embedded", "map")
        shrinks = is_drawn_here and self.rgb_size == SimulatorOptions.rgb_size
        return replace(super().for_baseline(), rgb_size=self.depth_size if shrinks else self.rgb_size)

    def identity(self) -> dict[str, Any]:
        """Leaves out how a simulator is run. One that has died may return at another address, or get more time."""
        running = dict.fromkeys(("gpus", "client", "call_deadline_s", "start_deadline_s", "max_restarts"))
        address = {"simulator": "airsim"} if self.simulator.startswith("airsim://") else {}
        return super().identity() | running | address

    def for_scoring(self) -> Self:
        return replace(self.for_baseline(), simulator="none", plan_round_obstacles=False)

    def for_teacher(self, world: Any) -> Self:
        """Takes the recorded flights, whoever labels later rounds. One over the step limit keeps its STOP."""
        longest = int(world.teacher_steps.max()) if self.max_steps == STEP_LIMIT else 0
        return replace(self, teacher="lag", max_steps=max(self.max_steps, longest))
