"""A city behind AirSim's methods."""

import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np

from gela_core.errors import require_choice
from gela_core.files import absolute
from gela_sim_bridge.airsim.client import Dialect
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.airsim.structs import Structs
from gela_sim_bridge.city.plan import build_city
from gela_sim_bridge.city.render import render, render_rays
from gela_sim_bridge.city_server.cameras import CityCameras, VehicleMoment
from gela_sim_bridge.city_server.clock import Clock
from gela_sim_bridge.city_server.rotors import RotorMethods
from gela_sim_bridge.city_server.vehicle import ORIGIN, FloatingCamera, Quadrotor
from gela_sim_bridge.maps.scene import open_scene
from gela_sim_bridge.pose import Pose

_Methods = dict[str, Callable[..., Any]]


class CityService:
    """The server of a built-in city, by its number, or of a map's scene, by its folder.

    Its vehicles neither see nor touch each other. A `gamepad` has its sticks centred.
    """

    def __init__(
        self, scene: int | Path, settings_text: str, dialect: Dialect = "airsim", gamepad: bool = False
    ) -> None:
        self.settings = Settings.parse(settings_text, "The settings")
        require_choice("SimMode", self.settings.sim_mode or "ComputerVision", ("ComputerVision", "Multirotor"))
        unparsed = msgspec.json.decode(settings_text or "{}", type=dict[str, msgspec.Raw])
        if isinstance(scene, Path):
            shown = open_scene(scene)
            city, told = shown.city, {"GelaScene": shown.number, "GelaSceneFolder": absolute(scene)}
        else:
            city, told = build_city(scene), {"GelaScene": scene}
        self._settings_text = msgspec.json.encode(unparsed | told).decode()
        self._cosys, self._structs = dialect == "cosys", Structs(as_arrays=dialect == "colosseum")
        self._cameras = CityCameras(city, self.settings, self._structs, sends_rgb=self._cosys)
        self._quadrotors: dict[str, Quadrotor] = {}
        self._vehicles: dict[str, Quadrotor | FloatingCamera]
        render(city, ORIGIN, 8, 8)  # compile now, so that no client waits for it
        if self.settings.sim_mode == "Multirotor":
            render_rays(city, (0.0, 0.0, 0.0), np.ones((1, 1, 3)))
            self._quadrotors = {name: Quadrotor(city, gamepad) for name in self.settings.vehicles or ["SimpleFlight"]}
            self._vehicles = dict(self._quadrotors)
        else:
            self._vehicles = {name: FloatingCamera(city) for name in self.settings.vehicles or ["ComputerVision"]}
        self._clock = Clock(self.settings.clock_speed, self._quadrotors.values())

    def methods(self) -> _Methods:
        of_the_moment = self._world_methods() | self._control_methods()
        return {name: self._in_the_present(each) for name, each in of_the_moment.items()} | self._camera_methods()

    def _in_the_present(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def called(*arguments: Any) -> Any:
            with self._clock.present():
                return method(*arguments)

        return called

    def _world_methods(self) -> _Methods:
        structs = self._structs
        return {
            "ping": lambda: True,
            "getServerVersion": lambda: 4 if self._cosys else 1,
            "getMinRequiredClientVersion": lambda: 1,
            "getSettingsString": lambda: self._settings_text,
            "listVehicles": lambda: list(self._vehicles),
            "reset": self._reset,
            "simPause": lambda paused: setattr(self._clock, "paused", bool(paused)),
            "simIsPaused": lambda: self._clock.paused,
            "simSetVehiclePose": self._teleport,
            "simGetVehiclePose": lambda name: structs.pose(self._vehicle(name).motion().placement),
            "simGetGroundTruthKinematics": lambda name: structs.kinematics(self._vehicle(name).motion()),
            "simGetCollisionInfo": lambda name: structs.collision(*self._vehicle(name).read_contact()),
            "simRunConsoleCommand": lambda _command: _refuse("runs no console commands"),
            "simCreateVoxelGrid": lambda _centre, _x, _y, _z, _resolution, _path: _refuse("writes no files"),
        }

    def _control_methods(self) -> _Methods:
        """Returns the calls that take control. Only in Cosys-AirSim does a ComputerVision vehicle have them."""
        if self._quadrotors:
            return RotorMethods(lambda name: self._quadrotors[self._name(name)], self._clock, self._structs).by_name()
        if not self._cosys:
            return {
                "enableApiControl": lambda _enabled, name: _no_vehicle_api(name),
                "isApiControlEnabled": _no_vehicle_api,
                "armDisarm": lambda _arm, name: _no_vehicle_api(name),
            }
        return {
            "enableApiControl": lambda enabled, name: self._vehicle(name).control(bool(enabled)),
            "isApiControlEnabled": lambda name: self._vehicle(name).controlled,
            "armDisarm": lambda _arm, name: bool(self._vehicle(name)),
            "getComputerVisionState": lambda name: {
                "kinematics_estimated": self._structs.kinematics(self._vehicle(name).motion()),
                "timestamp": time.time_ns(),
            },
        }

    def _camera_methods(self) -> _Methods:
        """Returns the cameras' calls, during which time goes on. Cosys-AirSim's lack the argument `external`."""
        cameras, viewpoint = self._cameras, self._viewpoint
        png: _Methods = {"simGetImage": lambda camera, kind, name, _last: cameras.png(camera, kind, viewpoint(name))}
        if self._cosys:
            return png | {
                "simGetImages": lambda requests, name: [
                    reply | {"annotation_name": ""} for reply in cameras.images(requests, viewpoint(name))
                ],
                "simGetCameraInfo": lambda camera, name: cameras.info(camera, viewpoint(name)),
                "simSetCameraPose": lambda camera, pose, name: cameras.remount(camera, pose, self._name(name)),
            }
        return png | {
            "simGetImages": lambda requests, name, _external: cameras.images(requests, viewpoint(name)),
            "simGetCameraInfo": lambda camera, name, _external: cameras.info(camera, viewpoint(name)),
            "simSetCameraPose": lambda camera, pose, name, _external: cameras.remount(camera, pose, self._name(name)),
        }

    def _name(self, vehicle: str) -> str:
        if vehicle != "" and vehicle not in self._vehicles:
            raise ValueError(f"Vehicle Sim-API for '{vehicle}' is not available")
        return vehicle or next(iter(self._vehicles))

    def _vehicle(self, name: str) -> Quadrotor | FloatingCamera:
        return self._vehicles[self._name(name)]

    def _viewpoint(self, name: str) -> VehicleMoment:
        vehicle = self._vehicle(name)
        with self._clock.present():
            return VehicleMoment(self._name(name), vehicle.pose, vehicle.tilt_rad, self._clock.now_ns)

    def _reset(self) -> None:
        for vehicle in self._vehicles.values():
            vehicle.reset()

    def _teleport(self, encoded: Any, _ignore_collision: bool, name: str) -> None:
        self._vehicle(name).place(Pose.of(*self._structs.read_pose(encoded)))


def _no_vehicle_api(vehicle: str) -> NoReturn:
    raise ValueError(f"Vehicle API for '{vehicle}' is not available in ComputerVision mode")


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"this server {what}")
