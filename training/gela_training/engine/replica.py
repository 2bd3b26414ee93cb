"""One learner's copy of a run: the policy, the stages, the optimiser and how far they have come."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import torch

from gela_agent import Policy, save_policy
from gela_agent.backbone.layers import compile_feed_forward
from gela_agent.inputs import frame_inputs, text_inputs
from gela_agent.loading import read_with_run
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
from gela_training.engine.learner import Learner
from gela_training.engine.lent_store import lent_store
from gela_training.engine.replay_threads import ONE_THREAD, ReplayThreads
from gela_training.engine.run_inputs import RunInputs
from gela_training.engine.run_splits import open_splits
from gela_training.engine.stage_states import StageStates
from gela_training.stages.objectives import Batch, find_objective
from gela_training.stages.rounds import Rounds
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
        self.config, self.group, self._threads = config, group, threads
        resumed = read_with_run(last) if last.exists() else None
        initial = resumed_weights(config, resumed) if resumed else read_initial_weights(config)
        self.splits = open_splits(config, initial, config.device if config.envs else str(device))
        self.options = self.splits[""].training[0].world.options
        require_collectable(config.envs, config.agents, self.options)
        self.policy = initial_policy(config, self.splits, initial, resuming=resumed is not None).to(device)
        self.policy.precision = config.precision
        if config.compile:
            compile_feed_forward(self.policy)
        kept, seed = config.store_settings, derive_seed(config.seed, "rounds")
        rounds = Rounds(
            store, seed, kept.teacher_episodes, kept.store_limit_gb, lambda: lent_store(config, self.splits)
        )
        self.stages: dict[str, Stage] = {}
        for name, stage in config.active_stages.items():
            seed = derive_seed(config.seed, name)
            self.stages[name] = stage.build(
                StageSetup(self.policy, seed, self.splits[name], rounds, config.inflection_weight, threads.count)
            )
        self._configs = config.active_stages
        self._more = {
            name: [find_objective(str(each)) for each in stage.objectives] for name, stage in self._configs.items()
        }
        self.progress = msgspec.convert(resumed.notes, RunProgress) if resumed else RunProgress()
        self._states = StageStates(self.progress.stage_states, resumed.extra_tensors if resumed else {})
        self._states.restore(self.stages)
        self._learner: Learner | None = None
        self._pretrained_models = frame_inputs(self.policy.interface) | text_inputs(self.policy.config)
        self._record_inputs("")
        if resumed and self.progress.stage in self.stages:
            self._learner = self._new_learner(self.progress.stage)
            self._learner.load_state_dict(resumed.extra_tensors)
        if not resumed:
            require_nothing_frozen_at_random(config, self.policy, initial)

    @cached_property
    def inputs(self) -> RunInputs:
        return RunInputs(self.config, self.splits, self.stages, self.policy)

    def update(self, name: str, pool: Collects, best: Callable[[], tuple[Policy, int]]) -> dict[str, float]:
        """Take a stage's next step, and return its figures."""
        progress, stage, settings = self.progress, self.stages[name], self._configs[name]
        step, shared = progress.steps.get(name, 0), GroupCollectors(self.group, pool, self.config.envs > 0)
        learner = self._learner if self._learner and progress.stage == name else self._new_learner(name)
        batches = [
            replace(each, objectives=[*each.objectives, *self._more[name]]) if isinstance(each, Batch) else each
            for each in stage.batches(StepContext(step, shared, progress.total, best))
        ]
        figures = learner.backpropagate(batches, derive_seed(self.config.seed, name, step))
        done = step + 1
        with uninterrupted():
            self._states.note(name, stage)
            learner.apply(step)
            self._learner, progress.stage, progress.steps[name] = learner, name, done
            regular = done % settings.validate_every == 0 or done == settings.steps
            progress.validation_due = regular or stage.validates_after(done)
        return figures | stage.figures() | {"learning_rate": settings.rate_at(step)}

    def save(self, last: Path) -> None:
        moments = self._learner.state_dict() if self._learner else {}
        save_policy(self.policy, last, msgspec.to_builtins(self.progress), moments | self._states.tensors)

    def _record_inputs(self, stage: str) -> None:
        """A stage may have features of its own, and a checkpoint is for those that it was last trained on."""
        self.policy.trained_on = shown_inputs(self.splits[stage].training[0].world) | self._pretrained_models

    def _new_learner(self, stage: str) -> Learner:
        self._record_inputs(stage)
        self.stages[stage].begin()
        return Learner(self.policy, self._configs[stage], self.config.micro_batch_tokens, self._threads, self.group)
