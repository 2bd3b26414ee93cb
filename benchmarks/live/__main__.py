"""Prints a Markdown table. It resets the simulator again and again, so use one that nobody else is flying in."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import tyro
from benchmarks.live.obstacles import Box, approach
from benchmarks.live.rig import Flown, Rig
from benchmarks.speed.harness import print_row

from gela_core.errors import require_choice
from gela_envs.aerial.actions import DOWN, FORWARD, MOVE_RIGHT, TURN_RIGHT, UP, poses_along
from gela_envs.aerial.records import row_pose
from gela_sim_bridge.pose import Pose

_SIDES = ("ahead", "beside", "above", "below")
_LONGEST_APPROACH = 5  # actions


@dataclass(frozen=True)
class Trial:
    rig: Rig
    box: Box
    flights: int
    seed: int

    @property
    def open_air(self) -> Pose:
        return Pose(0, 0, min(self.box.top, 0) - 60, 0)

    def fly(self, actions: list[int], start: Pose | None, *flags: object) -> Flown:
        self.rig.reset()
        return self.rig.fly(actions, start, *flags)


def tour(trial: Trial) -> None:
    """Fifty random moves in open air."""
    actions = np.random.default_rng(trial.seed).integers(FORWARD, MOVE_RIGHT + 1, 50).tolist()
    flown = trial.fly(actions, trial.open_air)
    _require_flown(flown)
    _print_steadiness("50 random moves", flown, actions)
    slowest_s = flown.step_times_s[np.equal(actions, FORWARD)].max()
    print_row("Simulated time for a forward move, at most", f"{slowest_s:.2f} s", ("≤ 4 s", slowest_s <= 4))
    targets = [each.position for each in poses_along(trial.open_air, actions)]
    error_m = max(math.dist(seen.motion.position, at) for seen, at in zip(flown.frames, targets, strict=True))
    print_row("Distance from the commanded pose at a frame, at most", f"{error_m:.2f} m")


def speeds(trial: Trial) -> None:
    actions = [FORWARD, UP, TURN_RIGHT, MOVE_RIGHT, DOWN]
    for speed_m_s in (1, 3, 10):
        flown = trial.fly(actions, trial.open_air, "--speed-m-s", speed_m_s)
        _require_flown(flown)
        _print_steadiness(f"Each kind of move at {speed_m_s} m/s", flown, actions)


def obstacles(trial: Trial) -> None:
    """Each flight repeats one action until it is refused, has landed or has passed the box."""
    rng, counts, box = np.random.default_rng(trial.seed), Counter[str](), trial.box
    sides = [side for side in _SIDES if side != "above" or box.bottom < -8]
    for number in range(trial.flights):
        start, action = approach(box, sides[number % len(sides)], rng)
        flown = trial.fly([action] * _LONGEST_APPROACH, start)
        refused = "Refused" in flown.printed
        landed = flown.code == 0 and action == DOWN and flown.contact is not None and flown.contact.normal[2] < -0.9
        if flown.contact and not (landed and _descent_m_s(flown) <= 1):
            counts["contacts"] += 1
        elif refused and box.leaves_open(row_pose(flown.record["trajectory"][-1]), action):
            counts["refused in open air"] += 1
        elif refused:
            counts["stopped short"] += 1
        else:
            _require_flown(flown)
            counts["landed" if landed else "flew past"] += 1
    wrong = {name: counts.pop(name, 0) for name in ("contacts", "refused in open air")}
    work = f"{trial.flights} flights at a box {', '.join(sides)}"
    print_row(work, _listed(wrong), ("none", not any(wrong.values())), _listed(counts))


def landing(trial: Trial) -> None:
    flown = trial.fly([UP, UP, DOWN, DOWN, DOWN, DOWN], None)
    _require_flown(flown)
    touched_down = flown.contact is not None and flown.end.speed_m_s < 0.05
    fastest_m_s = _descent_m_s(flown)
    print_row("A landing, at its fastest", f"{fastest_m_s:.2f} m/s", ("≤ 1 m/s", touched_down and fastest_m_s <= 1))


def hovering(trial: Trial) -> None:
    """It ends facing 60° east of north, where AirSim's own hold is at its worst."""
    first = trial.fly([UP, *[TURN_RIGHT] * 4, FORWARD], None)
    between = trial.rig.watch(30)
    second = trial.rig.fly([FORWARD])
    _require_flown(first, second)
    left_at = first.frames[-1].motion.position
    drop_m = np.concatenate([between, second.positions])[:, 2].max() - left_at[2]
    print_row("The drop between two flights", f"{drop_m:.2f} m", ("≤ 0.2 m", drop_m <= 0.2))
    print_row("Drift in the 30 s between them", f"{np.linalg.norm(between - left_at, axis=1).max():.2f} m")
    if others := trial.rig.client.vehicles()[1:]:
        with closing(Rig(trial.rig.address, others[0])) as other:
            _require_flown(other.fly([UP, MOVE_RIGHT]))
        moved_m = math.dist(trial.rig.state().motion.position, second.frames[-1].motion.position)
        print_row("The first vehicle's drift while a second flies", f"{moved_m:.2f} m", ("≤ 0.2 m", moved_m <= 0.2))


