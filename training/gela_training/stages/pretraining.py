"""The pre-training stage: each step draws one proxy task, and a batch for it alone."""

import logging
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from gela_agent import Policy
from gela_agent.backbone.policy import Backbone
from gela_agent.proxy import tasks
from gela_agent.proxy.grounding import Grounding
from gela_core import InputError
from gela_envs.landmarks import Landmarks
from gela_training.config.train import PretrainConfig
from gela_training.data.collector import Collects
from gela_training.data.demonstrations import Demonstrations
from gela_training.data.labels import open_labels
from gela_training.data.splits import Pool, Splits
from gela_training.stages.navigation import Stage, StepContext
from gela_training.stages.objectives import Objective, ProxyBatch

_TASKS: dict[str, type[tasks.Task]] = {
    "mlm": tasks.MaskedWords,
    "mrc": tasks.MaskedSteps,
    "itm": tasks.Matching,
    "sap": tasks.NextAction,
    "sar": tasks.ActionRegression,
    "sprel": tasks.SpatialRelations,
}
_VALIDATION_SEED = 0  # the same samples at every validation, and in every run


@dataclass(frozen=True)
class _Lesson:
    """A task, and where its samples come from."""

    task: tasks.Task
    source: Demonstrations
    odds: np.ndarray  # of each episode, summed up to it

    def batch(self, size: int, rng: np.random.Generator, collectors: Collects) -> ProxyBatch:
        draws = rng.integers(self.odds[-1], size=max(int(size * self.task.batch_share), 1))
        walks = self.source.walks(np.searchsorted(self.odds, draws, side="right"), collectors)
        return ProxyBatch(self.task, list(self.task.samples(walks, rng)))


class Pretraining(Stage):
    def __init__(self, config: PretrainConfig, splits: Splits, policy: Policy, seed: int) -> None:
        if not isinstance(policy, Backbone):
            raise InputError("Only GELA can be pre-trained. Pass --pretrain.steps 0.")
        self._config, self._policy, self._seed = config, policy, seed
        weights, (main, *_), judge = config.task_weights, splits.training, splits.validation
        if policy.interface.task == "aerial" and (indoor := weights.keys() - {"sap", "gel"}):
            raise InputError(f"In the air, the proxy tasks are sap and gel. Pass --pretrain.{min(indoor)} 0.")
        labels = self._labels(main) if "gel" in weights else None
        self._lessons = self._plan(splits.training, labels, training=True)
        if labels and judge.world.dataset.path != main.world.dataset.path:
            labels = self._labels(judge)
        self._tests = self._plan([judge], labels, training=False)
        self._chances = np.array(list(weights.values())) / sum(weights.values())

    def objectives(self, step: int, context: StepContext) -> list[Objective]:
        rng = np.random.default_rng([self._seed, step])
        while True:  # a small batch can come out empty
            lesson = self._lessons[rng.choice(len(self._lessons), p=self._chances)]
            if (batch := lesson.batch(self._config.batch_size, rng, context.collectors)).items:
                return [batch]

    @torch.no_grad()
    def own_validation(self, collectors: Collects) -> dict[str, float]:
        """Each loss, and each accuracy that there is, on fixed samples of the validation episodes."""
        self._policy.eval()
        figures: dict[str, float] = {}
        size = self._config.batch_size
        for name, test in zip(self._config.task_weights, self._tests, strict=True):
            rng, units = np.random.default_rng(_VALIDATION_SEED), 0
            sums: Counter[str] = Counter()
            for _ in range(-(-self._config.validation_samples // size)):
                if samples := test.batch(size, rng, collectors).items:
                    sums.update({figure: total.item() for figure, total in test.task.score(samples).items()})
                    units += sum(sample.units for sample in samples)
            figures |= {f"{name}_{key}" if key == tasks.ACCURACY else key: total / units for key, total in sums.items()}
        return figures

    def _labels(self, pool: Pool) -> Landmarks:
        labels = open_labels(pool.world, self._policy.interface, self._config.labels, self._config.phrases)
        for reason, count in labels.skipped.items():
            logging.getLogger(__name__).warning(
                "Skipped %d label(s) of %s: %s.", count, pool.world.options.split, reason
            )
        return labels

    def _plan(self, pools: list[Pool], labels: Landmarks | None, training: bool) -> list[_Lesson]:
        config, source, lessons = self._config, Demonstrations(pools, self._config.collisions), []
        for name in config.task_weights:
            if name == "gel" and labels:
                task: tasks.Task = Grounding(
                    self._policy, training, labels, config.grounding, config.form, config.box_frame
                )
                odds = labels.counts[pools[0].episodes]
            else:
                task = _TASKS[name](self._policy, training)
                odds = source.steps if task.per_step else np.ones_like(source.steps)
            if not odds.any():
                raise InputError(f"No episode in use of {pools[0].world.dataset.path} has a usable label. Give others.")
            lessons.append(_Lesson(task, source, odds.cumsum()))
        return lessons
