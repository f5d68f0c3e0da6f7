"""The little of protobuf's wire format that XLA's messages need. jaxlib ships no schemas."""

from __future__ import annotations

from collections.abc import Mapping

_INTEGER, _BYTES = 0, 2


def _encode(number: int) -> bytes:
    return bytes([number & 127 | 128]) + _encode(number >> 7) if number > 127 else bytes([number])


def _decode(data: bytes, at: int) -> tuple[int, int]:
    """The integer that starts there, and where it ends."""
    end = next(i for i in range(at, at + 10) if data[i] < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[at:end])), end


def message(fields: Mapping[int, int | bytes]) -> bytes:
    return b"".join(
        _encode(number << 3 | _INTEGER) + _encode(value)
        if isinstance(value, int)
        else _encode(number << 3 | _BYTES) + _encode(len(value)) + value
        for number, value in fields.items()
    )


def field(data: bytes, number: int) -> bytes:
    """A field that is itself a message. Those before it are messages, strings or integers."""
    at = 0
    while True:
        tag, at = _decode(data, at)
        length, at = _decode(data, at)
        if tag == number << 3 | _BYTES:
            return data[at : at + length]
        at += length if tag & 7 == _BYTES else 0
