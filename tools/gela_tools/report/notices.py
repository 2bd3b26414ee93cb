"""What a reader must know before trusting a report's scores."""

from collections.abc import Iterator, Sequence

from gela_envs.scoring.results import not_flown
from gela_tools.report.entries import Entry


def notices(entries: Sequence[Entry], shared: Sequence[str]) -> list[str]:
    """Returns the warnings about one split's entries, which are scored on the `shared` episodes."""
    return [*_unshared(entries, shared), *_not_flown(entries, shared)]


def _unshared(entries: Sequence[Entry], shared: Sequence[str]) -> Iterator[str]:
    if any(len(entry.attempts) > len(shared) for entry in entries):
        sizes = ", ".join(f"{entry.name} has {len(entry.attempts):,}" for entry in entries)
        episodes = f"{len(shared):,} episode{'s' * (len(shared) > 1)}"
        yield f"The sources share {episodes}: {sizes}. Scores, differences and outcomes are of the shared ones only."


def _not_flown(entries: Sequence[Entry], shared: Sequence[str]) -> Iterator[str]:
    for entry in entries:
        attempts = [seed.by_id[name] for seed in entry.seeds for name in shared]
        if lost := len(not_flown(attempts)):
            whose = f"{entry.name}, over {len(entry.seeds)} seeds" if entry.other_seeds else entry.name
            yield (
                f"{whose}: {lost:,} of {len(attempts):,} episodes could not be flown, because the simulator failed. "
                "They count as failures, scored where they stood."
            )
