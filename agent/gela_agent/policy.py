"""The base class of every trainable policy. A subclass needs only `__init__` and `step`."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gela_agent.devices import Precision, computing_in, on_device
from gela_agent.interface import Interface
from gela_agent.losses import imitation_loss
from gela_core import InputError
from gela_core.identity.digests import ENV_ADVICE, Inputs, require_same_inputs, shown_inputs
from gela_core.open_envs import require_readable
from gela_envs import Trajectory, World
from gela_envs.contracts.world import Arrays
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.objects.table import ObjectTable


class Decisions(NamedTuple):
    """A policy's answers in some states."""

    logits: Tensor  # (states, actions); −∞ where an action is masked
    values: Tensor | None = None  # (states,) from a critic, which only RL needs
    barred: Tensor | None = None  # (states, actions) true for what the policy may learn about but never choose
    outputs: Mapping[str, Tensor] | None = None  # (states, ...) of other heads, by name, for objectives to read
    acting: Tensor | None = None  # (states, actions) logits to act by, where they are not those that imitation learns

    @staticmethod
    def joined(parts: Sequence["Decisions"]) -> "Decisions":
        """Returns the parts' states, end to end."""

        def join(rows: Sequence[Any]) -> Any:
            if isinstance(rows[0], Mapping):
                return {name: torch.cat([each[name] for each in rows]) for name in rows[0]}
            return None if rows[0] is None else torch.cat(list(rows))

        return type(parts[0])(*[join(column) for column in zip(*parts, strict=True)])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Decisions":
        """Returns a copy with every tensor changed."""

        def changed(rows: Any) -> Any:
            if isinstance(rows, Mapping):
                return {name: change(each) for name, each in rows.items()}
            return None if rows is None else change(rows)

        return type(self)(*[changed(rows) for rows in self])

    def imitation_losses(self, states: Tensor, teacher_actions: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Returns, by name, what it costs not to choose the teacher's actions in those states."""
        return {"imitation": imitation_loss(self.logits[states], teacher_actions, weights)}

    def checked(self, states: int, actions: int) -> "Decisions":
        """Refuses parts of the wrong shape, before one is indexed or broadcast into nonsense."""
        table = (states, actions)
        require_shape("logits", self.logits, table)
        if self.acting is not None:
            require_shape("acting", self.acting, table)
        if self.barred is not None and _shape(self.barred) not in ((actions,), (1, actions)):  # the same in every state
            require_shape("barred", self.barred, table)
        for name, rows in (self.outputs or {}).items():
            if _shape(rows)[:1] != (states,):
                raise InputError(f"The policy's output {name!r} must have {states} rows here, not {_shape(rows)}.")
        return self

    def in_float32(self) -> "Decisions":
        return self.mapped(lambda rows: rows.float() if rows.is_floating_point() else rows)

    @property
    def acting_logits(self) -> Tensor:
        logits = self.logits if self.acting is None else self.acting
        return logits if self.barred is None else logits.masked_fill(self.barred, -torch.inf)


def require_shape(name: str, rows: object, shape: tuple[int, ...]) -> None:
    """Refuses a part of a policy's `Decisions` that has another shape."""
    if _shape(rows) != shape:
        raise InputError(f"The policy's `{name}` must be a tensor of shape {shape} here, not {_shape(rows)}.")


def _shape(rows: object) -> tuple[int, ...] | str:
    return tuple(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__


@dataclass(frozen=True)
class NoConfig:
    """The settings of a policy that has none."""


class Policy(nn.Module):
    """A network that acts as a `gela_envs.Agent`, and replays trajectories for the learner.

    Parameters under an attribute named `critic` are left out of gradient clipping, as in HAMT.
    """

    Config: ClassVar[type] = NoConfig  # a dataclass, stored in checkpoints
    reads_text: ClassVar[bool] = False  # if so, observations also hold "text": each instruction in words
    keeps_map: ClassVar[bool] = False  # if so, its world is given the wrapper map-moves

    def __init__(self, interface: Interface, config: Any) -> None:
        super().__init__()
        self.interface, self.config = interface, config
        self.features: FeatureTable | None = None  # what an observation's "panorama_row" points into
        self.object_table: ObjectTable | None = None  # and its "object_row"
        self.precision: Precision = "float32"  # of acting and learning; a checkpoint does not keep it
        self.trained_on: Inputs = {}  # the digests of its features and frozen encoders, if it is from a checkpoint
        self.loaded_from: Path | None = None  # that checkpoint
        self._world_is_known = False  # within `attached`

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        """Decide in one state of each episode. A memory is None at first, then whatever was returned for it."""
        raise NotImplementedError

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        """Decide in every state of every trajectory, in that order. Gradients flow through the memories."""
        instructions = np.zeros((len(trajectories), self.interface.max_tokens), np.int32)
        for row, trajectory in zip(instructions, trajectories, strict=True):
            row[: len(trajectory.instruction)] = trajectory.instruction
        memories: dict[int, Any] = {}
        steps, owners = [], []
        for t in range(max(trajectory.states for trajectory in trajectories)):
            live = [index for index, trajectory in enumerate(trajectories) if t < trajectory.states]
            observation = {"instruction": instructions[live]} | {
                name: np.stack([trajectories[index].observations[name][t] for index in live])
                for name in trajectories[0].observations
            }
            if self.reads_text:
                observation["text"] = np.array([trajectories[index].text for index in live], object)
            decisions, remembered = self._checked_step(observation, [memories.get(index) for index in live])
            memories = dict(zip(live, remembered, strict=True))
            steps.append(decisions)
            owners += live
        by_trajectory = self.tensor(np.argsort(owners, kind="stable"))
        return Decisions.joined(steps).mapped(lambda rows: rows[by_trajectory])

    def replay_long(self, trajectory: Trajectory, budget: int) -> Decisions:
        """Replay an episode that alone is over the token budget, in less memory if the policy has a way."""
        return self.replay([trajectory])

    def tokens(self, trajectory: Trajectory) -> int:
        """Roughly how many tokens a replay holds in memory. The learner sizes micro-batches by it."""
        return trajectory.states * (len(trajectory.instruction) + self.interface.actions)

    def rate_share(self, weight: str) -> float:
        """Returns the learning rate of the weight of that name, as a share of the stage's."""
        return 1.0

    def word_in_hand(self, memory: Any) -> int | None:
        """Returns the position of the word that an episode has come to in its instruction, if the policy can tell."""
        return None

    def attach(self, world: World) -> None:
        """Get ready to read this world's observations, or refuse it."""
        self.interface.check(world)
        self._require_own_inputs(world)
        self.features, self.object_table = world.features, world.object_features

    @contextmanager
    def attached(self, world: World) -> Iterator[None]:
        """Attaches it to a world for a while. A learner's policy then gets back the tables that it trains on."""
        tables = self.features, self.object_table
        self.attach(world)
        self._world_is_known = True
        try:
            yield
        finally:
            self.features, self.object_table = tables
            self._world_is_known = False

    def require_own_encoders(self) -> None:
        """Refuses frozen frame encoders other than those that it was trained with."""
        if self.trained_on and self.interface.eyes:
            require_same_inputs(self.trained_on, self.interface.eyes.inputs)

    def _require_own_inputs(self, world: World) -> None:
        self.require_own_encoders()
        if self.trained_on:
            require_same_inputs(self.trained_on, shown_inputs(world))

    def _require_fit_env(self, world: World) -> None:
        try:
            self.interface.check_env(world)
            self._require_own_inputs(world)
        except InputError as refusal:
            raise InputError(f"{refusal} {ENV_ADVICE}") from None

    @torch.inference_mode()
    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        """`step` in numpy, without gradients or dropout. In the air, frames first pass through the policy's eyes.

        It refuses the observations of a Gymnasium environment whose words, frames or features are not its own.
        """
        if self.training:
            self.eval()
        if not self._world_is_known and all(memory is None for memory in memories):
            self.require_own_encoders()
            require_readable(observation, self._require_fit_env)
        if self.interface.eyes:
            observation = self.interface.eyes.see(observation, str(self.device))
        with computing_in(self.precision, self.device):
            decisions, memories = self._checked_step(observation, memories)
        return decisions.acting_logits.float().cpu().numpy(), memories

    def _checked_step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        match self.step(observation, memories):
            case (Decisions() as decisions, Sized() as remembered) if len(remembered) == len(memories):
                return decisions.checked(*observation["action_mask"].shape), remembered
        raise InputError(f"{type(self).__name__}.step must return its `Decisions`, and a memory for each episode.")

    @contextmanager
    def as_acting(self) -> Iterator[None]:
        """`eval`, for a replay that needs gradients. cuDNN has none for a recurrent layer outside training."""
        rates = {module: module.dropout for module in self.eval().modules() if isinstance(module, nn.RNNBase)}
        for module in rates:
            module.train().dropout = 0.0
        try:
            yield
        finally:
            for module, rate in rates.items():
                module.eval().dropout = rate

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.parameters()).device

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the policy's device."""
        return on_device(array, self.device)


def joined_observations(trajectories: Sequence[Trajectory]) -> Arrays:
    """Returns every state of every trajectory, in that order."""
    names = trajectories[0].observations
    return {name: np.concatenate([each.observations[name] for each in trajectories]) for name in names}


def with_first_memories(
    observation: Arrays, memories: Sequence[Any], begin: Callable[[list[np.ndarray]], Sequence[Any]]
) -> list[Any]:
    """Returns the memories, with what `begin` makes of its instruction's ids for each episode that has none yet."""
    memories = list(memories)
    starting = [row for row, memory in enumerate(memories) if memory is None]
    if starting:
        instructions = [ids[ids != 0] for ids in observation["instruction"][starting]]
        for row, memory in zip(starting, begin(instructions), strict=True):
            memories[row] = memory
    return memories
