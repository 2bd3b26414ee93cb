"""The agents that have learnt nothing, which a report scores beside its sources."""

from collections.abc import Sequence

from gela_tools.report.entries import Entry
from gela_training.evaluation.evaluate import evaluate

_NOT_FOR_BASELINES = ("wrappers", "shuffle_instructions", "blank_pixels", "plan_round_obstacles", "max_objects")


def usual_baselines(entries: Sequence[Entry]) -> tuple[list[Entry], str]:
    """Returns the baselines, and a sentence on their rules. They run in the first policy's world, without what was
    changed for it. A result file does not record its world, so its world is used only if there is no policy.
    """
    entry = next((each for each in entries if each.policy), entries[0])
    options, task = entry.world.options, entry.task
    same = {name: getattr(options, name) for name in options.names() if name not in _NOT_FOR_BASELINES}
    found = [
        Entry.evaluated(title, evaluate(name, task, **same | settings))
        for title, (name, settings) in task.report_baselines().items()
    ]
    rules = " and ".join(f"{name}={value}" for name, value in options.scoring_rules.items() if value is not None)
    whose = f", as {entry.name} does" if entry.policy else ""
    return found, f"The baselines run with {rules}{whose}." if found and rules else ""
