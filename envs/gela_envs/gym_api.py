"""Any `World` as a Gymnasium environment, single or natively batched."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Text
from gymnasium.utils.seeding import np_random
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gela_core.errors import InputError, SimulatorFault, require_choice
from gela_core.open_envs import note_close, note_reset
from gela_core.seeds import deal
from gela_envs.contracts.world import Arrays, Ending, World, require_world
from gela_envs.info_values import single_info
from gela_envs.options import WorldOptions
from gela_envs.task import Task, find_task

Info = dict[str, Any]
_METADATA: Info = {"render_modes": ["rgb_array"], "render_fps": 5}
_RUNNING, _OUT_OF_STEPS = int(Ending.RUNNING), int(Ending.OUT_OF_STEPS)  # numpy is slow with an enum's members


class UnknownKeyword(InputError, TypeError):
    """An argument that the task does not have. TorchRL tries some, and drops those that get Python's usual error."""


class _Slots:
    """Deals episodes to a world's slots and steps them: the logic that both classes below share."""

    def __init__(self, world: World, restarts: bool = True) -> None:
        require_world(world, "An environment's `world`")
        self.world = world
        self.restarts = restarts  # whether a step starts the next episode in a slot whose episode has ended
        self.all = np.arange(world.agents)
        self._legal = frozenset(range(world.action_space.n))
        self.texts = {name for name, space in world.observation_space.items() if isinstance(space, Text)}
        self.endings = np.zeros(world.agents, np.int64)
        self.seeded = np.zeros(world.agents, bool)
        self.keys = np.zeros(world.agents, np.uint64)  # each fixes a slot's random sequence of episodes
        self.dealt = np.zeros(world.agents, np.uint64)  # how many of that sequence have been started

    def seed(self, slot: int, rng: np.random.Generator) -> None:
        self.keys[slot] = rng.integers(2**63)
        self.dealt[slot] = 0
        self.seeded[slot] = True

    def start(self, slots: np.ndarray, episode_ids: Sequence[object] | None = None) -> None:
        """Start the named episodes, or the next of each slot's own random sequence."""
        episodes, seeds = deal(self.keys, self.dealt, slots, len(self.world.episode_ids))
        if episode_ids is not None:
            episodes = np.array([self.world.find(str(episode_id)) for episode_id in episode_ids])
        self.world.start(slots, episodes, seeds)
        self.endings[slots] = _RUNNING

    def checked(self, actions: Any) -> np.ndarray:
        if not self.seeded[0]:  # the first reset seeds them all
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        if not self.restarts and self.endings.any():
            raise gymnasium.error.ResetNeeded('An episode has ended; call reset(options={"reset_mask": ended}).')
        actions = np.asarray(actions)
        well_formed = actions.shape == self.all.shape and actions.dtype.kind in "iu"
        if not (well_formed and self._legal.issuperset(actions.tolist())):
            raise InputError(f"Expected {len(self.all)} whole action(s) from 0 to {max(self._legal)}, got {actions}.")
        return actions.astype(np.int64)

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step running slots and restart ended ones. Returns rewards, terminated and truncated."""
        actions = self.checked(actions)
        running = (self.endings == _RUNNING).nonzero()[0]
        ended = self.endings.nonzero()[0]
        rewards = np.zeros(len(self.all))
        rewards[running], self.endings[running] = self.world.step(running, actions[running])
        if len(ended):
            self.start(ended)
        truncated = self.endings == _OUT_OF_STEPS
        terminated = (self.endings != _RUNNING) ^ truncated
        return rewards, terminated, truncated

    def pictures(self) -> tuple[np.ndarray, ...]:
        if not self.seeded.all():
            raise gymnasium.error.ResetNeeded("Call reset() before render().")
        return tuple(map(self.world.picture, self.all.tolist()))

    def report(self) -> tuple[Arrays, Arrays]:
        """Returns every slot's observation, and the `info` entries that every step has."""
        labels = {"teacher_action": self.world.teach(self.all)} if self.world.labelled else {}
        if self.world.faults:
            raise SimulatorFault(next(iter(self.world.faults.values())))
        observation = self.world.observe(self.all)
        info = self.world.describe(self.all) | {"action_mask": observation["action_mask"].copy()}
        return observation, info | labels


