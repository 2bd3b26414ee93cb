"""Grounding with no labels: the words of an instruction are a translation of the views along its route."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor

from gela_agent import MapPolicy, Policy
from gela_core.errors import InputError, require_at_least
from gela_envs import Behaviour, Trajectory
from gela_training.data.collector import Collects, cut
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext

_VALIDATION_EPISODES = 1024


@dataclass(frozen=True)
class AlignConfig(StageConfig):
    """Teaches a map policy which words each view makes likely, and changes nothing else. It needs alignment_rank."""

    learning_rate: float = 3e-3
    final_rate_share: float = 0.1
    weight_decay: float = 2.0
    decay_vectors: bool = False

    pace: float = 1.8  # after a share s of its steps, a route is taken to be s ** pace through its text
    spread: float = 0.2  # give or take this share of the text
    last_steps: int | None = None  # for instructions that describe only the goal: leave out the steps before these

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0.01, pace=self.pace, spread=self.spread)
        require_at_least(1, last_steps=self.last_steps)
        if self.objectives:
            raise InputError("Aligning takes no decisions, so give `objectives` to another stage.")

    def build(self, setup: StageSetup) -> Stage:
        return Aligning(self, setup)


@dataclass(frozen=True)
class _AlignmentLoss:
    """The loss is in nats for each instruction. At 0, its route says no more of it than the words' frequencies do."""

    policy: MapPolicy
    config: AlignConfig
    items: Sequence[Trajectory]

    def tokens(self, policy: Policy, item: Trajectory) -> int:
        return item.decisions * self.policy.interface.vocabulary_size // self.policy.config.hidden

    def take(self, policy: Policy, part: Sequence[Trajectory], budget: int) -> dict[str, Tensor]:
        described = [_ending(each, self.config.last_steps or each.decisions) for each in part]
        evidence = self.policy.route_evidence(described, self.config.pace, self.config.spread)
        return {"align": -evidence / len(self.items)}


class Aligning(Stage):
    def __init__(self, config: AlignConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        policy = setup.policy
        if not (isinstance(policy, MapPolicy) and policy.alignment_cues):
            raise InputError("Only a map policy with --model.alignment-rank can be aligned. Or pass --align.steps 0.")
        self._policy, self._alignment = policy, policy.alignment_cues.alignment

    def begin(self) -> None:
        super().begin()
        pools = self.setup.splits.training
        self._alignment.count(np.concatenate([pool.world.instruction(n) for pool in pools for n in pool.episodes]))

    def batches(self, context: StepContext) -> list[_AlignmentLoss]:
        return [_AlignmentLoss(self._policy, self.config, self.teacher_episodes(context))]

    @torch.no_grad()
    def own_validation(self, collectors: Collects) -> dict[str, float]:
        pool = self.setup.splits.validation
        episodes = pool.draw(0, 0, min(_VALIDATION_EPISODES, len(pool.episodes)))
        walks = list(collectors.collect(pool.teacher_job(episodes, Behaviour(), False), None))
        loss = _AlignmentLoss(self._policy.eval(), self.config, walks)
        with self._policy.attached(pool.world):
            parts = cut(walks, self.config.batch_size)
            return {"align": sum(loss.take(self._policy, part, 0)["align"].item() for part in parts)}


def _ending(walk: Trajectory, steps: int) -> Trajectory:
    """Returns the walk with only what was seen and done in its last so many decisions."""
    kept = slice(max(walk.decisions - steps, 0), walk.decisions)
    seen = {name: rows[kept] for name, rows in walk.observations.items()}
    return msgspec.structs.replace(walk, observations=seen, actions=walk.actions[kept])
