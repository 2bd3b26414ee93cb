"""Continuous flights, in the table that AirSim's own recorder writes. Ours adds the columns Collided and GelaScene."""

import csv
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gela_core.errors import InputError, require_choice
from gela_core.reading import text_lines
from gela_envs.aerial.actions import STEP_M
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.pose import Pose

_NUMBERS = ("TimeStamp", "POS_X", "POS_Y", "POS_Z", "Q_W", "Q_X", "Q_Y", "Q_Z")  # milliseconds, metres
_COLLIDED = "the drone collided, which fails the flight. Fly it again."
_FASTEST_M_S = 200.0
_LONGEST_GAP_S, _LONGEST_GAP_ROWS = 1.0, 4  # a pause is a gap if it is over both: seconds, and times the usual one
_LIMIT_BYTES = 500_000_000  # an hour at the supplement's rate of one row a millisecond


class Recording(NamedTuple):
    poses: list[Pose]
    scene: int | None = None  # if it was flown in `gela sim`
    simulator: str = "none"  # the one that then shows that scene in this process


class _Row(NamedTuple):
    line: int
    time_s: float
    pose: Pose


def record(client: AirSimClient, vehicle: str | None, path: Path, rate_hz: float, seconds: float) -> None:
    """Watch a vehicle that someone else flies. Each row is on disk at once, so Ctrl-C loses nothing."""
    name = vehicle or client.vehicles()[0]
    settings = Settings.parse(client.settings(), "The simulator")
    scene: dict[str, object] = {"GelaScene": settings.gela_scene}
    if settings.gela_scene_folder:
        scene["GelaSceneFolder"] = settings.gela_scene_folder
    require_choice("vehicle", name, client.vehicles())
    began, earlier = time.monotonic(), _touched_at_ns(client, name)
    with path.open("x", 1, "utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t", lineterminator="\n")
        table.writerow(["VehicleName", *_NUMBERS, "Collided", *scene])
        while (now_s := time.monotonic() - began) < seconds:
            pose, latest = client.pose(name), _touched_at_ns(client, name)
            collided = latest > earlier
            earlier = latest
            numbers = [round(1000 * now_s), *pose.position, *pose.rotation_wxyz]
            table.writerow([name, *numbers, int(collided), *scene.values()])
            time.sleep(1 / rate_hz)


def _touched_at_ns(client: AirSimClient, vehicle: str) -> int:
    contact = client.last_contact(vehicle)
    return contact.time_ns if contact else 0


def read_recording(path: Path, vehicle: str | None = None, max_gap_s: float | None = None) -> Recording:
    """Reads a recording in columns parted by tabs, commas, semicolons or spaces. Its pace sets the default gap."""
    rows: list[_Row] = []
    names, scene, folder, touched = set(), "", "", None
    for line, cells in _cells(path):
        names.add(name := cells.get("VehicleName", ""))
        if vehicle is None and len(names) > 1:
            raise InputError(f"{path}, line {line}: a second vehicle, {name}. Choose one with --vehicle.")
        if vehicle in (None, name):
            try:
                rows.append(_row(line, cells, rows[-1] if rows else None))
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
            scene, folder = cells.get("GelaScene", ""), cells.get("GelaSceneFolder", "")
            has_contact = cells.get("Collided", "0").lower() not in ("", "0", "0.0", "false")
            if has_contact and not _on_the_spot(rows[0], rows[-1]):
                touched = touched or rows[-1]
            if touched and not _on_the_spot(touched, rows[-1]):  # or else it is the landing
                raise InputError(f"{path}, line {touched.line}: {_COLLIDED}")
    if not rows:
        raise InputError(f"{path} has no rows{f' of {vehicle}' if vehicle else ''}. Record it again.")
    if touched and not _came_down(rows, touched):
        raise InputError(f"{path}, line {touched.line}: {_COLLIDED}")
    _require_no_gap(path, rows, max_gap_s)
    poses = [row.pose for row in rows]
    if not scene.isdecimal():
        return Recording(poses)
    return Recording(poses, int(scene), f"map://{folder}" if folder else "embedded")


