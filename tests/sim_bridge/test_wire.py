import gc
import socket
import time

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tests.city import city_methods

from gela_sim_bridge.airsim import wire

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(width=32, allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def test_a_ping_is_the_official_clients_bytes():
    assert wire.pack([wire.REQUEST, 0, "ping", ()]).hex() == "940000a470696e6790"


@pytest.mark.slow
def test_packing_leaves_no_cycle_that_would_hold_a_replys_images():
    gc.collect()
    wire.pack([{"image": np.zeros(16, np.float32)}])
    assert gc.collect() == 0


def test_an_image_requests_odd_flags_come_back_as_booleans():
    request = dict(zip(wire.IMAGE_REQUEST, ["front_0", 0, 0, 1e308], strict=True))
    (image,) = msgpack.unpackb(wire.pack(city_methods()["simGetImages"]([request], "", False)))
    assert image["pixels_as_float"] is False
    assert image["compress"] is True


@given(arrays.arrays(np.float32, st.sampled_from([0, 3, 16, 70_000]), elements=st.floats(width=32, allow_nan=False)))
def test_float_images_are_the_bytes_that_msgpack_would_write(values):
    packed = wire.pack(values)
    assert packed == msgpack.packb(values.tolist(), use_single_float=True)
    np.testing.assert_array_equal(wire.unpack_floats(msgspec.Raw(packed)), values)


@pytest.mark.parametrize("values", [[0.5] * 20, [2**20] * 20], ids=["float64", "five-byte integers"])
def test_other_number_arrays_take_the_general_decoder(values):
    assert wire.unpack_floats(msgspec.Raw(msgpack.packb(values))).tolist() == values


@given(st.lists(VALUES, max_size=4), st.integers(1, 9))
def test_messages_are_found_however_the_stream_is_cut(values, size):
    stream = b"".join(map(wire.pack, values))
    pieces = iter([stream[first : first + size] for first in range(0, len(stream), size)])

    class Dribble:
        settimeout = staticmethod(lambda _: None)

        def recv_into(self, room, _):
            piece = next(pieces)
            room[: len(piece)] = piece
            return len(piece)

    messages = wire.Messages(Dribble(), 1 << 20)
    assert [msgpack.unpackb(messages.next(time.monotonic() + 9)) for _ in values] == values


def test_an_endless_message_is_refused():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"\xc6\x7f\xff\xff\xff" + bytes(2000))
        with pytest.raises(ValueError, match="over the limit"):
            wire.Messages(ours, 1000).next(time.monotonic() + 9)
