"""Live flights against `gela sim`."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from tests.city import episode, serving, write_split
from tests.installing import linked_python
from tests.processes import GELA, running, server
from tests.tiny import DRONE, POINTING, SMALL, Headlong, Restless, drone_and_policy

from gela_agent import RecurrentConfig, save_policy
from gela_agent.registry import policy_class
from gela_envs.aerial.actions import FORWARD, MOVE_RIGHT, NAMES, UP
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.world.metrics import FlightJudge
from gela_envs.aerial.world.results import read_flights
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render
from gela_sim_bridge.city_server.service import CityService
from gela_sim_bridge.live.drone import as_benchmark_camera
from gela_sim_bridge.pose import Pose
from gela_training import evaluate

SPLIT, EPISODE = "short_val_unseen", "short_val_unseen-201-0_0"
FLIGHT = ["--split", SPLIT, "--episode", EPISODE, "--no-collisions"]
SIM = ["sim", "--scene", "201", "--port", "0", "--rgb-size", "16", "--depth-size", "16"]


@pytest.fixture(scope="module")
def pilot(tmp_path_factory):
    """A checkpoint whose actions depend on what it sees."""
    _, policy = drone_and_policy(Restless, replace(SMALL, text_positions=300))
    for weight in policy.parameters():
        weight.data += torch.randn_like(weight) * 0.3
    save_policy(policy, path := tmp_path_factory.mktemp("pilot") / "pilot.safetensors")
    return path


@pytest.fixture
def high(tmp_path):
    """The flags of an episode above every roof."""
    return [
        "--data",
        write_split(tmp_path / "data", [episode(EPISODE, [1], scene=201)], "val_unseen"),
        "--episode",
        EPISODE,
    ]


def in_process(pilot, steps):
    flown = evaluate(pilot, "aerial", SPLIT, scenes=(201,), max_steps=steps, collisions=False, agents=1).trajectories
    return next(each for each in flown if each.episode_id == EPISODE)


def steps_of(folder):
    return [json.loads(line) for line in (folder / "steps.jsonl").read_text().splitlines()]


def record_of(folder):
    return json.loads((folder / "flight.json").read_text())[EPISODE]


def city(mode, dialect="airsim", **changes):
    settings = benchmark_settings(0, 2, 16, 16) | {"SimMode": mode, "ClockSpeed": 60} | changes
    return CityService(201, json.dumps(settings), dialect)


@pytest.mark.slow
def test_three_processes_fly_as_evaluation_does_and_the_client_has_no_torch(pilot, tmp_path):
    python, out = linked_python(tmp_path / "light"), tmp_path / "my flight"
    for heavy in ("torch", "ray"):
        assert subprocess.run([python, "-c", f"import {heavy}"], capture_output=True, timeout=60).returncode
    expected = in_process(pilot, 25)
    with server(*SIM) as (_, simulator), server("serve", pilot, "--bind", "tcp://127.0.0.1:0") as (_, policy):
        addresses = ["--simulator", simulator, "--policy", policy]
        subprocess.run([python, *GELA[1:], "doctor", *addresses, "--split", SPLIT], check=True, timeout=120)
        command = [python, *GELA[1:], "fly", policy, "--simulator", simulator, *FLIGHT, "--max-steps", "25"]
        done = subprocess.run([*command, "--out", out, "--json"], check=True, capture_output=True, timeout=120)
    assert len(set(expected.actions)) > 1
    assert record_of(out)["trajectory"] == expected.route
    assert json.loads(done.stdout).items() >= expected.metrics.items()
    assert [step["action"] for step in steps_of(out)] == [NAMES[action] for action in expected.actions]
    with av.open(out / "flight.mp4") as video:
        assert (video.streams.video[0].codec.name, len(list(video.decode()))) == ("h264", expected.decisions)


def place_of(service, vehicle="Drone_1"):
    return list(service.methods()["simGetVehiclePose"](vehicle)["position"].values())


@pytest.mark.parametrize("dialect", ["airsim", "colosseum", "cosys"])
def test_a_multirotor_is_flown_in_every_fork(pilot, high, gela, tmp_path, dialect):
    methods = city("Multirotor", dialect).methods()
    with serving(methods) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--vehicle", "Drone_2", "--max-steps", "6"]
        code, _, errors = gela("fly", pilot, *high, *flags, "--out", tmp_path / "out")
    assert (code, "Drone_2 in Multirotor mode, camera front_0, colour 16×16" in errors) == (0, True)
    route = record_of(tmp_path / "out")["trajectory"]
    measured = [step["pose"][:3] for step in steps_of(tmp_path / "out")]
    np.testing.assert_allclose(measured, np.array(route)[:6, :3], atol=0.3)
    assert len({tuple(row[:3]) for row in route}) > 2
    assert [methods["isApiControlEnabled"](name) for name in ("Drone_1", "Drone_2")] == [False, True]


def test_a_multirotor_that_hits_a_wall_has_a_result_file_that_scores(gela, tmp_path):
    save_policy(drone_and_policy(Headlong, DRONE)[1], pilot := tmp_path / "headlong.safetensors")
    with serving(city("Multirotor").methods()) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--no-limits", "--json", "--out", tmp_path / "a"]
        code, printed, errors = gela("fly", pilot, *FLIGHT, *flags)
    assert (code, "Collision: Drone_1 hit" in errors, record_of(tmp_path / "a")["ending"]) == (1, True, "collided")
    (attempt,) = read_flights(tmp_path / "a/flight.json", FlightJudge(AerialDataset(None, SPLIT)), partial=True)
    assert json.loads(printed).items() >= attempt.metrics.items()


def test_the_policy_has_acted_before_the_drone_is_touched(pilot, gela, tmp_path, monkeypatch):
    """Its first two steps may compile for many seconds."""
    methods, controlled, act = city("Multirotor").methods(), [], Restless.act

    def watched(*arguments):
        controlled.append(methods["isApiControlEnabled"]("Drone_1"))
        return act(*arguments)

    monkeypatch.setattr(Restless, "act", watched)
    with serving(methods) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--max-steps", "1", "--out", tmp_path / "out"]
        assert gela("fly", pilot, "--instruction", "Go up.", *flags)[0] == 0
    assert controlled == [False, False, True]


def stubborn(folder, action):
    """A checkpoint that always takes one action."""
    _, policy = drone_and_policy(policy_class("seq2seq"), RecurrentConfig(16))
    policy.action_head.bias.data[action] = 1e4
    save_policy(policy, path := folder / "stubborn.safetensors")
    return path


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("mode", "action", "flags", "cause", "place"),
    [
        ("Multirotor", UP, [], "122 m above the start", (0, 0, -190)),
        ("Multirotor", FORWARD, ["--max-distance-m", "12"], "15 m from the start", (10, 0, -70)),
        ("ComputerVision", MOVE_RIGHT, ["--max-distance-m", "10"], "15 m from the start", (0, 10, -70)),
        ("Multirotor", FORWARD, ["--max-time-s", "0"], "has flown for", (0, 0, -70)),
        ("ComputerVision", UP, ["--max-steps", "70"], "", (0, 0, -210)),
    ],
)
def test_a_move_past_a_limit_is_never_made(high, gela, tmp_path, mode, action, flags, cause, place):
    service, policy = city(mode), stubborn(tmp_path, action)
    with serving(service.methods()) as port:
        where = ["--simulator", f"airsim://127.0.0.1:{port}", "--out", tmp_path / "a"]
        code, _, errors = gela("fly", policy, *high, *where, *flags)
    assert (code, cause in errors) == (int(bool(cause)), True), errors
    assert place_of(service) == pytest.approx(place, abs=0.2)
    assert record_of(tmp_path / "a")["trajectory"][-1][:3] == pytest.approx(place)


@pytest.mark.parametrize(("mode", "limit"), [("Multirotor", []), ("ComputerVision", ["--clearance-m", "1"])])
def test_a_vehicle_holds_short_of_the_wall_that_it_sees(gela, tmp_path, mode, limit):
    service, town = city(mode), build_city(201)
    start = Pose(0, 0, -5, Pose(0, 0, 0, 0).bearing(town.landmarks[0].centre))
    data = write_split(tmp_path / "data", [episode(EPISODE, [1], start, scene=201)], "val_unseen")
    with serving(service.methods()) as port:
        flags = ["--data", data, "--episode", EPISODE, "--simulator", f"airsim://127.0.0.1:{port}"]
        code, _, errors = gela("fly", stubborn(tmp_path, FORWARD), *flags, *limit, "--out", tmp_path / "a")
    assert (code, "--clearance-m is 1" in errors) == (1, True), errors
    assert 0.5 <= render(town, Pose(*place_of(service), start.yaw), 16, 16).depth_m[7:9, 7:9].min() < 6


@pytest.mark.parametrize("dialect", ["airsim", "colosseum", "cosys"])
@pytest.mark.parametrize("stated", ["ComputerVision", ""])
def test_a_camera_flies_in_every_fork(pilot, high, gela, tmp_path, dialect, stated):
    methods = city(stated, dialect).methods()
    with serving(methods) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--max-steps", "1", "--out", tmp_path / "out"]
        code, _, errors = gela("fly", pilot, *high, *flags)
    assert (code, "in ComputerVision mode" in errors) == (0, True)
    assert dialect != "cosys" or methods["isApiControlEnabled"]("Drone_1") is False


def test_an_episode_takes_other_words_and_is_still_scored(pilot, gela, tmp_path):
    dataset, outcomes = AerialDataset(None, SPLIT), []
    with serving(city("ComputerVision").methods()) as port:
        for words in ([], ["--instruction", dataset.texts[dataset.find(EPISODE)]], ["--instruction", "Stop."]):
            flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--max-steps", "9", *words]
            out = tmp_path / str(len(outcomes))
            assert gela("fly", pilot, *FLIGHT, *flags, "--out", out)[0] == 0
            outcomes.append((record_of(out), steps_of(out)))
    assert outcomes[0] == outcomes[1] != outcomes[2]
    assert outcomes[2][0].keys() == outcomes[0][0].keys()


def test_a_typed_instruction_takes_off_from_where_the_vehicle_is_with_default_settings(pilot, gela, tmp_path):
    service, text = city("Multirotor", Vehicles={}, CameraDefaults={}), "Fly to the <b>café</b>; $(then) stop."
    with serving(service.methods()) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--max-steps", "1", "--out", tmp_path / "out"]
        code, _, errors = gela("fly", pilot, "--instruction", text, *flags)
    assert (code, "SimpleFlight in Multirotor mode, camera front_center, colour 256×144" in errors) == (0, True)
    assert steps_of(tmp_path / "out")[0]["pose"] == pytest.approx([0, 0, -1.5, 0], abs=0.15)
    assert (
        json.loads((tmp_path / "out/typed.json").read_text())["episodes"][0]["instruction"]["instruction_text"] == text
    )


def test_a_typed_flight_leaves_the_ground_warns_of_lost_words_and_shows_its_place(gela, tmp_path, caplog):
    _, policy = drone_and_policy(Restless, replace(POINTING, text_positions=300), max_tokens=12)
    save_policy(policy, path := tmp_path / "pointing.safetensors")
    text = "Zoom to the Red tower, then land beside the obelisk."
    with serving(city("ComputerVision").methods()) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--max-steps", "2", "--out", tmp_path / "out"]
        assert (
            "14 tokens, and the policy reads only 12" in gela("fly", path, "--instruction", f"{text} Stop.", *flags)[2]
        )
        code, printed, errors = gela("fly", path, "--instruction", text, *flags)
    assert (code, printed.startswith("Out of steps after 2")) == (0, True)
    assert "does not know these words: zoom, obelisk." in caplog.text
    first = steps_of(tmp_path / "out")[0]
    assert (first["pose"][2], first["reading"] in errors, first["reading"].count("[")) == (-2, True, 1)
    assert first["reading"].replace("[", "").replace("]", "") in text


def test_a_wide_frame_keeps_its_bearings():
    pose, town = Pose(10, -20, -20, 0.7), build_city(201)
    redrawn = as_benchmark_camera(render(town, pose, 256, 144).depth_m, 90, 256)
    np.testing.assert_array_equal(redrawn[56:200], render(town, pose, 256, 256).depth_m[56:200])
    narrow = as_benchmark_camera(np.arange(8.0)[None].repeat(8, axis=0), np.degrees(2 * np.arctan(2)), 4)
    assert narrow[0].tolist() == [2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize("mishap", [signal.SIGINT, signal.SIGHUP, None], ids=["ctrl-c", "hangup", "lost policy"])
def test_the_drone_holds_its_place_after_a_mishap(pilot, high, tmp_path, mishap):
    with (
        server(*SIM, "--mode", "Multirotor", "--clock-speed", "4") as (_, simulator),
        server("serve", pilot, "--bind", "tcp://127.0.0.1:0") as (served, policy),
        closing(AirSimClient("127.0.0.1", int(simulator.rpartition(":")[2]))) as watcher,
    ):
        flags = ["--simulator", simulator, "--policy-deadline-s", "3", "--out", tmp_path / "out"]
        with running(*GELA, "fly", policy, *high, *flags, stderr=subprocess.PIPE) as flight:
            next(line for line in flight.stderr if line.startswith("  2  "))
            assert watcher.call("isApiControlEnabled", "Drone_1")
            os.kill(*(flight.pid, mishap) if mishap else (served.pid, signal.SIGKILL))
            errors = flight.communicate(timeout=60)[1]
        assert (flight.returncode, "Traceback" in errors) == (130 if mishap else 1, False)
        place = watcher.pose("Drone_1")
        time.sleep(1)
        assert watcher.pose("Drone_1").near(place, 0.2, 0.05)
    record = record_of(tmp_path / "out")
    with av.open(tmp_path / "out/flight.mp4") as video:
        assert len(list(video.decode())) == len(record["trajectory"]) == len(steps_of(tmp_path / "out")) >= 3


@pytest.mark.slow
def test_a_killed_flight_leaves_files_that_open(pilot, high, tmp_path):
    with serving(city("Multirotor", ClockSpeed=4).methods()) as port:
        flags = ["--simulator", f"airsim://127.0.0.1:{port}", "--out", tmp_path / "out"]
        with running(*GELA, "fly", pilot, *high, *flags, stderr=subprocess.PIPE) as flight:
            next(line for line in flight.stderr if line.startswith("  4  "))
    steps = len(steps_of(tmp_path / "out"))
    with av.open(tmp_path / "out/flight.mp4") as video:
        assert len(list(video.decode())) >= steps - 1 >= 4
    assert len(record_of(tmp_path / "out")["trajectory"]) >= steps


def test_mistakes_are_named_before_the_drone_moves(pilot, gela, tmp_path):
    service = city("ComputerVision")
    with serving(service.methods()) as port:
        for flags, cause in {
            (): "either --instruction or --episode",
            ("--instruction", " "): "is empty",
            ("--instruction", "up", "--vehicle", "Drone_3"): "Unknown vehicle",
            (
                "--instruction",
                "up",
                "--camera",
                "tail",
            ): "Unknown camera 'tail'. The choices are: front_0, front_",
            ("--split", SPLIT, "--episode", "short_val_unseen-202-0_0"): "shows scene 201, not 202",
            ("--split", SPLIT, "--episode", "nine"): "no episode 'nine'",
        }.items():
            code, _, errors = gela(
                "fly", pilot, "--simulator", f"airsim://127.0.0.1:{port}", "--out", tmp_path / "a", *flags
            )
            assert (code, cause in errors) == (2, True), errors
    assert place_of(service) == [0, 0, 0]
    assert not (tmp_path / "a").exists()
