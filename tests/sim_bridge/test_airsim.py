"""Our client and our server, over real sockets."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from tests.city import SIZES, city_methods, serving

from gela_sim_bridge import InputError, SimulatorFault
from gela_sim_bridge.airsim.client import AirSimClient, CallRefused
from gela_sim_bridge.airsim.frames import Link
from gela_sim_bridge.airsim.settings import benchmark_settings
from gela_sim_bridge.city.embedded import EmbeddedCities
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.opening import open_simulator
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import SimulatorOptions

OPTIONS, POSE = SimulatorOptions(**SIZES), Pose(10.1, -20.2, -31.0, 0.7)


@contextmanager
def linked(methods, options=OPTIONS):
    with serving(methods) as port, closing((link := Link("127.0.0.1", port, options)).client):
        yield link


def expected(pose=POSE):
    return EmbeddedCities(OPTIONS).capture(0, 201, pose)


@pytest.mark.parametrize("dialect", ["airsim", "colosseum", "cosys"])
def test_each_dialect_is_detected_and_gives_true_rgb(dialect):
    with linked(city_methods(dialect=dialect)) as link:
        assert link.client.dialect == dialect
        np.testing.assert_equal(link.capture(1, 201, POSE), expected())


def test_scenes_one_and_seven_use_eight_bit_planar_depth():
    with linked(city_methods()) as link:
        depth = link.capture(0, 7, POSE).depth_m
    offsets = (np.arange(32) - 15.5) / 16
    planar = expected().depth_m / np.sqrt(1 + offsets**2 + offsets[:, None] ** 2)
    np.testing.assert_allclose(depth, np.minimum(planar, 100), atol=100 / 255 / 2 + 1e-3)
    assert len(np.unique(depth)) <= 256 < len(np.unique(planar))


SPOILERS = {
    "empty": lambda reply: reply | {"width": 0, "height": 0, "image_data_uint8": b"", "message": "no render target"},
    "stale": lambda reply: reply | {"camera_position": reply["camera_position"] | {"z_val": POSE.z + 2}},
    "cut short": lambda reply: reply | {"image_data_uint8": reply["image_data_uint8"][:-3]},
}


def spoiling(spoil, calls):
    """A server whose first so many captures are bad, and the list of all its captures."""
    methods, made = city_methods(), []

    def images(requests, vehicle, external):
        made.append(vehicle)
        replies = methods["simGetImages"](requests, vehicle, external)
        return list(map(spoil, replies)) if len(made) <= calls else replies

    return methods | {"simGetImages": images}, made


@pytest.mark.slow
@pytest.mark.parametrize("fault", SPOILERS)
def test_a_bad_frame_is_retried_a_bounded_number_of_times(fault):
    methods, made = spoiling(SPOILERS[fault], 8)
    with linked(methods) as link:
        with pytest.raises(SimulatorFault, match=f"6 bad frames in a row; the last was {fault}"):
            link.capture(0, 201, POSE)
        np.testing.assert_equal(link.capture(0, 201, POSE), expected())
    assert len(made) == 9


def test_a_uniform_frame_counts_only_if_it_repeats():
    methods, made = spoiling(lambda reply: reply | {"image_data_uint8": bytes(len(reply["image_data_uint8"]))}, 1)
    in_a_wall = Pose(*build_city(201).landmarks[0].centre, -5, 0)
    with linked(methods) as link:
        np.testing.assert_equal(link.capture(0, 201, POSE), expected())
        assert not link.capture(0, 201, in_a_wall).depth_m.any()
    assert len(made) == 4


def test_a_sky_of_one_depth_counts_though_its_colours_move():
    rng = np.random.default_rng(0)
    methods, made = spoiling(lambda reply: reply | {"image_data_uint8": rng.bytes(len(reply["image_data_uint8"]))}, 9)
    with linked(methods) as link:
        assert link.capture(0, 201, Pose(0, 0, -900, 0)).depth_m.min() > 1000
    assert len(made) == 2


def test_a_vehicle_that_spawns_elsewhere_is_not_used():
    settings, (methods, made) = benchmark_settings(0, 2, **SIZES), spoiling(None, 0)
    settings["Vehicles"]["Drone_2"] = settings["Vehicles"]["Drone_2"] | {"Y": 4}
    with linked(methods | {"getSettingsString": lambda: json.dumps(settings)}) as link:
        link.capture(1, 201, POSE)
    assert made == ["Drone_1"]


def test_frames_of_another_size_are_the_users_mistake():
    with linked(city_methods(rgb_size=16)) as link, pytest.raises(InputError, match=r"sends 16×16 .* 24×24 is needed"):
        link.capture(0, 201, POSE)


def test_a_stalled_call_meets_its_deadline_and_its_late_reply_is_skipped():
    release = threading.Event()
    methods = city_methods() | {"stall": lambda: release.wait(60) and "late"}
    with serving(methods) as port, closing(AirSimClient("127.0.0.1", port, deadline_s=1)) as client:
        with pytest.raises(SimulatorFault, match="timed out"):
            client.call("stall")
        release.set()
        assert client.call("ping") is True


def test_a_server_older_than_one_six_is_named():
    methods = {name: method for name, method in city_methods().items() if name != "listVehicles"}
    with serving(methods) as port, pytest.raises(InputError, match=r"older than AirSim 1\.6"):
        AirSimClient("127.0.0.1", port)


def test_the_server_refuses_and_carries_on(tmp_path):
    vector, grid = {"x_val": 0, "y_val": 0, "z_val": 0}, tmp_path / "grid.binvox"
    calls = {
        "runs no console commands": ("simRunConsoleCommand", "quit"),
        "writes no files": ("simCreateVoxelGrid", vector, 8, 8, 8, 1.0, str(grid)),
        "could not find function": ("simFly",),
        "Expected: 1, got: 0": ("simGetVehiclePose",),
        "Vehicle Sim-API for 'Drone_9'": ("simGetVehiclePose", "Drone_9"),
        "has no camera 'rear'": ("simGetImage", "rear", 0, "", False),
        "expected a map": ("simSetVehiclePose", [1, 2], True, ""),
        "must be finite": (
            "simSetVehiclePose",
            {"position": vector, "orientation": vector | {"w_val": np.nan}},
            True,
            "",
        ),
    }
    with serving(city_methods()) as port, closing(AirSimClient("127.0.0.1", port)) as client:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert stranger.recv(99) == b""
        for words, call in calls.items():
            with pytest.raises(CallRefused, match=words):
                client.call(*call)
        assert client.call("ping")
    assert not grid.exists()


@pytest.mark.parametrize("spawn", [(0, 0, 0), (40, -16, -6)])
def test_an_exported_grid_is_tiled_cached_and_exact(tmp_path, spawn):
    city, exports = build_city(201), []

    def export(centre, x, y, z, resolution, path):
        """As AirSim lays the file out: north fastest, then up, then east."""
        exports.append(centre)
        east, up, north = np.indices([int(size / resolution) for size in (y, z, x)]) - int(x / resolution) // 2
        points = np.stack([centre["x_val"] + resolution * north, centre["y_val"] + resolution * east], axis=-1)
        cells = (resolution * up - centre["z_val"] < city.heights_m[city.cells(points)]).ravel().tolist()
        runs = ((value, len(list(run))) for value, run in groupby(cells))
        body = b"".join(bytes([value, 255]) * (size // 255) + bytes([value, size % 255]) for value, size in runs)
        Path(path).write_bytes(b"#binvox 1\ndim 64 64 64\ntranslate -64 -64 -64\nscale 0.0078\ndata\n" + body)
        return True

    settings = benchmark_settings(0, 1, 24, 32)
    settings["Vehicles"]["Drone_1"] |= dict(zip("XYZ", spawn, strict=True))
    unreal = {"simCreateVoxelGrid": export, "getSettingsString": lambda: json.dumps(settings)}
    first, shape = np.array([-20, 10, -30]), (50, 40, 35)
    with serving(city_methods() | unreal) as port:
        for opened in (1, 2):  # by the second time the port may show another map
            with closing(open_simulator(f"airsim://127.0.0.1:{port}", OPTIONS, tmp_path)) as simulator:
                for agent in range(2):
                    solid = simulator.occupancy(agent, 5).solid(first, shape)
                    np.testing.assert_array_equal(solid, city.solid(first + np.array(spawn) // 2, shape))
                with pytest.raises(InputError, match="Say which with `scenes`"):
                    simulator.showable({5, 8})
            assert len(exports) == 4 * opened
