"""The one trainer: for each stage, collect, update, validate and save."""

import time
from dataclasses import asdict, dataclass, replace

from gela_agent import MapPolicy, Policy, save_policy
from gela_agent.backbone.policy import Backbone
from gela_agent.checkpoint import read_notes
from gela_agent.loading import read_with_run
from gela_core.signals import termination_as_interrupt, uninterrupted
from gela_envs import Behaviour
from gela_envs.scoring.scores import format_scores, mean_scores
from gela_training.data.collector import Collects, require_some_flown
from gela_training.distributed.actors import collectors
from gela_training.engine.replica import Replica
from gela_training.runs.monitor import Monitor, monitoring
from gela_training.runs.run import Run


def lead(replica: Replica, run: Run, stop_after: int | None) -> None:
    """Train to the end, or until the run has made `stop_after` updates or is asked to stop."""
    config = replica.config
    with (
        monitoring(run, config, replica.progress.total) as monitor,
        collectors(config.envs, config.agents, replica.options, config.part_names, config.policy_server) as pool,
        termination_as_interrupt(),
    ):
        _Trainer(replica, run, pool, monitor).run(stop_after)


def follow(replica: Replica, pool: Collects) -> None:
    """Make each update that the group's leader announces."""
    while stage := replica.group.told().decode():
        replica.update(stage, pool, lambda: (replica.policy, replica.progress.total))


@dataclass
class _Trainer:
    _replica: Replica
    _run: Run
    _pool: Collects
    _monitor: Monitor

    def __post_init__(self) -> None:
        self._config = self._replica.config
        self._progress = self._replica.progress
        self._task = self._replica.options.task
        self._saved_at = time.monotonic()
        # A crash can fall between saving the best and saving the last, and a worse one must not then replace it.
        notes = read_notes(self._run.best) if self._run.best.exists() else {}
        if notes.get("step", -1) >= self._progress.best_step:
            self._record_best(notes["step"], notes["validation"])

    def run(self, stop_after: int | None) -> None:
        self._monitor.say(self._summary())
        try:
            self._train(stop_after)
            self._replica.group.told(b"")
        finally:
            self._save()

    def _train(self, stop_after: int | None) -> None:
        self._validate_if_due()
        for name, stage in self._config.active_stages.items():
            while self._progress.steps.get(name, 0) < stage.steps:
                if (stop_after is not None and self._progress.total >= stop_after) or self._run.stop_request.exists():
                    self._monitor.say(f"Paused after {self._progress.total:,} updates. --resume goes on.")
                    return
                self._replica.group.told(name.encode())
                figures = self._replica.update(name, self._pool, self._best)
                self._monitor.updated(name, self._progress.total, figures)
                self._validate_if_due()
                if time.monotonic() - self._saved_at > self._config.save_every_s:
                    self._save()

    def _validate_if_due(self) -> None:
        progress = self._progress
        name = progress.stage
        if not (progress.validation_due and name in self._replica.stages):
            return
        figures = self._replica.stages[name].own_validation(self._pool)
        if figures is None:
            self._judge_navigation(name)
            return
        with uninterrupted():
            save_policy(self._replica.policy, self._run.pretrained, {"step": progress.total, "validation": figures})
            self._monitor.log(f"{name}_validation", progress.total, figures)
            progress.validation_due = False
        self._save()
        self._monitor.validated_tasks(name, progress.total, figures)

    def _judge_navigation(self, stage: str) -> None:
        progress, policy = self._progress, self._replica.policy
        episodes = self._replica.splits[stage].validation
        behaviour = Behaviour(greedy=True, keep_observations=False, weights_version=progress.total)
        job = episodes.job(episodes.episodes.tolist(), behaviour, self._config.validation.collisions)
        metrics = mean_scores([each.metrics for each in require_some_flown(self._pool.collect(job, policy))])
        best = progress.best_score is None or self._score(metrics) > progress.best_score
        with uninterrupted():
            if best:
                save_policy(policy, self._run.best, {"step": progress.total, "validation": metrics})
                self._record_best(progress.total, metrics)
            self._monitor.log("validation", progress.total, metrics)
            progress.validation_due = False
        self._save()
        shown = {name: metrics[name] for name in (*list(metrics)[:5], *self._replica.splits[""].metrics)}
        self._monitor.validated(stage, progress.total, format_scores(shown, own=self._task.metrics), best)

    def _score(self, metrics: dict[str, float]) -> float:
        return sum(self._task.metric(name).sign * metrics[name] for name in self._replica.splits[""].metrics)

    def _record_best(self, step: int, metrics: dict[str, float]) -> None:
        self._progress.best_score = self._score(metrics)
        self._progress.best_step = step

    def _best(self) -> tuple[Policy, int]:
        if self._progress.best_score is None:
            return self._replica.policy, self._progress.total
        best = read_with_run(self._run.best)
        of_any_stage = replace(best, trained_on={})  # an earlier one may have had features of its own
        return of_any_stage.policy(str(self._replica.policy.device)), self._progress.best_step

    def _save(self) -> None:
        with uninterrupted():
            self._replica.save(self._run.last)
        self._run.publish()
        self._saved_at = time.monotonic()

    def _summary(self) -> str:
        config, policy, splits = self._config, self._replica.policy, self._replica.splits[""]
        weights = sum(weight.numel() for weight in policy.parameters())
        group = f" in each of {config.learners} learners" if config.learners > 1 else ""
        episodes = sum(len(pool.episodes) for pool in splits.training)
        held_out = config.validation.held_out_scenes
        scored = f"{held_out} held-out training scenes" if held_out else config.validation.split
        summary = (
            f"Training {weights:,} weights on {policy.device}{group}, with {episodes:,} episodes from "
            f"{config.data or 'the built-in scenes'}. Validating on {len(splits.validation.episodes):,} of {scored}."
        )
        taken = asdict(policy.config).items() - asdict(config.model).items() if isinstance(policy, Backbone) else ()
        if taken:
            summary += f"\nThe first weights set {', '.join(f'{name} to {value}' for name, value in sorted(taken))}."
        if isinstance(policy, MapPolicy) and policy.config.word_vectors and policy.matching is None:
            model = policy.config.word_vectors
            summary += f"\nThe features are not made of {model}'s vectors, so words are not matched with views."
        return summary
