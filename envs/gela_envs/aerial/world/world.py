"""AerialVLN as a `World`: its drones, what they observe, and what each step earns."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from gela_core import InputError, SimulatorFault
from gela_envs.aerial.actions import ACTIONS, STEP_M, STOP, after
from gela_envs.aerial.cities import VOCABULARY_FILE
from gela_envs.aerial.dataset import AerialDataset, Flight
from gela_envs.aerial.labels.phrases import labels_file
from gela_envs.aerial.labels.targets import PhraseTargets, SplitTargets
from gela_envs.aerial.records import pose_row, row_pose
from gela_envs.aerial.teachers.progress import PathProgress
from gela_envs.aerial.teachers.teachers import Teacher
from gela_envs.aerial.world.cameras import Cameras, has_collided
from gela_envs.aerial.world.metrics import FlightJudge, may_succeed
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.signs import SignEncoder, names_in_frame, sign_spaces
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Arrays, Ending, PartlyShared, World
from gela_envs.language.vocabulary import Vocabulary, cut_and_pad
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Sign, Simulator

LEAST_MAP_M = 100.0  # across a picture's map


class AerialWorld(PartlyShared, World):
    """Drones flying the episodes of one split."""

    CHANGING = ("_cameras", "_drones", "_instructions", "faults")
    options: AerialOptions

    def __init__(
        self, options: AerialOptions, agents: int = 1, rank: int = 0, simulator: Simulator | None = None
    ) -> None:
        """Opens the options' split. A `simulator` stands in for the one that they name."""
        simulator = simulator or options.open_simulator(rank)
        self.options = options
        self.agents = agents
        self.reopening = type(self), (options, agents, rank)
        self.dataset = options.dataset()
        self.labelled = self.dataset.labelled
        _require_teachable(self.dataset, options.teacher)
        self.vocabulary = _vocabulary(options, self.dataset.folder)
        self._cameras: Cameras | None = None
        if simulator:
            scenes = set(self.dataset.scenes.tolist())
            shown = simulator.showable(scenes)
            if set(shown) != scenes:
                self.dataset = replace(options, scenes=tuple(shown)).dataset()
            self._cameras = Cameras(simulator, agents, options.rgb_size, options.depth_size, options.max_restarts)
        self._tokens = self.dataset.encode(self.vocabulary)
        sizes = (options.rgb_size, options.depth_size) if self._cameras else None
        reads_signs = bool(simulator and simulator.has_signs) if options.signs is None else options.signs
        self._signs = SignEncoder(self.vocabulary) if reads_signs else None
        self.observation_space = aerial_space(len(self.vocabulary.tokens), options.max_tokens, sizes, reads_signs)
        self._judge = options.judge(self.dataset)
        self.metric_names = self._judge.names
        self.action_space = spaces.Discrete(ACTIONS)
        self.source = self.dataset.path
        self.episode_ids = self.dataset.ids
        self.episode_texts = self.dataset.texts
        self.episode_scenes = self.dataset.scenes
        self.episode_routes = self.dataset.flights
        self.teacher_repeats = not options.start_push_m
        self._drones: dict[int, Drone] = {}  # by slot
        self._instructions = np.zeros((agents, options.max_tokens), np.int32)

    @property
    def files(self) -> Sequence[Path]:
        labels = labels_file(self.dataset, self.options.phrase_labels)
        has_labels = labels != self.dataset.path and labels.exists()
        episodes = [self.dataset.path, labels] if has_labels else [self.dataset.path]
        return [*episodes, *self.options.source_files(), *(self._cameras.simulator.files if self._cameras else ())]

    @property
    def credit(self) -> str:
        """What pictures of its scenes must say of their data."""
        return self._cameras.simulator.credit if self._cameras else ""

    @cached_property
    def typical_steps(self) -> float:
        return float(np.diff(self.dataset.references.starts).mean() / 4)

    @cached_property
    def teacher_steps(self) -> np.ndarray:
        return np.diff(self.dataset.references.starts)[self.dataset.flights] // 4

    def find(self, episode_id: str) -> int:
        return self.dataset.find(episode_id)

    def instruction(self, episode: int) -> np.ndarray:
        keep_ends = self.vocabulary.has_ends and self.options.truncation == "keep_ends"
        (ids,) = cut_and_pad(*self._tokens, np.array([episode]), self.options.max_tokens, False, keep_ends)
        return ids[: len(self._tokens.row(episode))]

    def start(self, slots: np.ndarray, episodes: np.ndarray, seeds: np.ndarray) -> None:
        for slot, episode, seed in zip(slots.tolist(), episodes.tolist(), seeds.tolist(), strict=True):
            self._drones[slot] = Drone(episode, self.dataset.flight(episode), self.options, seed)
            ids = self.instruction(episode)
            self._instructions[slot] = np.pad(ids, (0, self.options.max_tokens - len(ids)))
            self.faults.pop(slot, None)
            self._look(slot)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, endings = np.zeros(len(slots)), np.zeros(len(slots), np.int64)
        for row, (slot, action) in enumerate(zip(slots.tolist(), actions.tolist(), strict=True)):
            drone = self._drones[slot]
            drone.previous_action = action
            if drone.ending == Ending.RUNNING:  # else it started in a collision or without a frame, and ends now
                if action == STOP:
                    drone.ending = Ending.STOPPED
                else:
                    self._move(slot, action)
            rewards[row] = drone.collect_reward(self._judge) if self.labelled else 0
            endings[row] = drone.ending
        return rewards, endings

    def _move(self, slot: int, action: int) -> None:
        drone = self._drones[slot]
        drone.move_to(after(drone.pose, action))
        self._look(slot)

    def _look(self, slot: int) -> None:
        """Takes a drone's frame. The flight ends if there is none, or if it shows a collision."""
        if self._cameras is None:
            return
        drone = self._drones[slot]
        if fault := self._cameras.look(slot, drone.flight.scene, drone.pose, new_episode=not drone.steps):
            drone.ending = Ending.FAULT
            self.faults[slot] = fault
        elif self.options.collisions and has_collided(self._cameras.depth[slot]):
            drone.ending = Ending.COLLIDED
        if self._signs and not fault:
            drone.signs = self._cameras.simulator.signs(drone.flight.scene, drone.pose)

    def observe(self, slots: np.ndarray) -> Arrays:
        observation: Arrays = {
            "instruction": self._instructions[slots],
            "previous_action": np.array([self._drones[slot].previous_action for slot in slots.tolist()], np.int32),
            "action_mask": np.ones((len(slots), ACTIONS), np.int8),
        }
        if self._cameras:
            observation |= {"rgb": self._cameras.rgb[slots], "depth": self._cameras.depth[slots]}
        if self._signs:
            observation |= self._signs([self._drones[slot].signs for slot in slots.tolist()])
        return observation

    def teach(self, slots: np.ndarray) -> np.ndarray:
        return np.array([self._label(slot) for slot in slots.tolist()], np.int64)

    def targets(self, slots: np.ndarray) -> Arrays:
        """Returns the "corner" where the leg ends, the reference path's "row", and the `PhraseTargets`."""
        if not self.labelled:
            return {}
        rows = [self._targets(slot) for slot in slots.tolist()]
        return {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}

    def targets_for(self, episode: int, twin: Trajectory) -> Arrays:
        if "words" not in twin.targets:
            return twin.targets
        rows = twin.targets["row"]
        poses = np.array([row_pose(row) for row in twin.route[: twin.decisions]])
        return {"corner": twin.targets["corner"], "row": rows} | self._phrase_targets(episode).at(rows, poses)

    def describe(self, slots: np.ndarray) -> Arrays:
        drones = [self._drones[slot] for slot in slots.tolist()]
        info = {
            "episode_id": np.array([self.dataset.ids[drone.episode] for drone in drones], object),
            "instruction": np.array([self.dataset.texts[drone.episode] for drone in drones], object),
            "scene": np.array([drone.flight.scene for drone in drones]),
            "pose": np.array([drone.pose for drone in drones]),
            "ending": np.array([drone.ending.name.lower() for drone in drones], object),
        }
        if self._signs:
            info["signs"] = np.fromiter((drone.signs for drone in drones), object, len(drones))
        if self.options.plan_round_obstacles and self.labelled:
            info["target_unreachable"] = np.array([bool(each.teacher and each.teacher.unreachable) for each in drones])
        return info

    def score(self, slots: np.ndarray) -> Arrays:
        scores = [self._drones[slot].scores(self._judge) for slot in slots.tolist() if self.labelled]
        return {name: np.array([score[name] for score in scores]) for name in self.metric_names if scores}

    def route(self, slot: int) -> list[Any]:
        return [pose_row(pose) for pose in self._drones[slot].poses]

    def frames(self, slot: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the latest colour and depth, whatever the observations hold, or None without a simulator."""
        return (self._cameras.rgb[slot], self._cameras.depth[slot]) if self._cameras else None

    def views(self, scene: int, poses: Sequence[Pose]) -> np.ndarray:
        """Returns colour frames from any poses. It moves the first slot's camera, so that slot must be idle."""
        assert self._cameras is not None
        frames = np.empty((len(poses), *self._cameras.rgb.shape[1:]), np.uint8)
        for number, pose in enumerate(poses):
            if fault := self._cameras.look(0, scene, pose, new_episode=not number):
                raise SimulatorFault(fault)
            frames[number] = self._cameras.rgb[0]
        return frames

    def picture(self, slot: int) -> np.ndarray:
        """Draws colour, depth and the map. With no simulator, it draws the map and the heights."""
        from gela_envs.pictures import panels  # OpenCV is slow to import

        drone = self._drones[slot]
        route = np.array(drone.poses)
        reference = drone.flight.reference
        streets = self._cameras.simulator.street_lines(drone.flight.scene)[..., ::-1] if self._cameras else None
        from_above = panels.map_panel(route[:, 1::-1], reference[:, 1::-1], drone.pose.yaw, LEAST_MAP_M, streets)
        if frames := self.frames(slot):
            colour = panels.with_names(panels.frame_panel(frames[0]), names_in_frame(drone.signs))
            shown = [colour, panels.depth_panel(frames[1]), from_above]
        else:
            flown, wanted = (np.stack([np.arange(len(rows)), -rows[:, 2]], axis=1) for rows in (route, reference))
            shown = [from_above, panels.map_panel(flown, wanted, np.pi / 2, LEAST_MAP_M)]
        status = f"{self.episode_ids[drone.episode]}  step {drone.steps}  up {0 - drone.pose.z:.0f} m"
        status += f"  {drone.ending.name.lower()}"
        return panels.captioned(shown, status, self.dataset.texts[drone.episode], self.credit)

    def close(self) -> None:
        """End the simulators. Another episode would start them again."""
        if self._cameras:
            self._cameras.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.options.external_simulator:
            raise InputError(
                f"An environment that flies in {self.options.simulator} cannot be copied, since the simulator cannot. "
                "Search with the simulator 'embedded' or 'none'."
            )
        return super().__getstate__()

    @cached_property
    def _split_targets(self) -> SplitTargets:
        return SplitTargets(self.dataset, self.vocabulary, self.options.phrase_labels)

    def _phrase_targets(self, episode: int) -> PhraseTargets:
        return self._split_targets.of(episode, tokens=len(self.instruction(episode)))

    def _targets(self, slot: int) -> Arrays:
        self._label(slot)  # which brings the teacher up to date
        drone = self._drones[slot]
        teacher = drone.teacher  # after a fault there may be none
        corners = np.array([teacher.corner if teacher else (0, 0)], np.float32)
        rows = np.array([teacher.row if teacher else 0], np.int32)
        drone.phrase_targets = drone.phrase_targets or self._phrase_targets(drone.episode)
        return {"corner": corners, "row": rows} | drone.phrase_targets.at(rows, np.array([drone.pose]))

    def _label(self, slot: int) -> int:
        drone = self._drones[slot]
        if drone.label is None:
            drone.label = self._ask_planner(slot) if self.options.plan_round_obstacles else self._ask_teacher(slot)
        return drone.label

    def _ask_teacher(self, slot: int) -> int:
        if slot in self.faults:
            return STOP
        drone = self._drones[slot]
        if drone.teacher is None:
            cameras = self._cameras if self.options.plan_round_obstacles else None
            grid = cameras.simulator.occupancy(slot, drone.flight.scene) if cameras else None
            drone.teacher = Teacher(self.options.teacher, drone.flight, drone.progress, grid)
        return drone.teacher.label(drone.pose, drone.steps)

    def _ask_planner(self, slot: int) -> int:
        """Asks a teacher whose grid comes from the simulator. If that fails, taking the frame again restarts it."""
        retrying = Retrying(
            retry=retry_if_exception_type(SimulatorFault),
            stop=stop_after_attempt(1 + self.options.max_restarts),
            before_sleep=lambda _: self._look(slot),
            reraise=True,
        )
        try:
            return retrying(self._ask_teacher, slot)
        except SimulatorFault as error:
            self._drones[slot].ending = Ending.FAULT
            self.faults[slot] = str(error)
            return STOP


def _vocabulary(options: AerialOptions, folder: Path) -> Vocabulary:
    if named := options.named_vocabulary():
        return named
    # AerialVLN-S has no vocabulary of its own, and is published beside the full dataset.
    for path in (folder / VOCABULARY_FILE, folder.absolute().parent / "aerialvln" / VOCABULARY_FILE):
        if path.exists():
            return Vocabulary.load(path)
    has_train = "train" in options.task.splits(Path(options.data) if options.data else None)
    return options.task.corpus_vocabulary(replace(options, split="train") if has_train else options)


def _require_teachable(dataset: AerialDataset, teacher: str) -> None:
    needs = {"recorded": ("actions", dataset.actions), "streets": ("waypoints", dataset.waypoints)}
    if teacher in needs and dataset.labelled:
        field, rows = needs[teacher]
        if not np.diff(rows.starts).all():
            raise InputError(f"{dataset.path} has episodes without `{field}`. Use the teacher 'lag'.")


class Drone:
    """One drone on one episode: where it has been, what it earns, and how it scores."""

    def __init__(self, episode: int, flight: Flight, options: AerialOptions, seed: int) -> None:
        self.episode, self.flight, self._options = episode, flight, options
        self.poses = [_pushed(flight.start, options.start_push_m, seed)]
        self.previous_action = STOP
        self.signs: list[Sign] = []  # that it sees now
        self.ending = Ending.RUNNING
        self.progress = PathProgress([Pose(*row) for row in flight.reference.tolist()] or [flight.start])
        self.progress.update(self.pose)
        self._remaining_m = self.progress.remaining_m(self.pose)
        # These are made when they are first asked for.
        self.teacher: Teacher | None = None
        self.label: int | None = None  # the teacher's action here; asking twice must not move its plan on
        self.phrase_targets: PhraseTargets | None = None

    @property
    def pose(self) -> Pose:
        return self.poses[-1]

    @property
    def steps(self) -> int:
        return len(self.poses) - 1

    def move_to(self, pose: Pose) -> None:
        self.poses.append(pose)
        self.progress.update(pose)
        self.label = None
        if self.steps >= self._options.max_steps:
            self.ending = Ending.OUT_OF_STEPS

    def collect_reward(self, judge: FlightJudge) -> float:
        """Returns the latest step's: 2 + 2·nDTW for a STOP that succeeds, −2 for a failure, or a move's progress."""
        if self.ending == Ending.STOPPED:
            scores = self.scores(judge)
            return 2 + 2 * scores["ndtw"] if scores[judge.success] else -2.0
        if self.ending == Ending.COLLIDED:
            return -2.0
        before_m = self._remaining_m
        self._remaining_m = self.progress.remaining_m(self.pose)
        return (before_m - self._remaining_m) / STEP_M

    def scores(self, judge: FlightJudge) -> dict[str, float]:
        visited = [pose.position for pose in self.poses]
        return judge.scores(self.episode, visited, may_succeed(self.ending, self._options.success))


def _pushed(start: Pose, limit_m: float, seed: int) -> Pose:
    """Returns a pose up to `limit_m` from the start, never lower, and at any yaw."""
    if not limit_m:
        return start
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=3)
    ahead, right, up = (direction / np.linalg.norm(direction) * rng.uniform(0, limit_m)).tolist()
    return start.moved(ahead, right, -abs(up), rng.uniform(-math.pi, math.pi))


def aerial_space(vocabulary_size: int, tokens: int, sizes: tuple[int, int] | None, signs: bool) -> spaces.Dict:
    """Returns the space that `AerialEnv` describes. `sizes` are the colour and depth frames', if there are any."""
    boxes: dict[str, spaces.Space] = {
        "instruction": spaces.Box(0, vocabulary_size - 1, (tokens,), np.int32),
        "previous_action": spaces.Box(0, ACTIONS - 1, (), np.int32),
        "action_mask": spaces.Box(0, 1, (ACTIONS,), np.int8),
    }
    if sizes:
        boxes["rgb"] = spaces.Box(0, 255, (sizes[0], sizes[0], 3), np.uint8)
        boxes["depth"] = spaces.Box(0, 1, (sizes[1], sizes[1], 1), np.float32)
    if signs:
        boxes |= sign_spaces(vocabulary_size)
    return spaces.Dict(boxes)