def blocked(trial: Trial) -> None:
    box = trial.box
    start = Pose(box.south - 3, (box.west + box.east) / 2, min((box.top + box.bottom) / 2, -1.5), 0)
    flown = trial.fly([FORWARD] * 5, start, "--no-limits")
    named = flown.code == 1 and flown.record["ending"] == "collided" and len(flown.frames) == 1
    took_s = (flown.track[-1].time_ns - flown.frames[0].time_ns) / 1e9
    result = f"a collision, after {took_s:.1f} s" if named else flown.printed.splitlines()[-1]
    print_row("A blocked move, with no limits", result, ("within 10 s", named and took_s <= 10))


def _print_steadiness(work: str, flown: Flown, actions: list[int]) -> None:
    speed_m_s = max(each.motion.speed_m_s for each in flown.frames)
    tilt_deg = max(each.motion.tilt_deg for each in flown.frames)
    overshoot_m = max(map(flown.overshoot_m, range(len(actions))))
    print_row(
        f"{work}: speed and tilt at a frame, and overshoot, at most",
        f"{speed_m_s:.2f} m/s, {tilt_deg:.1f}°, {overshoot_m:.2f} m",
        ("≤ 0.3 m/s, 2°, 0.3 m", speed_m_s <= 0.3 and tilt_deg <= 2 and overshoot_m <= 0.3),
    )


def _descent_m_s(flown: Flown) -> float:
    return max(each.motion.velocity[2] for each in flown.track if each.time_ns >= flown.frames[0].time_ns)


def _require_flown(*flights: Flown) -> None:
    for flown in flights:
        if flown.code:
            raise SystemExit(f"A flight failed:\n{flown.printed}")


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


PARTS: dict[str, Callable[[Trial], None]] = {
    part.__name__: part for part in (tour, speeds, landing, hovering, blocked, obstacles)
}


def main(
    box: tuple[float, float, float, float, float, float],
    simulator: str = "airsim://127.0.0.1:41451",
    only: tuple[str, ...] = tuple(PARTS),
    flights: int = 100,
    seed: int = 0,
) -> None:
    """Measure how safely `gela fly` flies a multirotor.

    Args:
        box: An obstacle with open air round it: its south, north, west, east, top and bottom faces, in metres north,
            east and down from where the vehicle spawns. One that hangs over 8 m up is also flown at from beneath.
        simulator: A running one, in Multirotor mode.
        only: The parts to run.
        flights: At the box.
        seed: Of the random moves and starts.
    """
    for name in only:
        require_choice("part", name, PARTS)
    print("| Work | Result | Target | Details |\n|---|---|---|---|", flush=True)
    with closing(Rig(simulator)) as rig:
        for name in only:
            PARTS[name](Trial(rig, Box(*box), flights, seed))


if __name__ == "__main__":
    tyro.cli(main)
