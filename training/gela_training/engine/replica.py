"""One learner's copy of a run: the policy, the stages, the optimiser and how far they have come."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from gela_agent import save_policy
from gela_agent.backbone.layers import compile_feed_forward
from gela_agent.checkpoint import frame_inputs, text_inputs
from gela_agent.loading import read_with_run
from gela_core import InputError
from gela_core.identity.digests import shown_inputs
from gela_core.seeds import derive_seed
from gela_core.signals import uninterrupted
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Collects
from gela_training.distributed.actors import require_collectable
from gela_training.distributed.learner_group import ALONE, GroupCollectors, LearnerGroup
from gela_training.engine.initial_policy import (
    initial_policy,
    read_initial_weights,
    require_nothing_frozen_at_random,
    resumed_weights,
)
from gela_training.engine.learner import ONE_THREAD, Learner, ReplayThreads
from gela_training.engine.run_inputs import RunInputs, lent_store
from gela_training.engine.run_splits import open_splits
from gela_training.stages.objectives import Batch, find_objective
from gela_training.stages.rounds import Best, Rounds
from gela_training.stages.stage import Stage, StageSetup, StepContext


class RunProgress(msgspec.Struct):
    """Where a run stands. It is stored in the notes of its checkpoints."""

    steps: dict[str, int] = {}  # updates made in each stage
    stage: str = ""  # that of the latest update, to which the saved optimiser belongs
    validation_due: bool = False
    best_score: float | None = None
    best_step: int = 0
    stage_states: dict[str, dict[str, Any]] = {}  # all but their tensors

    @property
    def total(self) -> int:
        return sum(self.steps.values())


class Replica:
    def __init__(
        self,
        config: TrainConfig,
        last: Path,
        store: Path | None,
        device: torch.device,
        threads: ReplayThreads = ONE_THREAD,
        group: LearnerGroup = ALONE,
    ) -> None:
        """Reads and checks all the input. It resumes from `last` if that exists. Only a group's leader has a store."""
        self.config = config
        self.group = group
        self._threads = threads
        resumed = read_with_run(last) if last.exists() else None
        initial = resumed_weights(config, resumed) if resumed else read_initial_weights(config)
        self.splits = open_splits(config, initial, config.device if config.envs else str(device))
        self.options = self.splits[""].training[0].world.options
        require_collectable(config.envs, config.agents, self.options)
        self.policy = initial_policy(config, self.splits, initial, resuming=resumed is not None).to(device)
        self.policy.precision = config.precision
        if config.compile:
            compile_feed_forward(self.policy)
        dagger = config.store_settings
        find_lender = partial(lent_store, config, self.splits)
        rounds_seed = derive_seed(config.seed, "rounds")
        rounds = Rounds(store, rounds_seed, dagger.teacher_episodes, dagger.store_limit_gb, find_lender)
        self._configs = config.active_stages
        self.stages: dict[str, Stage] = {}
        self._objectives = {}  # that each stage's config adds to its batches
        for name, stage in self._configs.items():
            seed = derive_seed(config.seed, name)
            setup = StageSetup(self.policy, seed, self.splits[name], rounds, config.inflection_weight, threads.count)
            self.stages[name] = stage.build(setup)
            self._objectives[name] = [find_objective(str(each)) for each in stage.objectives]

        self.progress = RunProgress()
        self._stage_tensors: dict[str, Tensor] = {}
        self._learner: Learner | None = None
        self._pretrained_models = frame_inputs(self.policy.interface) | text_inputs(self.policy.config)
        self._record_inputs("")
        if resumed:
            self._resume(msgspec.convert(resumed.notes, RunProgress), resumed.extra_tensors)
        else:
            require_nothing_frozen_at_random(config, self.policy, initial)

    def _resume(self, progress: RunProgress, tensors: Mapping[str, Tensor]) -> None:
        self.progress = progress
        self._stage_tensors = {name: tensor for name, tensor in tensors.items() if name.startswith("stage.")}
        for name in self.stages.keys() & progress.stage_states.keys():
            self._restore_state(name)
        if progress.stage in self.stages:
            self._learner = self._new_learner(progress.stage)
            self._learner.load_state_dict(tensors)

    @cached_property
    def inputs(self) -> RunInputs:
        return RunInputs(self.config, self.splits, self.stages, self.policy)

    def update(self, name: str, pool: Collects, best: Best) -> dict[str, float]:
        """Take a stage's next step, and return its figures."""
        progress, stage, settings = self.progress, self.stages[name], self._configs[name]
        step = progress.steps.get(name, 0)
        shared = GroupCollectors(self.group, pool, has_actors=self.config.envs > 0)
        learner = self._learner if self._learner and progress.stage == name else self._new_learner(name)
        batches = [
            replace(each, objectives=[*each.objectives, *self._objectives[name]]) if isinstance(each, Batch) else each
            for each in stage.batches(StepContext(step, shared, progress.total, best))
        ]
        figures = learner.backpropagate(batches, derive_seed(self.config.seed, name, step))
        done = step + 1
        with uninterrupted():
            self._note_state(name)
            learner.apply(step)
            self._learner = learner
            progress.stage = name
            progress.steps[name] = done
            regular = done % settings.validate_every == 0 or done == settings.steps
            progress.validation_due = regular or stage.validates_after(done)
        return figures | stage.figures() | {"learning_rate": settings.rate_at(step)}

    def save(self, last: Path) -> None:
        moments = self._learner.state_dict() if self._learner else {}
        save_policy(self.policy, last, msgspec.to_builtins(self.progress), moments | self._stage_tensors)

    def _record_inputs(self, stage: str) -> None:
        """A stage may have features of its own, and a checkpoint is for those that it was last trained on."""
        self.policy.trained_on = shown_inputs(self.splits[stage].training[0].world) | self._pretrained_models

    def _new_learner(self, stage: str) -> Learner:
        self._record_inputs(stage)
        self.stages[stage].begin()
        return Learner(self.policy, self._configs[stage], self.config.micro_batch_tokens, self._threads, self.group)

    def _note_state(self, name: str) -> None:
        """Copies a stage's state at an update, since a run may be stopped and saved part of the way to the next."""
        state = self.stages[name].state_dict()
        if not state and name not in self.progress.stage_states:
            return
        tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        values = {key: _as_saved(name, key, value) for key, value in state.items() if key not in tensors}
        self.progress.stage_states[name] = values
        prefix = f"stage.{name}."
        self._stage_tensors = {key: value for key, value in self._stage_tensors.items() if not key.startswith(prefix)}
        self._stage_tensors |= {prefix + key: value.detach().clone() for key, value in tensors.items()}

    def _restore_state(self, name: str) -> None:
        state = deepcopy(self.progress.stage_states[name])
        prefix = f"stage.{name}."
        for key, tensor in self._stage_tensors.items():
            if key.startswith(prefix):
                state[key.removeprefix(prefix)] = tensor.to(self.policy.device, copy=True)
        self.stages[name].load_state_dict(state)


def _as_saved(stage: str, key: str, value: Any) -> Any:
    with suppress(TypeError):
        saved = msgspec.json.decode(msgspec.json.encode(value))
        if saved == value:
            return saved
    raise InputError(
        f"`{key}` in the state of the stage {stage} would not come back the same. Keep it as a tensor, or as JSON's "
        "values: finite numbers, text, None, lists, and dicts whose keys are text."
    )
