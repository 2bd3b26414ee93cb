"""`gela report SOURCE...`."""

from pathlib import Path

from gela_cli import flags
from gela_core import InputError
from gela_core.outputs import PAGE, require_replaceable
from gela_tools.report.entries import open_entries
from gela_tools.report.page import require_counts, write_report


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
    pictured: int | None = None,
    device: str = "auto",
    show: tuple[str, ...] = (),
    other_inputs: bool = False,
    *,
    options: flags.MoreOptions = None,
) -> None:
    """Write one self-contained HTML page of scores, curves, failures and episodes.

    Args:
        sources: Runs, checkpoints, and folders of seeds or of a sweep, which are evaluated; and result files. Those on
            one split are compared with the first of them, on the episodes that they share.
        out: The page to write.
        task: By default a policy's own, or the one that a file's form tells. R4R's has R2R's form. With it, the
            task's options are flags too.
        split: By default val_unseen for a policy, and for a file the one that has its episodes.
        data: The real data's folder. By default a run's own, or else the built-in world.
        features: Indoors, for a policy. By default a run's own.
        object_features: In REVERIE, likewise.
        simulator: In the air. By default a run's own; a file on real data has no frames without one.
        scans: Matterport3D's v1/scans folder, to show real panoramas.
        episodes: To browse, spread over the outcomes: by default 2,500 walks or 120 flights. Scores are of all.
        pictured: How many of those get pictures and attention. By default 16, or fewer if they are long.
        device: auto, cpu, cuda or cuda:N.
        show: The ids of episodes to list first and to picture, whatever the sample.
        other_inputs: Score a run even on features or encoders that it was not trained with. Its name then says so.
    """
    if not sources:
        raise InputError("Name a run, a checkpoint or a result file.")
    if out.suffix.lower() not in (".html", ".htm"):  # it might be a result file
        raise InputError(f"{out} would be a page. Give --out a name that ends in .html.")
    require_replaceable(out, PAGE)
    require_counts(episodes, pictured)
    world = {"data": data, "features": features, "object_features": object_features, "simulator": simulator}
    entries = open_entries(sources, task, split, device, other_inputs=other_inputs, **world, **flags.given(options))
    write_report(out, entries, episodes=episodes, pictured=pictured, scans=scans, show=show)
    print(out)
