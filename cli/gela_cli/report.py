"""`gela report SOURCE...`."""

from pathlib import Path

from gela_cli import flags
from gela_core import InputError
from gela_core.files import require_writable
from gela_tools.report.entries import open_entry
from gela_tools.report.page import PICTURED, write_report


def command(
    sources: tuple[str, ...],
    /,
    out: Path = Path("report.html"),
    task: str | None = None,
    split: str | None = None,
    data: Path | None = None,
    features: str | None = None,
    object_features: str | None = None,
    simulator: str | None = None,
    scans: Path | None = None,
    episodes: int | None = None,
    pictured: int = PICTURED,
    device: str = "auto",
    *,
    options: flags.MoreOptions = None,
) -> None:
    """Write one self-contained HTML page of scores, curves, failures and episodes.

    Args:
        sources: Runs or checkpoints, which are evaluated, and result files. Those on one split are compared.
        out: The page to write.
        task: By default a policy's own, or the one that a file's form tells. R4R's has R2R's form. With it, the
            task's options are flags too.
        split: By default val_unseen for a policy, and for a file the one that has its episodes.
        data: The real data's folder. By default a run's own, or else the built-in world.
        features: Indoors, for a policy. By default a run's own.
        object_features: In REVERIE, likewise.
        simulator: In the air. By default a run's own; a file on real data has no frames without one.
        scans: Matterport3D's v1/scans folder, to show real panoramas.
        episodes: To browse, for each source: by default 2,500 walks or 120 flights. Scores are of all.
        pictured: How many of those get frames and attention.
        device: auto, cpu, cuda or cuda:N.
    """
    if not sources:
        raise InputError("Name a run, a checkpoint or a result file.")
    if out.suffix.lower() not in (".html", ".htm"):  # it might be a result file
        raise InputError(f"{out} would be a page. Give --out a name that ends in .html.")
    require_writable(out)
    world = {"data": data, "features": features, "object_features": object_features, "simulator": simulator}
    entries = [open_entry(source, task, split, device, **world, **flags.given(options)) for source in sources]
    write_report(out, entries, episodes=episodes, pictured=pictured, scans=scans)
    print(out)


def main(arguments: list[str]) -> None:
    flags.run_with_options(command, arguments, "gela report")
