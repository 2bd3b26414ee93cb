"""The pre-training stage: each step draws one proxy task, and a batch for it alone."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from gela_agent import Interface, Policy
from gela_agent import proxy_tasks as tasks
from gela_agent.backbone.policy import Backbone
from gela_agent.grounding.entity_landmark import Form, GroundingLoss
from gela_agent.interface import ProxySizes
from gela_agent.proxy_tasks import BoxFrame, EntityGrounding
from gela_core.errors import InputError, require_at_least, require_between
from gela_core.files import absolute
from gela_core.settings import only_with
from gela_envs import WorldOptions
from gela_envs.contracts.landmarks import Landmarks, PhraseKind
from gela_envs.indoor.labels import Evidence
from gela_training.data.collector import Collects
from gela_training.data.demonstrations import Demonstrations, open_labels
from gela_training.data.splits import Pool, Splits
from gela_training.stages.stage import Stage, StageConfig, StageSetup, StepContext

_TASKS: dict[str, type[tasks.ProxyTask]] = {
    "mlm": tasks.MaskedWords,
    "mrc": tasks.MaskedSteps,
    "itm": tasks.TrajectoryMatching,
    "sap": tasks.NextAction,
    "sar": tasks.ActionRegression,
    "sprel": tasks.SpatialRelations,
}
_PROXY_TASKS = (*_TASKS, "gel")
_PHRASE_PLACES = 100  # of the released EPP head; ours grows beyond that with the texts
_VALIDATION_SEED = 0  # the same samples at every validation, and in every run
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PretrainConfig(StageConfig):
    """Proxy tasks on the teacher's episodes. Each step draws one task by the weights; 0 leaves a task out."""

    betas: tuple[float, float] = (0.9, 0.98)
    epsilon: float = 1e-6
    decay_vectors: bool = False
    clip_norm: float = 5.0

    mlm: float = 5.0  # masked words
    mrc: float = 2.0  # the image classes of masked steps; it needs features with logits
    itm: float = 2.0  # matching the instruction with its path
    sap: float = 1.0  # the next action
    sar: float = 1.0  # its angles, and the progress so far
    sprel: float = 1.0  # the angles between views
    gel: float = 2.0  # the grounding losses, from one pass

    grounding: tuple[GroundingLoss, ...] = ("epp", "lbp", "elsa")  # with none, the other tasks take their steps
    form: Form = "code"  # of those losses: as the released code computes them, or as the paper writes them
    box_frame: BoxFrame = "agent"  # "world" is the released code's, whose x a model can only learn by heart
    phrases: PhraseKind = "all"
    # A folder of {split}_gel.jsonl, by default R2R/annotations/pretrain; or what to make labels from:
    # "captions", "views" or "objects".
    labels: str | None = None
    splits: tuple[str, ...] = ()  # pooled, in place of the run's split and extra_split; the first has the labels
    max_tokens: int | None = only_with("features", 100)  # None is the run's
    feature_dropout: float = 0.0
    validation_samples: int = 512  # for each task
    # If above 0, the flights come from DAgger's round 0 and are never flown again, and each gives so many samples.
    samples_per_stored_flight: int = only_with("simulator", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, **{name: getattr(self, name) for name in _PROXY_TASKS})
        require_at_least(1, validation_samples=self.validation_samples)
        require_between(0, 0.99, feature_dropout=self.feature_dropout)
        require_at_least(0, samples_per_stored_flight=self.samples_per_stored_flight)
        if self.uses_store and self.splits:
            raise InputError("The store holds only the run's split. Leave out pre-training's `splits`.")
        if self.objectives:
            raise InputError("Pre-training replays no whole episodes, so give `objectives` to another stage.")
        if not self.task_weights:
            raise InputError("Pre-training needs a task whose weight is above 0.")

    @property
    def task_weights(self) -> dict[str, float]:
        weights = {name: getattr(self, name) for name in _PROXY_TASKS if name != "gel" or self.grounding}
        return {name: weight for name, weight in weights.items() if weight}

    @property
    def split_names(self) -> tuple[str, ...]:
        return self.splits

    @property
    def uses_store(self) -> bool:
        return self.samples_per_stored_flight > 0

    def build(self, setup: StageSetup) -> Stage:
        return Pretraining(self, setup)

    def world_options(self, options: WorldOptions) -> WorldOptions:
        options = super().world_options(options)
        if not options.task.has("features"):
            return options
        longest = {"max_tokens": self.max_tokens} if self.max_tokens else {}
        return options.changed(mix_features=None, teacher="reference", **longest)

    def interface(self, interface: Interface, splits: Splits) -> Interface:
        world, classes = splits.training[0].world, 0
        if self.mrc and world.options.task.has("features"):
            classes = world.features.logits.shape[2] if world.features else 0
            if not classes:
                raise InputError(
                    f"MRC predicts image classes, but {world.features.paths[0] if world.features else 'geometry'} has "
                    "no logits. Pass --pretrain.mrc 0, or give --pretrain.features a file from `gela features images`."
                )
        earlier, tokens = interface.proxy or ProxySizes(_PHRASE_PLACES, 0), Interface.of(world).max_tokens
        return replace(
            interface, proxy=ProxySizes(max(earlier.phrase_places, tokens), classes or earlier.image_classes)
        )

    def anchored(self) -> StageConfig:
        is_folder = self.labels is not None and self.labels not in get_args(Evidence)
        return StageConfig.anchored(replace(self, labels=absolute(str(self.labels))) if is_folder else self)


