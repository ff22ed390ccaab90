import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol import limits, zmtp
from pepe.protocol.failures import PeerError


@given(st.lists(st.binary(max_size=40) | st.just(bytes(300)), max_size=5), st.integers(1, 400))
def test_messages_survive_any_split(bodies, size):
    stream = zmtp.HANDSHAKE + b"".join(map(zmtp.frame, bodies)) + b"\x00\x09part"
    decoder = zmtp.Decoder()
    assert [body for at in range(0, len(stream), size) for body in decoder.feed(stream[at : at + size])] == bodies
    assert decoder.ready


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
