"""MessagePack as AirSim uses it: framing, its structs' fields, and float images at numpy's speed."""

import math
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgpack
import msgspec
import numpy as np

T = TypeVar("T")
REQUEST, RESPONSE, NOTIFICATION = range(3)

# Each struct's fields in wire order, which is all that names them when Colosseum sends arrays.
VECTOR = ("x_val", "y_val", "z_val")
QUATERNION = ("w_val", *VECTOR)
POSE = ("position", "orientation")
IMAGE_REQUEST = ("camera_name", "image_type", "pixels_as_float", "compress")
IMAGE_RESPONSE = (
    *("image_data_uint8", "image_data_float", "camera_position", "camera_name", "camera_orientation"),
    *("time_stamp", "message", "pixels_as_float", "compress", "width", "height", "image_type"),
)
COLLISION = (
    *("has_collided", "penetration_depth", "time_stamp", "normal", "impact_point", "position"),
    *("object_name", "object_id"),
)
KINEMATICS = (*POSE, "linear_velocity", "angular_velocity", "linear_acceleration", "angular_acceleration")
YAW_MODE = ("is_rate", "yaw_or_rate")
MULTIROTOR_STATE = ("collision", "kinematics_estimated", "gps_location", "timestamp", "landed_state", "rc_data")
RC_DATA = (
    *("timestamp", "pitch", "roll", "throttle", "yaw", "left_z", "right_z", "switches", "vendor_id"),
    *("is_initialized", "is_valid"),
)

_READ_BYTES = 1 << 19
_TRIED_BYTES = 1 << 20  # beyond this, decoding a message again and again would cost more than skipping over it
_FLOAT32, _ARRAY16, _ARRAY32 = 0xCA, 0xDC, 0xDD
_TAGGED = np.dtype([("tag", "u1"), ("value", ">f4")])


class Messages:
    """Cuts a socket's stream into messages. There is no length prefix, so each is found by skipping over it."""

    def __init__(self, connection: socket.socket, limit_bytes: int) -> None:
        self._connection, self._limit_bytes = connection, limit_bytes
        self._scanner, self._used = msgpack.Unpacker(), 0
        self._buffer = bytearray(_READ_BYTES)  # kept, since fresh memory is slower than a copy
        self._filled = self._scanned = 0

    def next(self, deadline: float) -> bytearray:
        """Returns the next message by `deadline`, on the monotonic clock. Raises OSError, or ValueError if damaged."""
        while True:
            self._scanner.feed(memoryview(self._buffer)[self._scanned : self._filled])
            self._scanned = self._filled
            try:
                self._scanner.skip()
            except msgpack.OutOfData:
                self._receive(deadline)
                continue
            size, self._used = self._scanner.tell() - self._used, self._scanner.tell()
            message, rest = self._buffer[:size], self._buffer[size : self._filled]
            self._buffer[: len(rest)] = rest
            self._filled = self._scanned = len(rest)
            return message

    def decoded(self, deadline: float, decode: Callable[[bytearray], T]) -> T:
        """`decode(next(deadline))`. Skipping over a depth image takes twice as long as decoding it, so if only one
        message is under way, this just tries to decode whenever more has come.
        """
        while not self._scanned:
            self._receive(deadline)
            try:
                message = decode(self._buffer[: self._filled])
            except msgspec.DecodeError as error:
                if "truncated" not in str(error) or self._filled > _TRIED_BYTES:
                    break
            else:
                self._filled = 0
                return message
        return decode(self.next(deadline))

    def _receive(self, deadline: float) -> None:
        if self._filled > self._limit_bytes:
            raise ValueError(f"a message is over the limit of {self._limit_bytes:,} bytes")
        if (remaining := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(remaining)
        self._buffer += bytes(max(self._filled + _READ_BYTES - len(self._buffer), 0))
        with memoryview(self._buffer)[self._filled :] as room:
            if not (count := self._connection.recv_into(room, _READ_BYTES)):
                raise ConnectionResetError("the connection was closed")
        self._filled += count


def pack(value: Any) -> bytes:
    """Encode as AirSim does, with floats in 32 bits. A numpy array becomes a flat array of them."""
    return b"".join(_parts(value, msgpack.Packer(use_single_float=True)))


def _parts(item: Any, packer: msgpack.Packer) -> Iterator[bytes]:
    if isinstance(item, np.ndarray):
        tagged = np.empty(item.size, _TAGGED)
        tagged["tag"], tagged["value"] = _FLOAT32, item.ravel()
        yield packer.pack_array_header(item.size)
        yield tagged.tobytes()
    elif isinstance(item, dict):
        yield packer.pack_map_header(len(item))
        for key, each in item.items():
            yield from _parts(key, packer)
            yield from _parts(each, packer)
    elif isinstance(item, list | tuple):
        yield packer.pack_array_header(len(item))
        for each in item:
            yield from _parts(each, packer)
    else:
        yield packer.pack(item)


def unpack_floats(raw: msgspec.Raw) -> np.ndarray:
    """Decodes an array of floats. A real server sends five bytes a value, which numpy reads in place."""
    data = memoryview(raw)
    header = {_ARRAY16: 3, _ARRAY32: 5}.get(data[0])
    if header and len(data) == header + _TAGGED.itemsize * int.from_bytes(data[1:header]):
        tagged = np.frombuffer(data, _TAGGED, offset=header)
        if (tagged["tag"] == _FLOAT32).all():
            return tagged["value"].astype(np.float32)
    return np.array(msgspec.msgpack.decode(raw, type=list[float]), np.float32)


def fields(names: Sequence[str], encoded: Mapping[str, Any] | Sequence[Any]) -> list[Any]:
    return [encoded[name] for name in names] if isinstance(encoded, Mapping) else list(encoded[: len(names)])


def numbers(names: Sequence[str], encoded: Any) -> list[float]:
    """Returns the fields of a vector or a quaternion."""
    values = [float(value) for value in fields(names, encoded)]
    if len(values) != len(names) or not all(map(math.isfinite, values)):
        raise ValueError(f"{', '.join(names)} must be finite numbers")
    return values
