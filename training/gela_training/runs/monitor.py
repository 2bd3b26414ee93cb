"""What a person sees of a run: progress and validations on standard error, and its figures in each log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gela_core.identity.provenance import read_starts
from gela_core.progress import Bar, clock, progress_bar
from gela_training.config.record import to_record
from gela_training.config.train import TrainConfig
from gela_training.runs.logs import CurveWriter, MetricLines, WandbLog
from gela_training.runs.run import Run

Log = CurveWriter | MetricLines | WandbLog


class Monitor:
    def __init__(self, bar: Bar, logs: Sequence[Log]) -> None:
        self._bar = bar
        self._logs = logs
        self.say = bar.say

    def log(self, group: str, step: int, figures: Mapping[str, float]) -> None:
        """Call this before saving the run. Resuming drops what was logged later, but cannot make up what is missing."""
        for log in self._logs:
            log.add(group, step, figures)

    def updated(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        self.log(stage, step, figures)
        loss = sum(value for name, value in figures.items() if name.startswith("loss/"))
        self._bar.update(step, stage, f"loss {loss:.3f}")

    def validated(self, stage: str, step: int, cells: Mapping[str, str], best: bool) -> None:
        shown = "  ".join(f"{name} {text}" for name, text in cells.items())
        self._show(stage, step, f"{shown}  best" if best else shown)

    def validated_tasks(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        shown = (
            f"({value:.1%})" if name.endswith("_accuracy") else f" {name.upper()} {value:.3f}"
            for name, value in figures.items()
        )
        self._show(stage, step, " ".join(shown).strip())

    def _show(self, stage: str, step: int, shown: str) -> None:
        self.say(f"{clock(self._bar.elapsed_s):>6}  {stage:<9} {step:>6}/{self._bar.total}  {shown}")


@contextmanager
def monitoring(run: Run, config: TrainConfig, done: int) -> Iterator[Monitor]:
    with ExitStack() as held:
        logs: list[Log] = [held.enter_context(closing(CurveWriter(run.curves, done))), MetricLines(run.metrics, done)]
        if config.wandb:
            name = "/".join(Path(run.location).parts[-2:])
            origin = f"{run.location} {read_starts(run.provenance)[0]}"
            wandb = WandbLog(config.wandb, run.folder, name, origin, to_record(config))
            logs.append(held.enter_context(closing(wandb)))
        planned = sum(stage.steps for stage in config.active_stages.values())
        yield Monitor(held.enter_context(progress_bar("starting", planned, done)), logs)
