"""The one trainer: for each stage, collect, update, validate and save."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import msgspec
import torch

from gela_agent import Policy, load_policy, save_policy
from gela_agent.checkpoint import Checkpoint
from gela_agent.gela.backbone import Backbone
from gela_agent.transfer import donor_for
from gela_envs import Behaviour
from gela_envs.indoor.features import EDITED_FILES
from gela_envs.indoor.labelling import Evidence
from gela_envs.scores import mean_scores
from gela_training.actors import collectors, require_collectable
from gela_training.collector import Collects, require_some_flown
from gela_training.config import StageName, TrainConfig
from gela_training.interrupts import termination_as_interrupt, uninterrupted
from gela_training.lanes import Lanes, side_by_side
from gela_training.learner import Learner, choose_device
from gela_training.monitor import Monitor, monitoring
from gela_training.pretraining import Pretraining
from gela_training.run import Run, find_checkpoint
from gela_training.splits import derive_seed, open_splits
from gela_training.stages import Supplies, navigation_stages
from gela_training.starting import bert_model, first_policy, read_donor


def train(config: TrainConfig, out: str | Path, resume: bool = False, stop_after: int | None = None) -> Path:
    """Train into the folder `out`, and return the path of the best checkpoint.

    All input is checked before the folder is made. `stop_after` pauses the run once it has made that
    many updates in all; so does Ctrl-C, which is raised again after the run is saved.
    """
    run, config = Run(out), _with_absolute_paths(config)
    if resume:
        run.require_resumable_with(config)
    else:
        run.require_unused()
    device = choose_device(config.device)
    with side_by_side(config.lanes if device.type == "cpu" else 1) as lanes:
        trainer = _Trainer(config, run, device, lanes)
        with (
            run.claimed(config, resume),
            monitoring(run.curves, trainer.progress.total, trainer.planned_steps) as monitor,
            collectors(config.envs, config.agents, trainer.options) as pool,
            termination_as_interrupt(),  # after Ray has started, which sets a handler of its own
        ):
            trainer.run(pool, monitor, stop_after)
    return find_checkpoint(run.folder)


class _Progress(msgspec.Struct):
    """Where a run stands. It is stored in the notes of its checkpoints."""

    steps: dict[str, int] = {}  # updates made in each stage
    stage: str = ""  # that of the latest update, to which the saved optimiser belongs
    validation_due: bool = False
    best_score: float | None = None
    best_step: int = 0
    best_metrics: dict[str, float] = {}

    @property
    def total(self) -> int:
        return sum(self.steps.values())


class _Trainer:
    def __init__(self, config: TrainConfig, run: Run, device: torch.device, lanes: Lanes) -> None:
        self._config, self._run, self._lanes = config, run, lanes
        resumed = Checkpoint.read(run.last) if run.last.exists() else None
        donor = donor_for(config.task, resumed) if resumed else read_donor(config)
        self._splits = open_splits(config, donor, "cpu" if config.envs else str(device))
        self.options = self._splits[""].training[0].world.options
        require_collectable(config.envs, config.agents, self.options)
        self._policy = first_policy(config, self._splits, donor, resuming=resumed is not None).to(device)
        self._stages = navigation_stages(config, self._splits, run)
        if "pretrain" in self._splits:
            seed = derive_seed(config.seed, "pretrain")
            self._stages["pretrain"] = Pretraining(config.pretrain, self._splits["pretrain"], self._policy, seed)
        self._pretrained = donor is not None or "pretrain" in self._splits
        self.planned_steps = sum(stage.steps for stage in config.active_stages.values())
        self.progress = msgspec.convert(resumed.notes, _Progress) if resumed else _Progress()
        self._learner: Learner | None = None
        if resumed and self.progress.stage in self._stages:
            self._learner = self._new_learner(self.progress.stage)
            self._learner.load_state_dict(resumed.extra_tensors)
        self._saved_at = time.monotonic()

    def run(self, pool: Collects, monitor: Monitor, stop_after: int | None) -> None:
        monitor.say(self._summary())
        try:
            self._validate_if_due(pool, monitor)
            for name, stage in self._config.active_stages.items():
                while self.progress.steps.get(name, 0) < stage.steps:
                    if stop_after is not None and self.progress.total >= stop_after:
                        return
                    self._update(name, pool, monitor)
                    self._validate_if_due(pool, monitor)
                    if time.monotonic() - self._saved_at > self._config.save_every_s:
                        self._save()
        finally:
            self._save()

    def _update(self, name: str, pool: Collects, monitor: Monitor) -> None:
        progress, stage, settings = self.progress, self._stages[name], self._config.active_stages[name]
        step = progress.steps.get(name, 0)
        learner = self._learner if self._learner and progress.stage == name else self._new_learner(name)
        objectives = stage.objectives(step, Supplies(pool, self._policy, progress.total, self._best))
        figures = learner.backpropagate(objectives, derive_seed(self._config.seed, name, step))
        done = step + 1
        with uninterrupted():
            learner.apply(step)
            self._learner, progress.stage, progress.steps[name] = learner, name, done
            regular = done % settings.validate_every == 0 or done == settings.steps
            progress.validation_due = regular or stage.validates_after(done)
        monitor.updated(name, progress.total, figures | {"learning_rate": settings.rate_at(step)})

    def _validate_if_due(self, pool: Collects, monitor: Monitor) -> None:
        progress, name = self.progress, self.progress.stage
        if not (progress.validation_due and name in self._stages):
            return
        if (figures := self._stages[name].own_validation(pool)) is None:
            self._judge_navigation(name, pool, monitor)
            return
        with uninterrupted():
            save_policy(self._policy, self._run.pretrained, {"step": progress.total, "validation": figures})
            progress.validation_due = False
            self._save()
        monitor.validated_tasks(name, progress.total, figures)

    def _judge_navigation(self, stage: str, pool: Collects, monitor: Monitor) -> None:
        progress, episodes = self.progress, self._splits[stage].validation
        behaviour = Behaviour(greedy=True, keep_observations=False)
        job = episodes.job(episodes.episodes.tolist(), behaviour, self._config.validation.collisions)
        metrics = mean_scores(
            [trajectory.metrics for trajectory in require_some_flown(pool.collect(job, self._policy))]
        )
        score = sum(metrics[name] for name in self._config.validation.metrics)
        best = progress.best_score is None or score > progress.best_score
        with uninterrupted():
            if best:
                save_policy(self._policy, self._run.best, {"step": progress.total, "validation": metrics})
                progress.best_score, progress.best_step, progress.best_metrics = (score, progress.total, metrics)
            progress.validation_due = False
            self._save()
        monitor.validated(stage, progress.total, metrics, best)

    def _best(self) -> tuple[Policy, int]:
        if self.progress.best_score is None:
            return self._policy, self.progress.total
        return load_policy(self._run.best, str(self._policy.device)), self.progress.best_step

    def _save(self) -> None:
        with uninterrupted():
            moments = self._learner.state_dict() if self._learner else {}
            save_policy(self._policy, self._run.last, msgspec.to_builtins(self.progress), moments)
        self._saved_at = time.monotonic()

    def _new_learner(self, stage: str) -> Learner:
        self._policy.attach(self._splits[stage].training[0].world)
        if isinstance(self._policy, Backbone):
            self._policy.set_pretraining(self._config.pretrain.feature_dropout if stage == "pretrain" else None)
        return Learner(self._policy, getattr(self._config, stage), self._config.micro_batch_tokens, self._lanes)

    def _summary(self) -> str:
        config, weights = self._config, list(self._policy.parameters())
        held_out, splits = config.validation.held_out_scenes, self._splits[""]
        summary = (
            f"Training {sum(map(torch.numel, weights)):,} weights on {self._policy.device}, with "
            f"{sum(len(pool.episodes) for pool in splits.training):,} episodes from "
            f"{config.data or 'the built-in scenes'}. Validating on {len(splits.validation.episodes):,} of "
            f"{f'{held_out} held-out training scenes' if held_out else config.validation.split}."
        )
        if isinstance(self._policy, Backbone) and (
            taken := asdict(self._policy.config).items() - asdict(config.model).items()
        ):
            summary += f"\nThe first weights set {', '.join(f'{name} to {value}' for name, value in sorted(taken))}."
        if not self._pretrained and not all(weight.requires_grad for weight in weights):
            summary += "\nWarning: parts of the model are frozen at random weights. Give --init, or unfreeze them."
        return summary


def _with_absolute_paths(config: TrainConfig) -> TrainConfig:
    """So that the stored config means the same from any folder."""

    def absolute(path: str | None, *keywords: str) -> str | None:
        return path if path is None or path in keywords else str(Path(path).expanduser().absolute())

    model = config.eyes.colour_model
    scheme, _, scenes = (config.simulator or "").partition("://")
    stages: dict[str, Any] = {name: getattr(config, name) for name in get_args(StageName)}
    stages["pretrain"] = replace(config.pretrain, labels=absolute(config.pretrain.labels, *get_args(Evidence)))
    return replace(
        config,
        **{name: replace(stage, features=absolute(stage.features)) for name, stage in stages.items()},
        data=absolute(config.data),
        features=absolute(config.features, "none"),
        mix_features=absolute(config.mix_features, *EDITED_FILES),
        init=config.init if bert_model(config.init) else absolute(config.init),
        simulator=f"unreal://{absolute(scenes)}" if scheme == "unreal" and scenes else config.simulator,
        eyes=replace(
            config.eyes,
            depth_weights=absolute(config.eyes.depth_weights),
            colour_model=str(absolute(model)) if Path(model).expanduser().is_dir() else model,
        ),
    )
