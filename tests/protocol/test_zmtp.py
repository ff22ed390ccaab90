import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol import limits, zmtp
from pepe.protocol.failures import PeerError


def outcome(stream, size):
    decoder = zmtp.Decoder()
    try:
        return [body for at in range(0, len(stream), size) for body in decoder.feed(stream[at : at + size])]
    except PeerError as error:
        return error.detail


@given(st.lists(st.binary(max_size=40) | st.just(bytes(300)), max_size=5), st.integers(1, 400))
def test_messages_survive_any_split(bodies, size):
    stream = zmtp.HANDSHAKE + b"".join(map(zmtp.frame, bodies)) + b"\x00\x09part"
    decoder = zmtp.Decoder()
    assert [body for at in range(0, len(stream), size) for body in decoder.feed(stream[at : at + size])] == bodies
    assert decoder.ready


@given(st.sampled_from([255, 256, 65_536, 65_537, 200_000]), st.sampled_from([1000, 65_536, 10**6]))
def test_a_large_message_leaves_its_neighbours_whole(length, size):
    bodies = [b"before", bytes(range(250)) * (length // 250) + b"." * (length % 250), b"after"] * 2
    assert outcome(zmtp.HANDSHAKE + b"".join(map(zmtp.frame, bodies)), size) == bodies


@given(st.lists(st.binary(max_size=20), max_size=4), st.integers(0, 200), st.binary(max_size=12), st.integers(1, 50))
def test_a_damaged_stream_has_one_outcome_however_it_is_split(bodies, at, damage, size):
    stream = zmtp.HANDSHAKE + b"".join(map(zmtp.frame, bodies))
    stream = stream[:at] + damage + stream[at + len(damage) :]
    assert outcome(stream, size) == outcome(stream, len(stream))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"GET / HTTP/1.1".ljust(64), "not ZMTP 3"),
        (zmtp.HANDSHAKE[:64] + zmtp.frame(b"early"), "unexpected frame"),
        (zmtp.HANDSHAKE[:64] + zmtp.frame(b"\x05HELLO", 4), "no READY"),
        (zmtp.HANDSHAKE + b"\x01", "multipart"),
        (zmtp.HANDSHAKE + b"\x04", "unexpected frame"),
        (zmtp.HANDSHAKE + b"\x02" + (limits.MESSAGE_BYTES + 1).to_bytes(8), "over the limit"),
    ],
)
def test_a_bad_frame_is_refused_at_its_header(data, complaint):
    with pytest.raises(PeerError, match=complaint):
        zmtp.Decoder().feed(data)
