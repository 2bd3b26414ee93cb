"""What the result files of every task share, and the form that a task has until it gives its own."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import isclose, nan
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gela_core import InputError
from gela_core.files import write_json
from gela_core.reading import read_json, read_lines, read_records, starts_with
from gela_envs.contracts.rollout import Behaviour, replay
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import Ending, World


class Attempt(NamedTuple):
    """One episode as a result file has it, scored."""

    episode_id: str
    route: list[Any]  # as `World.route`
    ending: Ending
    metrics: dict[str, float]  # by name, with rates as fractions
    answer: Mapping[str, Any] = {}  # as `World.answer`
    actions: Sequence[int] | None = None  # the leaderboards' files do not have them

    @classmethod
    def of(cls, ended: Trajectory) -> "Attempt":
        return cls(ended.episode_id, ended.route, ended.ending, ended.metrics, ended.answer, ended.actions.tolist())


class _AttemptRecord(msgspec.Struct):
    instr_id: str | int
    actions: list[int]
    trajectory: list[Any] = []
    metrics: dict[str, float | None] = {}  # to tell if the actions are taken again in another world
    fault: str = ""  # of a simulator that cut it short


def write_actions(path: Path, trajectories: Iterable[Trajectory]) -> None:
    records = (
        {"instr_id": each.episode_id, "trajectory": each.route, "actions": each.actions.tolist()}
        | {"metrics": each.metrics, **each.answer}
        | ({"fault": each.fault or "unknown"} if each.ending == Ending.FAULT else {})
        for each in trajectories
    )
    write_json(path, list(records))


def replay_actions(path: Path, world: World, partial: bool) -> list[Attempt]:
    """Scores a file of `write_actions` by taking its actions again, with seed 0. One not flown keeps its scores."""
    records: dict[str, _AttemptRecord] = {}
    for number, record in read_records(path, _AttemptRecord, "a result file with each episode's `actions`"):
        name = str(record.instr_id)
        with naming(path, number, name, records):
            if not all(0 <= action < world.action_space.n for action in record.actions):
                raise InputError(f"its actions must be from 0 to {world.action_space.n - 1}.")
            world.find(name)
            records[name] = record
    require_whole_split(path, records, world.episode_ids, partial)
    actions = {world.find(name): record.actions for name, record in records.items() if not record.fault}
    attempts = list(map(Attempt.of, replay(world, actions, behaviour=Behaviour(keep_observations=False))))
    for each in attempts:
        if not _ends_alike(each, records[each.episode_id]):
            raise InputError(
                f"{path}, episode {each.episode_id}: its actions end otherwise than the file says. Evaluate with seed "
                "0, and give the same options here."
            )
    return attempts + [_as_recorded(name, record) for name, record in records.items() if record.fault]


def _as_recorded(name: str, record: _AttemptRecord) -> Attempt:
    metrics = {key: nan if value is None else value for key, value in record.metrics.items()}
    return Attempt(name, record.trajectory, Ending.FAULT, metrics, actions=record.actions)


def not_flown(attempts: Iterable[Attempt | Trajectory]) -> list[str]:
    """Returns the episodes that a failing simulator cut short. They count as failures, scored where they stood."""
    return [each.episode_id for each in attempts if each.ending == Ending.FAULT]


def _ends_alike(attempt: Attempt, record: _AttemptRecord) -> bool:
    known = {name: value for name, value in record.metrics.items() if value is not None and name in attempt.metrics}
    same_route = msgspec.json.decode(msgspec.json.encode(attempt.route)) == record.trajectory
    return same_route and all(isclose(attempt.metrics[name], known[name], abs_tol=1e-6) for name in known)


@contextmanager
def naming(path: Path, number: int, episode_id: str, earlier: Collection[str]) -> Iterator[None]:
    """Refuse an episode that was listed `earlier`, and tell where any fault in the block lies."""
    try:
        if episode_id in earlier:
            raise InputError("this episode is listed twice. Keep one trajectory for it.")
        yield
    except InputError as error:
        raise InputError(f"{path}, record {number} (episode {episode_id}): {error}") from None


def require_whole_split(path: Path, scored: Collection[str], episode_ids: Sequence[str], partial: bool) -> None:
    """Unless `partial`, a result file must cover every episode."""
    if not scored:
        raise _empty(path)
    if not partial and len(scored) < len(episode_ids):
        missing = next(episode_id for episode_id in episode_ids if episode_id not in scored)
        raise InputError(
            f"{path} has {len(scored)} of the split's {len(episode_ids)} episodes; {missing} is the first "
            "missing. Add the rest, or pass --partial to score only these."
        )


def first_record(path: Path) -> dict[str, Any]:
    """Returns the first record of an array or of JSON Lines. Of an object by episode, it returns the first's keys.

    Only "episode_id" then has a value.
    """
    what = "a result file"
    if starts_with(path, what, rb'\{[^\n]*"instruction_id"'):
        return next(read_lines(path, dict[str, Any], what))[1]
    records = read_json(path, list[dict[str, msgspec.Raw]] | dict[str, msgspec.Raw], what)  # type: ignore[arg-type]
    if not records:
        raise _empty(path)
    if isinstance(records, dict):
        episode_id, raw = next(iter(records.items()))
        record = msgspec.json.decode(raw, type=dict[str, msgspec.Raw]) if bytes(raw).startswith(b"{") else {}
        return dict.fromkeys(record) | {"episode_id": episode_id}
    return {key: msgspec.json.decode(value) for key, value in records[0].items()}


def _empty(path: Path) -> InputError:
    return InputError(f"{path} holds no trajectories. Check that it is the right file.")