def _on_the_spot(first: _Row, second: _Row) -> bool:
    return math.dist(first.pose.position, second.pose.position) < 0.5


def _came_down(rows: list[_Row], touched: _Row) -> bool:
    """Whether its last metre before the touch was more downward than across."""
    away = (row.pose for row in reversed(rows) if math.dist(row.pose.position, touched.pose.position) >= 1)
    before = next(away, touched.pose)
    return touched.pose.z - before.z > before.ground_distance(touched.pose.position)


def _cells(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    lines = text_lines(path, "a recording", _LIMIT_BYTES, "replace")  # only names and paths can be other than ASCII
    known = {name.lower(): name for name in ("VehicleName", *_NUMBERS, "Collided", "GelaScene", "GelaSceneFolder")}
    if not (header := next((text for _, text in lines if "pos_x" in text.lower()), "")):  # a title may be above it
        raise InputError(f"{path} has no column POS_X, so it holds no positions. Give a recording of a drone's poses.")
    separator = next((each for each in "\t;,|" if each in header), " ")

    def split(line: int, text: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: {error}. Mend or remove it.") from None

    names = [known.get(name.lower(), name) for name in split(1, header)]
    if missing := [name for name in _NUMBERS if name not in names]:
        raise InputError(f"{path} has no column {', '.join(missing)}. Give a recording of a drone's poses.")
    if twice := [name for name in _NUMBERS if names.count(name) > 1]:
        raise InputError(f"{path} has two columns {twice[0]}. Keep one.")
    needed = 1 + max(map(names.index, _NUMBERS))
    for line, text in lines:
        if any(cells := split(line, text)):
            # AirSim joins the names of a row's pictures with semicolons.
            if len(cells) < needed or (any(cells[len(names) :]) and names[-1] != "ImageFile"):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} columns, but the header has {len(names)}. Mend it."
                )
            yield line, dict(zip(names, cells, strict=False))


def _row(line: int, cells: dict[str, str], before: _Row | None) -> _Row:
    milliseconds, *numbers = (_number(name, cells[name]) for name in _NUMBERS)
    if abs(math.hypot(*numbers[3:]) - 1) > 0.05:
        raise InputError("Q_W to Q_Z are not a unit quaternion. Check the columns.")
    row = _Row(line, milliseconds / 1000, Pose.of(numbers[:3], numbers[3:]))
    if before and row.time_s < before.time_s:
        back_s = before.time_s - row.time_s
        raise InputError(f"the clock goes back {back_s:g} s. Put the rows in order, or cut the file into flights.")
    return row


def _require_no_gap(path: Path, rows: list[_Row], max_gap_s: float | None) -> None:
    pauses_s = [row.time_s - before.time_s for before, row in pairwise(rows)]
    if max_gap_s is None:
        max_gap_s = max(_LONGEST_GAP_S, _LONGEST_GAP_ROWS * statistics.median_low(list(filter(None, pauses_s)) or [0]))
    for (before, row), pause_s in zip(pairwise(rows), pauses_s, strict=True):
        way_m = math.dist(before.pose.position, row.pose.position)
        if way_m > STEP_M + 0.01 and (pause_s > max_gap_s or way_m > _FASTEST_M_S * pause_s):
            way_out = "Cut the file there" + ", or raise --max-gap-s" * (way_m <= _FASTEST_M_S * pause_s)
            raise InputError(
                f"{path}, line {row.line}: a gap of {way_m:.1f} m in {pause_s:.3g} s, where the way is unknown. "
                f"{way_out}."
            )


def _number(name: str, text: str) -> float:
    with suppress(ValueError):
        if abs(number := float(text)) < (1e19 if name == "TimeStamp" else 1e6):
            return number
    raise InputError(f"{name} is {text[:40]!r}, which is not a number in range. Write it like 12.5.")
