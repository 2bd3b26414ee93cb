"""One learner's copy of a run: the policy, the stages, the optimiser and how far they have come."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import torch

from gela_agent import Policy, save_policy
from gela_agent.backbone.layers import compile_feed_forward
from gela_agent.backbone.policy import Backbone
from gela_agent.checkpoint import Checkpoint
from gela_agent.initial_weights import weights_from
from gela_core.seeds import derive_seed
from gela_core.signals import uninterrupted
from gela_training.config.train import TrainConfig
from gela_training.data.collector import Collects
from gela_training.data.splits import open_splits
from gela_training.distributed.actors import require_collectable
from gela_training.distributed.learner_group import ALONE, GroupCollectors, LearnerGroup
from gela_training.engine.initial_policy import initial_policy, read_initial_weights
from gela_training.engine.learner import Learner
from gela_training.engine.replay_threads import ONE_THREAD, ReplayThreads
from gela_training.stages.navigation import StepContext, navigation_stages
from gela_training.stages.pretraining import Pretraining


class Progress(msgspec.Struct):
    """Where a run stands. It is stored in the notes of its checkpoints."""

    steps: dict[str, int] = {}  # updates made in each stage
    stage: str = ""  # that of the latest update, to which the saved optimiser belongs
    validation_due: bool = False
    best_score: float | None = None
    best_step: int = 0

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
        resumed = Checkpoint.read(last) if last.exists() else None
        initial = weights_from(config.task, config.eyes, resumed) if resumed else read_initial_weights(config)
        self.splits = open_splits(config, initial, "cpu" if config.envs else str(device))
        self.options = self.splits[""].training[0].world.options
        require_collectable(config.envs, config.agents, self.options)
        self.policy = initial_policy(config, self.splits, initial, resuming=resumed is not None).to(device)
        self.policy.precision = config.precision
        if config.compile:
            compile_feed_forward(self.policy)
        self.stages = navigation_stages(config, self.splits, store)
        if "pretrain" in self.splits:
            seed = derive_seed(config.seed, "pretrain")
            self.stages["pretrain"] = Pretraining(config.pretrain, self.splits["pretrain"], self.policy, seed)
        self.pretrained = initial is not None or "pretrain" in self.splits
        self.progress = msgspec.convert(resumed.notes, Progress) if resumed else Progress()
        self._learner: Learner | None = None
        if resumed and self.progress.stage in self.stages:
            self._learner = self._new_learner(self.progress.stage)
            self._learner.load_state_dict(resumed.extra_tensors)

    def update(self, name: str, pool: Collects, best: Callable[[], tuple[Policy, int]]) -> dict[str, float]:
        """Take a stage's next step, and return its figures."""
        progress, stage, settings = self.progress, self.stages[name], self.config.active_stages[name]
        step, shared = progress.steps.get(name, 0), GroupCollectors(self.group, pool, self.config.envs > 0)
        learner = self._learner if self._learner and progress.stage == name else self._new_learner(name)
        objectives = stage.objectives(step, StepContext(shared, self.policy, progress.total, best))
        figures = learner.backpropagate(objectives, derive_seed(self.config.seed, name, step))
        done = step + 1
        with uninterrupted():
            learner.apply(step)
            self._learner, progress.stage, progress.steps[name] = learner, name, done
            regular = done % settings.validate_every == 0 or done == settings.steps
            progress.validation_due = regular or stage.validates_after(done)
        return figures | {"learning_rate": settings.rate_at(step)}

    def save(self, last: Path) -> None:
        moments = self._learner.state_dict() if self._learner else {}
        save_policy(self.policy, last, msgspec.to_builtins(self.progress), moments)

    def _new_learner(self, stage: str) -> Learner:
        self.policy.attach(self.splits[stage].training[0].world)
        if isinstance(self.policy, Backbone):
            self.policy.set_pretraining(self.config.pretrain.feature_dropout if stage == "pretrain" else None)
        return Learner(
            self.policy, getattr(self.config, stage), self.config.micro_batch_tokens, self._threads, self.group
        )
