"""Our AirSim client, for AirSim 1.6 to 1.8, Colosseum and Cosys-AirSim."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.msgpack import decode

from gela_core.errors import InputError, SimulatorFault
from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.images import Image, ImageRequest
from gela_sim_bridge.airsim.optics import Placement
from gela_sim_bridge.airsim.structs import Contact, Motion, RotorState, Structs
from gela_sim_bridge.pose import Pose

# "airsim" covers Colosseum up to 2.2. Later Colosseums send structs as arrays; Cosys sends RGB and has no `external`.
Dialect = Literal["airsim", "colosseum", "cosys"]

_REPLY_LIMIT_BYTES = 64 << 20
_FIRST_COSYS_VERSION = 3
_LANDED = 0  # of AirSim's LandedState
_RawStructs = list[dict[str, msgspec.Raw] | list[msgspec.Raw]]


class CallRefused(SimulatorFault):
    """The server answered a call with an error. The connection is still good."""


class AirSimClient:
    """One connection. Every call has a deadline, and raises `SimulatorFault` if it fails."""

    def __init__(self, host: str, port: int, deadline_s: float = 60.0) -> None:
        self._where, self._deadline_s, self._ids = f"The simulator at {host}:{port}", deadline_s, count()
        try:
            self._socket = socket.create_connection((host, port), deadline_s)
        except (OSError, UnicodeError) as error:  # the latter for a malformed host name
            raise SimulatorFault(f"{self._where} cannot be reached ({error}).") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._replies = wire.Messages(self._socket, _REPLY_LIMIT_BYTES)
        try:
            self.dialect = self._detect_dialect()
        except BaseException:
            self.close()
            raise
        self.sends_rgb = self.dialect == "cosys"  # else raw colour is blue, green, red
        self.structs = Structs(as_arrays=self.dialect == "colosseum")

    def call(self, method: str, *arguments: Any, returns: Any = Any) -> Any:
        """One call, whose whole reply must come within the deadline."""
        call_id, deadline = next(self._ids) % 2**32, time.monotonic() + self._deadline_s
        try:
            self._socket.settimeout(self._deadline_s)
            self._socket.sendall(wire.pack([wire.REQUEST, call_id, method, arguments]))
            while True:  # a reply to an earlier call, which timed out, may come first
                _, reply_id, refusal, result = self._replies.decoded(deadline, _decoder(returns))
                if reply_id == call_id:
                    break
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise SimulatorFault(f"{self._where} gave no usable answer to {method} ({error}).") from None
        if refusal is not None:
            raise CallRefused(f"{self._where} refused {method}: {refusal}")
        return result

    def settings(self) -> str:
        return self.call("getSettingsString", returns=str) or ""

    def vehicles(self) -> list[str]:
        return self.call("listVehicles", returns=list[str]) or [""]

    def placement(self, vehicle: str) -> Placement:
        with self._reading("pose"):
            return _placement(*wire.fields(wire.POSE, self.call("simGetVehiclePose", vehicle)))

    def pose(self, vehicle: str) -> Pose:
        return self.placement(vehicle).pose

    def rotor_state(self, vehicle: str) -> RotorState:
        with self._reading("multirotor state"):
            state = _named(wire.MULTIROTOR_STATE, self.call("getMultirotorState", vehicle))
            position, orientation, *rates = wire.fields(wire.KINEMATICS, state["kinematics_estimated"])
            velocity, turning, acceleration, _ = map(_vector, rates)
            motion = Motion(*_placement(position, orientation), velocity, turning, acceleration)
            return RotorState(motion, int(state["timestamp"]), says_landed=state["landed_state"] == _LANDED)

    def last_contact(self, vehicle: str) -> Contact | None:
        """Returns the vehicle's latest, however long ago it was.

        Any client's reading clears AirSim's `has_collided`, so only the time tells whether a contact is new.
        """
        with self._reading("collision"):
            collision = _named(wire.COLLISION, self.call("simGetCollisionInfo", vehicle))
            if not collision["time_stamp"]:
                return None
            normal, position = _vector(collision["normal"]), _vector(collision["position"])
            return Contact(int(collision["time_stamp"]), normal, position, str(collision["object_name"]))

    def set_pose(self, vehicle: str, pose: Pose) -> None:
        self.call("simSetVehiclePose", self.structs.pose(pose), True, vehicle)

    def mount_camera(self, vehicle: str, camera: str, mount: Placement) -> None:
        """AirSim crashes if the vehicle has no such camera, so take an image with it first."""
        external = () if self.dialect == "cosys" else (False,)
        self.call("simSetCameraPose", camera, self.structs.pose(mount), vehicle, *external)

    def images(self, vehicle: str, requests: Sequence[ImageRequest]) -> list[Image]:
        asked = [self.structs.struct(wire.IMAGE_REQUEST, request) for request in requests]
        if self.dialect == "cosys":
            arguments: tuple[Any, ...] = [each | {"annotation_name": ""} for each in asked], vehicle
        else:
            arguments = asked, vehicle, False
        with self._reading("image"):
            return [_image(reply) for reply in self.call("simGetImages", *arguments, returns=_RawStructs) or ()]

    def export_voxels(self, centre: Sequence[float], size_m: int, cell_m: float, path: str) -> bool:
        position = self.structs.vector(centre)
        return bool(self.call("simCreateVoxelGrid", position, size_m, size_m, size_m, cell_m, path))

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError, OverflowError, msgspec.DecodeError) as error:
            raise SimulatorFault(f"{self._where} sent a malformed {what} ({error!r}).") from None

    def _detect_dialect(self) -> Dialect:
        self.call("ping")
        if (self.call("getServerVersion", returns=int) or 0) >= _FIRST_COSYS_VERSION:
            return "cosys"
        try:
            vehicle = self.vehicles()[0]
        except CallRefused:  # listVehicles came with the arguments that we send to simGetImages
            raise InputError(f"{self._where} is older than AirSim 1.6. Use a build of 1.6 or later.") from None
        return "colosseum" if isinstance(self.call("simGetVehiclePose", vehicle), list) else "airsim"


@cache
def _decoder(returns: Any) -> Callable[[bytearray], Any]:
    return msgspec.msgpack.Decoder(tuple[int, int, Any, returns | None]).decode


def _named(names: Sequence[str], encoded: Any) -> dict[str, Any]:
    return dict(zip(names, wire.fields(names, encoded), strict=True))


def _vector(encoded: Any) -> np.ndarray:
    return np.array(wire.numbers(wire.VECTOR, encoded))


def _placement(position: Any, orientation: Any) -> Placement:
    return Placement.of(wire.numbers(wire.VECTOR, position), wire.numbers(wire.QUATERNION, orientation))


def _image(reply: dict[str, msgspec.Raw] | list[msgspec.Raw]) -> Image:
    raw = _named(wire.IMAGE_RESPONSE, reply)
    if decode(raw["pixels_as_float"], type=bool):
        data = wire.unpack_floats(raw["image_data_float"])
    else:
        data = np.frombuffer(decode(raw["image_data_uint8"], type=memoryview), np.uint8)
    width, height = decode(raw["width"], type=int), decode(raw["height"], type=int)
    position = wire.numbers(wire.VECTOR, decode(raw["camera_position"]))
    rotation_wxyz = wire.numbers(wire.QUATERNION, decode(raw["camera_orientation"]))
    return Image(data, width, height, position, rotation_wxyz, str(decode(raw["message"])))
