"""What a person sees of a run: a progress bar and log lines on standard error, and TensorBoard curves."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gela_training.runs.curves import CurveWriter


def progress_bar() -> Progress:
    """It shows on a terminal only, and leaves nothing behind."""
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    note = TextColumn("{task.fields[note]}", markup=False)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn(), note)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2)


class Monitor:
    def __init__(self, bar: Progress, curves: CurveWriter, done: int, total: int) -> None:
        self._bar, self._curves, self._total = bar, curves, total
        self._task = bar.add_task("starting", total=total, completed=done, note="")

    def say(self, message: str) -> None:
        self._bar.console.print(message)

    def updated(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        self._curves.add(stage, step, figures)
        loss = sum(value for name, value in figures.items() if name.startswith("loss/"))
        self._bar.update(self._task, description=stage, completed=step, note=f"loss {loss:.3f}")

    def validated(
        self, stage: str, step: int, metrics: Mapping[str, float], cells: Mapping[str, str], best: bool
    ) -> None:
        shown = "  ".join(f"{name} {text}" for name, text in cells.items())
        self._record(stage, step, "validation", metrics, shown + "  best" * best)

    def validated_tasks(self, stage: str, step: int, figures: Mapping[str, float]) -> None:
        shown = (
            f"({value:.1%})" if name.endswith("_accuracy") else f" {name.upper()} {value:.3f}"
            for name, value in figures.items()
        )
        self._record(stage, step, f"{stage}_validation", figures, " ".join(shown).strip())

    def _record(self, stage: str, step: int, group: str, figures: Mapping[str, float], shown: str) -> None:
        self._curves.add(group, step, figures)
        minutes, seconds = divmod(int(self._bar.tasks[0].elapsed or 0), 60)
        self.say(f"{minutes:3}:{seconds:02}  {stage:<9} {step:>6}/{self._total}  {shown}")


@contextmanager
def monitoring(folder: Path, done: int, total: int) -> Iterator[Monitor]:
    with progress_bar() as bar, closing(CurveWriter(folder, done)) as curves:
        yield Monitor(bar, curves, done, total)