@dataclass(frozen=True)
class ProxyBatch:
    """One of pre-training's tasks, averaged over its units."""

    task: tasks.ProxyTask
    items: Sequence[tasks.Sample]

    def tokens(self, policy: Policy, item: tasks.Sample) -> int:
        return sum(map(self.task.policy.moment_tokens, item.moments))

    def take(self, policy: Policy, part: Sequence[tasks.Sample], budget: int) -> dict[str, Tensor]:
        units = sum(sample.units for sample in self.items)
        return {name: total / units for name, total in self.task.score(part).items() if name != tasks.ACCURACY}


@dataclass(frozen=True)
class _Lesson:
    """A task, and where its samples come from."""

    task: tasks.ProxyTask
    source: Demonstrations
    odds: np.ndarray  # of each episode, summed up to it

    def batch(self, size: int, rng: np.random.Generator, collectors: Collects) -> ProxyBatch:
        draws = rng.integers(self.odds[-1], size=max(int(size * self.task.batch_share), 1))
        walks = self.source.walks(np.searchsorted(self.odds, draws, side="right"), collectors)
        return ProxyBatch(self.task, list(self.task.samples(walks, rng)))


class Pretraining(Stage):
    def __init__(self, config: PretrainConfig, setup: StageSetup) -> None:
        super().__init__(config, setup)
        policy = setup.policy
        if not isinstance(policy, Backbone):
            raise InputError("Only GELA and the map policy can be pre-trained. Pass --pretrain.steps 0.")
        self._policy = policy
        weights = config.task_weights
        main, held_out = setup.splits.training[0], setup.splits.validation
        if policy.interface.eyes and (indoor := weights.keys() - {"sap", "gel"}):
            raise InputError(f"In the air, the proxy tasks are sap and gel. Pass --pretrain.{min(indoor)} 0.")
        self.files: list[Path] = []
        labels = self._labels(main) if "gel" in weights else None
        self._lessons = self._plan(setup.splits.training, labels, training=True)
        if labels and held_out.world.source != main.world.source:
            labels = self._labels(held_out)
        self._tests = self._plan([held_out], labels, training=False)
        self._chances = np.array(list(weights.values())) / sum(weights.values())

    def begin(self) -> None:
        super().begin()
        self._policy.set_pretraining(self.config.feature_dropout)

    def batches(self, context: StepContext) -> list[ProxyBatch]:
        rng = np.random.default_rng([self.setup.seed, context.step])
        while True:  # a small batch can come out empty
            lesson = self._lessons[rng.choice(len(self._lessons), p=self._chances)]
            if self.config.uses_store:
                batch = self._stored_batch(lesson.task, rng, context)
            else:
                batch = lesson.batch(self.config.batch_size, rng, context.collectors)
            if batch.items:
                return [batch]

    def _stored_batch(self, task: tasks.ProxyTask, rng: np.random.Generator, context: StepContext) -> ProxyBatch:
        config, repeats = self.config, self.config.samples_per_stored_flight
        world = self.setup.splits.training[0].world
        # Only a group's leader draws from the store, and `rng` must stay the same in every learner.
        own = np.random.default_rng(rng.integers(2**62))
        count = math.ceil(config.batch_size / repeats)
        flights = self.setup.rounds.sample(1, count, own, config.collisions, context.collectors, context.best)
        return ProxyBatch(task, list(task.samples([tasks.Walk(each, world) for each in flights] * repeats, rng)))

    @torch.no_grad()
    def own_validation(self, collectors: Collects) -> dict[str, float]:
        """Returns each loss, and each accuracy that there is, on fixed samples of the validation episodes."""
        self._policy.eval()
        figures: dict[str, float] = {}
        size = self.config.batch_size
        for name, test in zip(self.config.task_weights, self._tests, strict=True):
            rng, units = np.random.default_rng(_VALIDATION_SEED), 0
            sums: Counter[str] = Counter()
            for _ in range(math.ceil(self.config.validation_samples / size)):
                if samples := test.batch(size, rng, collectors).items:
                    sums.update({figure: total.item() for figure, total in test.task.score(samples).items()})
                    units += sum(sample.units for sample in samples)
            figures |= {f"{name}_{key}" if key == tasks.ACCURACY else key: total / units for key, total in sums.items()}
        return figures

    def _labels(self, pool: Pool) -> Landmarks:
        labels = open_labels(pool.world, self._policy.interface, self.config.labels, self.config.phrases)
        if labels is None:
            raise InputError(
                f"{pool.world.options.task.title} has no grounding labels. Pass --pretrain.gel 0; or pre-train on R2R, "
                "and start from that with --init."
            )
        if path := getattr(labels, "path", None):
            self.files.append(path)
        for reason, count in labels.skipped.items():
            _log.warning("Skipped %d label(s) of %s: %s.", count, pool.world.options.split, reason)
        return labels

    def _plan(self, pools: list[Pool], labels: Landmarks | None, training: bool) -> list[_Lesson]:
        config = self.config
        source = Demonstrations(pools, config.collisions)
        lessons = []
        for name in config.task_weights:
            if name == "gel" and labels:
                task: tasks.ProxyTask = EntityGrounding(
                    self._policy, training, labels, config.grounding, config.form, config.box_frame
                )
                odds = labels.counts[pools[0].episodes]
            else:
                task = _TASKS[name](self._policy, training)
                odds = source.steps if task.per_step else np.ones_like(source.steps)
            if not odds.any():
                raise InputError(f"No episode in use of {pools[0].world.source} has a usable label. Give others.")
            lessons.append(_Lesson(task, source, odds.cumsum()))
        return lessons
