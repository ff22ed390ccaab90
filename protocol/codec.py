"""msgpack within limits. A legal 16 MiB message can hold millions of values, so they are counted before decoding."""

import codecs
from typing import Any

import msgpack

from pepe.protocol import limits
from pepe.protocol.failures import PeerError, Reason

Body = bytes | bytearray

# By type byte: how many bytes hold a length, how many follow in any case, and how many values each unit of length is.
_Layout = tuple[int, int, int]
_LAYOUTS: dict[int, _Layout] = {
    **dict.fromkeys((*range(0x80), 0xC0, 0xC2, 0xC3, *range(0xE0, 0x100)), (0, 0, 0)),
    **{0xA0 + size: (0, size, 0) for size in range(32)},
    **{kind: (0, 1 << at, 0) for first in (0xCC, 0xD0) for at, kind in enumerate(range(first, first + 4))},
    **{kind: (1 << at, 0, 0) for first in (0xC4, 0xD9) for at, kind in enumerate(range(first, first + 3))},
    **dict.fromkeys(range(0x80, 0x90), (0, 0, 2)),
    **dict.fromkeys(range(0x90, 0xA0), (0, 0, 1)),
    0xCA: (0, 4, 0),
    0xCB: (0, 8, 0),
    0xDC: (2, 0, 1),
    0xDD: (4, 0, 1),
    0xDE: (2, 0, 2),
    0xDF: (4, 0, 2),
}
_KNOWN_TYPES = bytes(_LAYOUTS.keys())
_SCALAR_TYPES = bytes(kind for kind, (_, _, per_unit) in _LAYOUTS.items() if not per_unit)
_TEXT_TYPES = frozenset((*range(0xA0, 0xC0), 0xD9, 0xDA, 0xDB))
_SHORT_BYTES = 16_384
_WIDEST_CHARACTER = 4
_CHUNK_BYTES = 262_144


def _replace_surrogates(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "\ufffd".encode() * (error.end - error.start), error.end


codecs.register_error("pepe-surrogates", _replace_surrogates)


def _plain_value(value: Any) -> Any:
    # Scores and vectors often arrive as numpy's types.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} is not a plain value")


def encode(value: Any) -> bytes:
    """Raises TypeError, ValueError or OverflowError for what msgpack cannot hold."""
    packer = msgpack.Packer(default=_plain_value, unicode_errors="pepe-surrogates", buf_size=1024)
    return bytes(packer.pack(value))


def decode(body: Body) -> Any:
    """Decode what a worker sent."""
    if not _plainly_within_limits(body):
        _measure(body)
    try:
        return msgpack.unpackb(body, unicode_errors="replace", object_hook=_with_text_keys)
    except (ValueError, TypeError) as error:
        raise PeerError("its message is not msgpack with string keys", Reason.MALFORMED) from error


def _with_text_keys(found: dict[Any, Any]) -> dict[str, Any]:
    # msgpack's own check lets bytes through.
    if bytes in map(type, found):
        raise TypeError("a key is bytes")
    return found


def _plainly_within_limits(body: Body) -> bool:
    """A short message in which few bytes could open a container, and none an extension, needs no walk."""
    if len(body) > _SHORT_BYTES:
        return False
    suspects = body.translate(None, _SCALAR_TYPES)
    return len(suspects) <= limits.NESTING and not suspects.translate(None, _KNOWN_TYPES)


def _measure(body: Body) -> None:
    at, values, left = 0, 1, 1
    enclosing: list[int] = []
    decoded_bytes, may_swell = len(body), len(body) * _WIDEST_CHARACTER > limits.MESSAGE_BYTES
    while at < len(body) and left:
        if (layout := _LAYOUTS.get(body[at])) is None:
            raise PeerError("its message holds a msgpack extension type", Reason.MALFORMED)
        width, fixed, per_unit = layout
        length = int.from_bytes(body[at + 1 : at + 1 + width]) if width else body[at] & 0x0F if per_unit else 0
        if may_swell and body[at] in _TEXT_TYPES:
            decoded_bytes += _swelling(body, at + 1 + width, fixed + length)
        at += 1 + width + (0 if per_unit else fixed + length)
        left -= 1
        if per_unit:
            enclosing.append(left)
            left = length * per_unit
            values += left
            if values > limits.MESSAGE_VALUES:
                raise PeerError(f"its message holds over {limits.MESSAGE_VALUES} values", Reason.OVERSIZED)
            if len(enclosing) > limits.NESTING:
                raise PeerError(f"its message is nested over {limits.NESTING} deep", Reason.OVERSIZED)
        while not left and enclosing:
            left = enclosing.pop()
    if decoded_bytes > limits.MESSAGE_BYTES:
        limit = limits.MESSAGE_BYTES // limits.MIB
        raise PeerError(f"its message would take over {limit} MiB once its text is decoded", Reason.OVERSIZED)


def _swelling(body: Body, start: int, size: int) -> int:
    """How much a text grows in memory. Python stores each character at the width of the widest, such as an emoji."""
    if size <= _CHUNK_BYTES and body[start : start + size].isascii():
        return 0
    end, characters, width = min(start + size, len(body)), 0, 1
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for at in range(start, end, _CHUNK_BYTES):
        text = decoder.decode(body[at : min(at + _CHUNK_BYTES, end)], final=at + _CHUNK_BYTES >= end)
        characters += len(text)
        if len(text.encode("latin-1", "ignore")) < len(text):
            width = max(width, _WIDEST_CHARACTER if len(text.encode("utf-16-le")) > 2 * len(text) else 2)
    return max(0, characters * width - size)
