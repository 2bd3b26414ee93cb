"""Which episodes a report lists, and which of those it pictures. Every source of a split gets the same ones."""

from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence

from gela_core.seeds import derive_seed
from gela_envs.scoring.outcomes import SUCCESS

Outcomes = Mapping[str, Mapping[str, str]]  # by source, then by episode id
_Group = tuple[str, str]  # an outcome, and the source that had it
_BETTER, _WORSE = "succeeded where another failed", "failed where another succeeded"


def spread_order(outcomes: Outcomes, named: Sequence[str] = ()) -> list[str]:
    """Returns every episode: the `named` ones, then those that all sources have, then the rest.

    Any first so many are spread evenly over each source's outcomes, and over the episodes where sources disagree on
    success. The order of a source's episodes makes no difference.
    """
    groups = {name: _groups(outcomes, name) for name in set().union(*outcomes.values())}
    shared = {name for name in groups if all(name in each for each in outcomes.values())}
    first = [name for name in named if name in groups]
    return list(dict.fromkeys([*first, *_in_turn(shared, groups), *_in_turn(groups.keys() - shared, groups)]))


def fitting(
    wanted: Sequence[str], outcomes: Outcomes, steps: Mapping[str, int], room: int, named: Collection[str] = ()
) -> list[str]:
    """Returns the `wanted` episodes whose steps fit in `room`. A `named` one, or an outcome's first, is always kept."""
    kept, seen = [], set[_Group]()
    for name in wanted:
        own = set(_outcomes_of(outcomes, name))
        if name in named or own - seen or steps[name] <= room:
            kept.append(name)
            seen |= own
            room -= steps[name]
    return kept


def _outcomes_of(outcomes: Outcomes, name: str) -> list[_Group]:
    return [(each[name], source) for source, each in outcomes.items() if name in each]


def _groups(outcomes: Outcomes, name: str) -> list[_Group]:
    own = _outcomes_of(outcomes, name)
    disputed = len({outcome == SUCCESS for outcome, _ in own}) > 1
    return own + [(_BETTER if outcome == SUCCESS else _WORSE, source) for outcome, source in own if disputed]


def _in_turn(names: Collection[str], groups: Mapping[str, list[_Group]]) -> list[str]:
    """Orders the names by drawing each next one from the group that has had the fewest so far."""
    queues: dict[_Group, deque[str]] = {}
    for name in sorted(names, key=lambda name: (derive_seed(name), name)):
        for group in groups[name]:
            queues.setdefault(group, deque()).append(name)
    drawn, counts = dict[str, None](), Counter[_Group]()
    while queues:
        group = min(queues, key=lambda group: (counts[group], group[0] != SUCCESS, group))
        if (name := queues[group].popleft()) not in drawn:
            drawn[name] = None
            counts.update(groups[name])
        if not queues[group]:
            del queues[group]
    return list(drawn)