class WorldEnv(gymnasium.Env[Any, np.int64]):
    """A world with one agent. `reset(options={"episode_id": ...})` picks the episode; else it is random."""

    metadata = _METADATA

    def __init__(self, world: World, render_mode: str | None = None) -> None:
        self._slots = _Slots(world)
        self.world = world
        self.render_mode = _checked_render_mode(render_mode)
        self.observation_space = world.observation_space
        self.action_space = world.action_space

    @property
    def episode_ids(self) -> Sequence[str]:
        """Every episode of the split."""
        return self.world.episode_ids

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Arrays, Info]:
        super().reset(seed=seed)
        episode_id = _checked_reset_options(options, "episode_id").get("episode_id")
        if seed is not None or not self._slots.seeded[0]:
            self._slots.seed(0, self.np_random)
        self._slots.start(self._slots.all, None if episode_id is None else [episode_id])
        observation, info = self._report()
        note_reset(self, observation, batched=False)
        return observation, info

    def step(self, action: np.int64 | int) -> tuple[Arrays, float, bool, bool, Info]:
        if self._slots.endings[0]:
            raise gymnasium.error.ResetNeeded("The episode has ended; call reset().")
        rewards, terminated, truncated = self._slots.step([action])
        observation, info = self._report()
        if self._slots.endings[0] and self.world.labelled:
            info["metrics"] = {name: float(rows[0]) for name, rows in self.world.score(self._slots.all).items()}
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def action_masks(self) -> np.ndarray:
        """Returns the latest `action_mask`, under the name that Stable-Baselines3 asks for."""
        return self.world.observe(self._slots.all)["action_mask"][0].astype(bool)

    def render(self) -> Any:
        return self._slots.pictures()[0] if self.render_mode else None

    def close(self) -> None:
        note_close(self)
        self.world.close()

    def _report(self) -> tuple[Arrays, Info]:
        batch, info = self._slots.report()
        observation = {name: rows[0] if name in self._slots.texts else rows[0, ...] for name, rows in batch.items()}
        return observation, single_info(info, observation)


class WorldVectorEnv(VectorEnv):
    """A world with many agents, stepped in one call. Seed for seed, it matches `SyncVectorEnv`.

    The step after an episode's end ignores that agent's action and starts its next episode. With
    `autoreset_mode="Disabled"`, which TorchRL needs, the caller resets that agent instead.
    `reset` takes the options "episode_id" (one id, or one per agent) and "reset_mask".
    """

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        world: World,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.autoreset_mode = _checked_autoreset(autoreset_mode)
        self._slots = _Slots(world, restarts=self.autoreset_mode == AutoresetMode.NEXT_STEP)
        self.world = world
        self.num_envs = world.agents
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = _checked_render_mode(render_mode)
        self.single_observation_space = world.observation_space
        self.single_action_space = world.action_space
        self.observation_space = batch_space(world.observation_space, world.agents)
        self.action_space = batch_space(world.action_space, world.agents)

    @property
    def episode_ids(self) -> Sequence[str]:
        """Every episode of the split."""
        return self.world.episode_ids

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Arrays, Info]:
        options = _checked_reset_options(options, "episode_id", "reset_mask")
        chosen = self._per_agent("reset_mask", options.get("reset_mask", True)).astype(bool)
        slots = np.flatnonzero(chosen | ~self._slots.seeded)
        seeds = self._per_agent("seed", seed + self._slots.all if isinstance(seed, int | np.integer) else seed)
        for slot in slots.tolist():
            if seeds[slot] is not None or not self._slots.seeded[slot]:
                rng, _ = np_random(None if seeds[slot] is None else int(seeds[slot]))
                self._slots.seed(slot, rng)
        ids = options.get("episode_id")
        self._slots.start(slots, None if ids is None else list(self._per_agent("episode_id", ids)[slots]))
        observation, info = self._report()
        note_reset(self, observation, batched=True)
        return observation, info

    def step(self, actions: np.ndarray) -> tuple[Arrays, np.ndarray, np.ndarray, np.ndarray, Info]:
        rewards, terminated, truncated = self._slots.step(actions)
        observation, info = self._report()
        ended = terminated | truncated
        if self.world.labelled and np.count_nonzero(ended):
            slots = ended.nonzero()[0]
            scores = self.world.score(slots)
            table = np.zeros((len(scores), self.num_envs))
            table[:, slots] = list(scores.values())
            info |= metrics_info(scores, table, ended)
        return observation, rewards, terminated, truncated, info

    def render(self) -> Any:
        return self._slots.pictures() if self.render_mode else None

    def close_extras(self, **_: Any) -> None:
        note_close(self)
        self.world.close()

    def _report(self) -> tuple[Arrays, Info]:
        observation, info = self._slots.report()
        texts: Info = {name: tuple(observation[name]) for name in self._slots.texts}  # as Gymnasium batches them
        everyone = self._slots.seeded.copy()  # all are seeded after a reset, and a copy is quicker than `np.ones`
        return observation | texts, with_masks(info, everyone)

    def _per_agent(self, name: str, value: Any) -> np.ndarray:
        values = np.asarray(value, object)
        if values.shape not in ((), (self.num_envs,)):
            raise InputError(f"{name} has {values.size} entries. Give one, or {self.num_envs}: one per agent.")
        return np.broadcast_to(values, self.num_envs)


