"""Spoiling a sound message, for fuzzing."""

from msgspec.msgpack import encode

ODDITIES = [None, -1, 2**63, 1e308, float("nan"), "", "é" * 5000, b"\xff", [], {}, [[[[]]]], {"a": {}}, True]


def spoilt(value, rng):
    """With one part, at any depth, replaced by something odd."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(ODDITIES)
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = spoilt(value[key], rng)
    return copy


def damaged(message, rng):
    data, at = encode(message), rng.randrange(len(encode(message)))
    return rng.choice(
        [
            encode(spoilt(message, rng)),
            encode(spoilt(message, rng)),
            data[:at],
            data[:at] + rng.randbytes(1) + data[at + 1 :],
            rng.randbytes(rng.randrange(200)),
            rng.choice([b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc6\x7f\xff\xff\xff", b"\x81\xa1a" * 30_000]),
        ]
    )
