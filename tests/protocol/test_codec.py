from contextlib import nullcontext, suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol import codec, limits, wire
from pepe.protocol.failures import PeerError

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.binary()
TEXTS = st.text() | st.sampled_from(["x" * 40, "x" * 300, "x" * 70_000])
VALUES = st.recursive(
    SCALARS | TEXTS, lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(), inner), max_leaves=30
)


def nested(depth):
    return b"\x91" * depth + b"\x00"


@pytest.mark.slow
@given(VALUES)
def test_plain_values_survive(value):
    assert codec.decode(codec.encode(value)) == value


@pytest.mark.slow
@given(VALUES, st.sampled_from([msgpack.ExtType(1, b"x"), msgpack.Timestamp(1), [0] * limits.MESSAGE_VALUES]))
def test_nothing_can_hide_a_forbidden_value_behind_it(value, forbidden):
    with pytest.raises(PeerError):
        codec.decode(msgpack.packb([value, forbidden]))


@given(st.binary(max_size=60), st.sampled_from(wire.Phase))
def test_garbage_is_only_ever_the_peers_error(data, phase):
    with suppress(PeerError):
        assert codec.decode(data) is not ...
    with pytest.raises(PeerError):
        wire.from_worker(data, phase, 1)


@pytest.mark.slow
@given(VALUES, st.data())
def test_a_damaged_message_is_refused_or_fits_the_table(value, data):
    body = bytearray(wire.pack("result", id=1, value=value))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, min(len(body), 200)))
        body[at : at + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    with suppress(PeerError):
        message = wire.from_worker(body, wire.Phase.CALLING, 1)
        assert (message["v"], message["type"], message["id"], "value" in message) == (1, "result", 1, True)


@pytest.mark.slow
@given(VALUES, st.data())
def test_no_part_of_a_message_passes_for_one(value, data):
    body = codec.encode(value)
    for wrong in (body[: data.draw(st.integers(0, len(body) - 1))], body + b"\x00"):
        with pytest.raises(PeerError):
            codec.decode(wrong)


@pytest.mark.slow
@given(VALUES, st.integers(-1, 1))
def test_values_are_counted_as_a_decoder_would_build_them(value, beyond):
    def count(item):
        inner = [*item, *item.values()] if isinstance(item, dict) else item if isinstance(item, list) else []
        return 1 + sum(map(count, inner))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MESSAGE_VALUES", count(value) + 2 - beyond)
        # The padding takes it past the size that needs no count.
        with pytest.raises(PeerError, match="values") if beyond > 0 else nullcontext():
            codec.decode(codec.encode([value, bytes(20_000)]))


@pytest.mark.parametrize(("letter", "width"), [("x", 1), ("é", 1), ("語", 2), ("😀", 4)])
def test_text_counts_at_the_size_that_it_takes_in_memory(letter, width):
    most = limits.MESSAGE_BYTES // width
    assert len(codec.decode(codec.encode(letter + "x" * (most - 20)))) == most - 19
    with pytest.raises(PeerError, match="once its text is decoded"):
        codec.decode(codec.encode(letter + "x" * most))


def test_the_limits_are_exact():
    assert len(codec.decode(msgpack.packb([0] * (limits.MESSAGE_VALUES - 1)))) == limits.MESSAGE_VALUES - 1
    assert codec.decode(nested(limits.NESTING))
    for body in (
        msgpack.packb([0] * limits.MESSAGE_VALUES),
        nested(limits.NESTING + 1),
        b"\xdd\xff\xff\xff\xff" + bytes(20_000),
    ):
        with pytest.raises(PeerError) as caught:
            codec.decode(body)
        assert caught.value.reason == "oversized"


@pytest.mark.parametrize(
    "message",
    [
        {"v": 2, "type": "result", "id": 1, "value": 0},
        {"v": True, "type": "result", "id": 1, "value": 0},
        {"v": 1, "type": ["result"], "id": 1, "value": 0},
        {"v": 1, "type": "result", "id": True, "value": 0},
        {"v": 1, "type": "result", "id": 1},
        {"v": 1, "type": "error", "id": 1, "kind": "exception", "error": 5, "traceback": ""},
        {1: 1},
    ],
)
def test_a_message_must_match_the_table(message):
    assert wire.from_worker(wire.pack("result", id=1, value=0), wire.Phase.CALLING, 1)["value"] == 0
    with pytest.raises(PeerError):
        wire.from_worker(msgpack.packb(message), wire.Phase.CALLING, 1)
