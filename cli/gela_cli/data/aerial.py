"""From a pilot's flights to an AerialVLN dataset: record, discretise, instruct, split."""

import sys
from contextlib import closing, suppress
from pathlib import Path

from gela_cli.output import announce_page
from gela_core.errors import InputError, require_at_least
from gela_core.files import require_new
from gela_envs.aerial.actions import STEP_LIMIT
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.simulator import airsim_address
from gela_tools.flights import recordings
from gela_tools.flights.drafts import Viewer, add_draft, read_drafts
from gela_tools.flights.episodes import split_flights, write_splits
from gela_tools.flights.instruct import collect_instructions


def record(
    out: Path,
    simulator: str = "airsim://127.0.0.1:41451",
    vehicle: str | None = None,
    rate_hz: float = 50.0,
    seconds: float = 3600.0,
) -> None:
    """Record a vehicle while you fly it, until Ctrl-C.

    Args:
        out: A new file, in the form of AirSim's airsim_rec.txt.
        simulator: A running one.
        vehicle: By default, the first.
        rate_hz: Rows a second, at the most.
        seconds: End after so long.
    """
    require_new(out)
    if not (1 <= rate_hz <= 1000 and seconds > 0):
        raise InputError("--rate-hz must be from 1 to 1000, and --seconds positive.")
    with closing(AirSimClient(*airsim_address(simulator))) as client, suppress(KeyboardInterrupt):
        out.parent.mkdir(parents=True, exist_ok=True)
        print("Recording. Ctrl-C ends it.", file=sys.stderr, flush=True)
        recordings.record(client, vehicle, out, rate_hz, seconds)
    print(out)


def discretise(
    recording: Path,
    /,
    out: Path,
    scene: int | None = None,
    scenario: str = "city",
    simulator: str | None = None,
    name: str | None = None,
    vehicle: str | None = None,
    max_gap_s: float | None = None,
) -> None:
    """Turn a recording into moves of 5 m, 2 m and 15°, and plot them. A collision fails the flight.

    Args:
        recording: One of ours, or AirSim's airsim_rec.txt.
        out: The folder of flights to add it to.
        scene: Its scene's number. A recording of `gela sim` knows it.
        scenario: The kind of scene, such as downtown or countryside. Each kind will be in every split.
        simulator: To fly the result in, and find collisions. AirSim's own file does not tell of any.
        name: By default the recording's, or for an airsim_rec.txt its folder's.
        vehicle: If the file has several.
        max_gap_s: The longest pause between rows that are over 5 m apart. By default 4 times the usual one, or 1 s.
    """
    require_at_least(0, max_gap_s=max_gap_s)
    flown = recordings.read_recording(recording, vehicle, max_gap_s)
    scene = flown.scene if scene is None else scene
    if scene is None or not 0 <= scene < 2**31:
        raise InputError(f"{recording} does not say which scene it is in. Give its number as --scene.")
    name = name or (recording.absolute().parent.name if recording.stem == "airsim_rec" else recording.stem)
    if "/" in name or name.startswith("."):
        raise InputError(f"{name!r} cannot name a file. Give another --name.")
    simulator = simulator or flown.simulator
    draft = add_draft(out, name, flown, scene, scenario, simulator)
    across, up = draft.deviation_m
    print(f"{len(draft.moves)} moves, at most {across:.2f} m across and {up:.2f} m in height from the recording.")
    if len(draft.moves) >= STEP_LIMIT:
        print(f"The benchmark allows {STEP_LIMIT} steps, so no policy can finish it there.", file=sys.stderr)
    if simulator == "none":
        print("With no --simulator, the moves were not tried for collisions.", file=sys.stderr)


def instruct(
    flights: Path,
    /,
    simulator: str | None = None,
    each: int = 3,
    port: int = 8711,
    scenes: tuple[int, ...] | None = None,
    stay: bool = False,
) -> None:
    """Serve a page that replays each flight and takes its description, with advice that the writer can overrule.

    Args:
        flights: The folder that `gela data discretise` filled.
        simulator: That shows their scenes, unless those are built in.
        each: Descriptions for each flight.
        port: On loopback. 0 takes a free one.
        scenes: Only the flights in these. A running Unreal cannot tell which one it shows.
        stay: Go on serving when every flight is described, to review or mend descriptions.
    """
    built_in = all(draft.built_in for draft in read_drafts(flights).values())
    if simulator == "embedded" and not built_in:
        raise InputError("These flights are not in the built-in cities. Give the --simulator that shows them.")
    with closing(Viewer(simulator or ("embedded" if built_in else "none"))) as viewer:
        collect_instructions(flights, viewer, each, port, announce_page, scenes, stay)
    print(f"Every flight{' of those scenes' * bool(scenes)} is described. With --stay you can still mend descriptions.")


def split(flights: Path, /, out: Path, seed: int = 0) -> None:
    """Write the described flights as train, val_seen, val_unseen and test, 6 : 1 : 1 : 2.

    Args:
        flights: The folder that `gela data instruct` worked on.
        out: A new data folder.
        seed: Of the choice.
    """
    require_new(out)
    drafts = read_drafts(flights)
    described = {name: draft for name, draft in drafts.items() if draft.instructions}
    if not described:
        raise InputError(f"No flight in {flights} has a description. Run `gela data instruct` first.")
    splits = split_flights(described, seed)
    write_splits(out, described, splits)
    for name, some in splits.items():
        scenes = len({drafts[each].scene for each in some})
        print(f"{name:<11}{len(some):>6,} flights ({len(some) / len(described):.0%}) in {scenes} scene(s)")
    if doubted := [name for name, each in described.items() if each.overruled.keys() & each.instructions]:
        print(f"Writers overruled the review in {', '.join(doubted)}. See `overruled` in their files.", file=sys.stderr)
    if len(described) < len(drafts):
        print(f"Left out {len(drafts) - len(described)} flight(s) with no description.", file=sys.stderr)