class TaskEnv(WorldEnv):
    """The environment of any task: `TaskEnv("my.module:TASK", split="train")`. Other keywords are its options."""

    def __init__(self, task: str | Task, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_task_options(task, options).open(), render_mode)


class TaskVectorEnv(WorldVectorEnv):
    """`num_envs` agents of a `TaskEnv`, which share one copy of the data. Lists in their `info` are read-only."""

    def __init__(
        self,
        task: str | Task,
        num_envs: int = 1,
        render_mode: str | None = None,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        super().__init__(_task_options(task, options).open(num_envs), render_mode, autoreset_mode)


class BuiltInEnv(TaskEnv):
    """The environment of one built-in task. A saved `EnvSpec` names only its class and its options."""

    TASK: ClassVar[str]

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(self.TASK, render_mode, **options)


def with_masks(info: Arrays, present: np.ndarray) -> Info:
    """Adds Gymnasium's masks to `info`: "_key" tells which agents have "key"."""
    return info | dict.fromkeys(_mask_names(*info), present)


def metrics_info(names: Iterable[str], table: np.ndarray, ended: np.ndarray) -> Info:
    return {"metrics": with_masks(dict(zip(names, table, strict=False)), ended), "_metrics": ended}


@cache
def _mask_names(*names: str) -> list[str]:
    return [f"_{name}" for name in names]


def _task_options(task: str | Task, keywords: Info) -> WorldOptions:
    found = find_task(task)
    for name in keywords:
        if not found.has(name):
            raise UnknownKeyword(
                f"The task {found.name} has no setting `{name}` (unexpected keyword argument '{name}'). Leave it out."
            )
    return found.options(**keywords)


def _checked_autoreset(mode: AutoresetMode | str) -> AutoresetMode:
    name = mode.value if isinstance(mode, AutoresetMode) else mode
    if name == AutoresetMode.SAME_STEP.value:
        raise InputError(
            "A native batch does not restart an episode in the step that ends it. Use autoreset_mode='Disabled', or "
            "Gymnasium's batch: vectorization_mode='sync', vector_kwargs={'autoreset_mode': 'SameStep'}."
        )
    require_choice("autoreset_mode", name, [AutoresetMode.NEXT_STEP.value, AutoresetMode.DISABLED.value])
    return AutoresetMode(name)


def _checked_reset_options(options: Info | None, *known: str) -> Info:
    for name in options or {}:
        require_choice("reset option", name, known)
    return options or {}


def _checked_render_mode(render_mode: str | None) -> str | None:
    if render_mode is not None:
        require_choice("render_mode", render_mode, _METADATA["render_modes"])
    return render_mode
