"""AerialVLN as a `World`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gela_core import InputError, SimulatorFault
from gela_core.cache import cache_root
from gela_envs.aerial.actions import ACTIONS, STOP, after
from gela_envs.aerial.cities.splits import VOCABULARY_FILE
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.alignment import DOUBT, LegAlignment
from gela_envs.aerial.labels.phrases import Phrases, labels_file
from gela_envs.aerial.labels.targets import PhraseTargets
from gela_envs.aerial.teachers.teachers import Teacher
from gela_envs.aerial.world.cameras import Cameras, has_collided
from gela_envs.aerial.world.drone import Drone
from gela_envs.aerial.world.metrics import METRICS
from gela_envs.aerial.world.observations import aerial_space
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.results import row_pose
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Arrays, Ending, World
from gela_envs.language.vocabulary import Vocabulary, cut_and_pad
from gela_envs.splits.copying import PartlyShared
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SIMULATORS, Simulator


class AerialWorld(PartlyShared, World):
    """Drones flying the episodes of one split."""

    CHANGING = ("_cameras", "_drones", "_teachers", "_labels", "_told", "_instructions", "faults")
    options: AerialOptions
    metric_names = METRICS

    def __init__(
        self, options: AerialOptions, agents: int = 1, rank: int = 0, simulator: Simulator | None = None
    ) -> None:
        """A `simulator` stands in for the one that the options name."""
        if options.simulator == "embedded" and not options.built_in:
            choices = SIMULATORS.removeprefix("'embedded', ")
            raise InputError(f"Real episodes cannot be flown in the built-in city. Give a simulator: {choices}.")
        self.options, self.agents, self.reopening = options, agents, (type(self), (options, agents, rank))
        self.dataset = AerialDataset(options.data, options.split, options.scenes)
        self.labelled = self.dataset.labelled
        if options.teacher == "recorded" and self.labelled and not np.diff(self.dataset.actions.starts).all():
            raise InputError(f"{self.dataset.path} has episodes without `actions`. Use the teacher 'lag'.")
        self.vocabulary = _vocabulary(options, self.dataset.folder)
        self._cameras: Cameras | None = None
        if simulator := simulator or open_simulator(options.simulator, options, cache_root(), rank):
            scenes = set(self.dataset.scenes.tolist())
            if set(shown := simulator.showable(scenes)) != scenes:
                self.dataset = AerialDataset(options.data, options.split, tuple(shown))
            self._cameras = Cameras(simulator, agents, options.rgb_size, options.depth_size, options.max_restarts)
        self._tokens = self.dataset.encode(self.vocabulary)
        sizes = (options.rgb_size, options.depth_size) if self._cameras else None
        self.observation_space = aerial_space(len(self.vocabulary.tokens), options.max_tokens, sizes)
        self.action_space = spaces.Discrete(ACTIONS)
        self.source, self.episode_ids, self.episode_texts = self.dataset.path, self.dataset.ids, self.dataset.texts
        self.episode_scenes, self.episode_routes = self.dataset.scenes, self.dataset.flights
        self.teacher_repeats = not options.start_push_m
        self._drones: dict[int, Drone] = {}
        self._teachers: dict[int, Teacher] = {}
        self._labels: dict[int, int] = {}  # asking twice at one pose must not move a teacher's plan on
        self._told: dict[int, PhraseTargets] = {}
        self._instructions = np.zeros((agents, options.max_tokens), np.int32)

    @property
    def files(self) -> Sequence[Path]:
        labels = labels_file(self.dataset, self.options.phrase_labels)
        return [self.dataset.path, labels] if labels != self.dataset.path and labels.exists() else [self.dataset.path]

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
            self._teachers.pop(slot, None)
            self._told.pop(slot, None)
            self._arrive(slot)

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
            rewards[row], endings[row] = drone.collect_reward() if self.labelled else 0, drone.ending
        return rewards, endings

    def observe(self, slots: np.ndarray) -> Arrays:
        observation: Arrays = {
            "instruction": self._instructions[slots],
            "previous_action": np.array([self._drones[slot].previous_action for slot in slots.tolist()], np.int32),
            "action_mask": np.ones((len(slots), ACTIONS), np.int8),
        }
        if self._cameras:
            observation |= {"rgb": self._cameras.rgb[slots], "depth": self._cameras.depth[slots]}
        return observation

    def teach(self, slots: np.ndarray) -> np.ndarray:
        return np.array([self._label(slot) for slot in slots.tolist()], np.int64)

    def targets(self, slots: np.ndarray) -> Arrays:
        """The "corner" where the leg ends, the reference path's "row", and the `PhraseTargets`.

        Where those are guesses, "doubt" is how well any other word fits.
        """
        if not self.labelled:
            return {}
        rows = [self._targets(slot) for slot in slots.tolist()]
        return {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}

    def targets_for(self, episode: int, twin: Trajectory) -> Arrays:
        if "words" not in twin.targets:
            return twin.targets
        poses = np.array(list(map(row_pose, twin.route[: twin.decisions])))
        return self._with_words(twin.targets["corner"], twin.targets["row"], self._phrase_targets(episode), poses)

    def describe(self, slots: np.ndarray) -> Arrays:
        drones = [self._drones[slot] for slot in slots.tolist()]
        info = {
            "episode_id": np.array([self.dataset.ids[drone.episode] for drone in drones], object),
            "instruction": np.array([self.dataset.texts[drone.episode] for drone in drones], object),
            "scene": np.array([drone.flight.scene for drone in drones]),
            "pose": np.array([drone.pose for drone in drones]),
            "ending": np.array([drone.ending.name.lower() for drone in drones], object),
        }
        if self.options.plan_round_obstacles and self.labelled:
            info["target_unreachable"] = np.array(
                [slot in self._teachers and self._teachers[slot].unreachable for slot in slots.tolist()]
            )
        return info

    def score(self, slots: np.ndarray) -> Arrays:
        scores = [self._drones[slot].scores() for slot in slots.tolist() if self.labelled]
        return {name: np.array([score[name] for score in scores]) for name in METRICS if scores}

    def route(self, slot: int) -> list[Any]:
        """Result files put the quaternion's w last."""
        return [[*pose.position, *pose.rotation_wxyz[1:], pose.rotation_wxyz[0]] for pose in self._drones[slot].poses]

    def frames(self, slot: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The latest colour and depth, whatever the observations hold. None without a simulator."""
        return (self._cameras.rgb[slot], self._cameras.depth[slot]) if self._cameras else None

    def views(self, scene: int, poses: Sequence[Pose]) -> np.ndarray:
        """The colour frames from any poses. It moves the first slot's camera, so no episode may be under way there."""
        assert self._cameras is not None
        frames = np.empty((len(poses), *self._cameras.rgb.shape[1:]), np.uint8)
        for number, pose in enumerate(poses):
            if fault := self._cameras.look(0, scene, pose, new_episode=not number):
                raise SimulatorFault(fault)
            frames[number] = self._cameras.rgb[0]
        return frames

    def picture(self, slot: int) -> np.ndarray:
        from gela_envs.aerial.world.picture import flight_picture  # OpenCV is slow to import

        info = {name: rows[0] for name, rows in self.describe(np.array([slot])).items()}
        return flight_picture(info, np.array(self.route(slot)), self._drones[slot].flight.reference, self.frames(slot))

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
    def _phrases(self) -> Phrases:
        return Phrases(self.dataset, self.options.phrase_labels)

    @cached_property
    def _alignment(self) -> LegAlignment:
        return LegAlignment(self.dataset)

    def _phrase_targets(self, episode: int) -> PhraseTargets:
        text, flight, labels = self.dataset.texts[episode], self.dataset.flight(episode), self._phrases.of(episode)
        if not self._phrases.whole:
            labels = self._alignment.completing(episode, labels)
        phrases = [(each, self.vocabulary.places(text, *each.span)) for each in labels]
        return PhraseTargets(phrases, flight.reference, len(self.instruction(episode)))

    def _targets(self, slot: int) -> Arrays:
        self._label(slot)
        drone, teacher = self._drones[slot], self._teachers.get(slot)  # after a fault there may be none
        corner, row = (teacher.corner, teacher.row) if teacher else ((0, 0), 0)
        if slot not in self._told:
            self._told[slot] = self._phrase_targets(drone.episode)
        corners, rows = np.array([corner], np.float32), np.array([row], np.int32)
        return self._with_words(corners, rows, self._told[slot], np.array([drone.pose]))

    def _with_words(self, corners: np.ndarray, rows: np.ndarray, told: PhraseTargets, poses: np.ndarray) -> Arrays:
        doubt = {} if self._phrases.whole else {"doubt": np.full(len(rows), DOUBT, np.float32)}
        return {"corner": corners, "row": rows} | doubt | told.at(rows, poses)

    def _move(self, slot: int, action: int) -> None:
        drone = self._drones[slot]
        drone.move_to(after(drone.pose, action))
        self._arrive(slot)

    def _arrive(self, slot: int) -> None:
        drone = self._drones[slot]
        self._labels.pop(slot, None)
        if self._cameras is None:
            return
        if fault := self._cameras.look(slot, drone.flight.scene, drone.pose, new_episode=not drone.steps):
            drone.ending, self.faults[slot] = Ending.FAULT, fault
        elif self.options.collisions and has_collided(self._cameras.depth[slot]):
            drone.ending = Ending.COLLIDED

    def _label(self, slot: int) -> int:
        """A teacher with a grid may call the simulator. If that fails, taking the frame again restarts it."""
        drone, failures = self._drones[slot], 0
        while slot not in self._labels and slot not in self.faults:
            try:
                if slot not in self._teachers:
                    cameras = self._cameras if self.options.plan_round_obstacles else None
                    self._teachers[slot] = drone.hire_teacher(
                        cameras.simulator.occupancy(slot, drone.flight.scene) if cameras else None
                    )
                self._labels[slot] = self._teachers[slot].label(drone.pose, drone.steps)
            except SimulatorFault as error:
                if (failures := failures + 1) > self.options.max_restarts:
                    drone.ending, self.faults[slot] = Ending.FAULT, str(error)
                else:
                    self._arrive(slot)
        return self._labels.get(slot, STOP)


def _vocabulary(options: AerialOptions, folder: Path) -> Vocabulary:
    if named := options.named_vocabulary():
        return named
    # AerialVLN-S has no vocabulary of its own, and is published beside the full dataset.
    for path in (folder / VOCABULARY_FILE, folder.absolute().parent / "aerialvln" / VOCABULARY_FILE):
        if path.exists():
            return Vocabulary.load(path)
    split = "train" if (folder / "train.json").exists() else options.split
    return Vocabulary.from_aerial_corpus(AerialDataset(folder, split).texts)
