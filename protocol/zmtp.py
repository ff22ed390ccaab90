"""The supervisor's end of ZMTP 3.0, for single-frame messages.

libzmq buffers a multipart message without bound until it ends. So the supervisor takes raw bytes from the
socket and frames them here, where each size is checked before its bytes are kept.
"""

from pepe.protocol import limits
from pepe.protocol.codec import Body
from pepe.protocol.failures import PeerError, Reason

_MORE, _LONG, _COMMAND = 1, 2, 4
_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(20, b"\0") + bytes(32)
_READY = b"\x05READY"
_READY_BYTES = 255
_COPIED_BYTES = 65_536


def frame(body: bytes, flags: int = 0) -> bytes:
    if len(body) < 256:
        return bytes((flags, len(body))) + body
    return bytes((flags | _LONG,)) + len(body).to_bytes(8) + body


HANDSHAKE = _GREETING + frame(_READY + b"\x0bSocket-Type" + (6).to_bytes(4) + b"DEALER", _COMMAND)


class Decoder:
    """Bytes in, message bodies out. `ready` turns true when the peer's handshake is complete."""

    def __init__(self) -> None:
        self.ready = False
        self._greeted = False
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Body]:
        self._buffer += data
        if not self._greeted:
            if len(self._buffer) < len(_GREETING):
                return []
            self._take_greeting()
        bodies = []
        while (body := self._take_frame()) is not None:
            if self.ready:
                bodies.append(body)
            elif body.startswith(_READY):
                self.ready = True
            else:
                raise PeerError("its handshake has no READY command")
        return bodies

    def _take_greeting(self) -> None:
        buffer = self._buffer
        if buffer[0] != 0xFF or buffer[9] != 0x7F or buffer[10] < 3 or buffer[12:32] != _GREETING[12:32]:
            raise PeerError("its greeting is not ZMTP 3 with the NULL mechanism")
        del buffer[: len(_GREETING)]
        self._greeted = True

    def _take_frame(self) -> Body | None:
        buffer = self._buffer
        if not buffer:
            return None
        if buffer[0] & ~_LONG != (0 if self.ready else _COMMAND):
            raise PeerError("it sent a multipart message" if buffer[0] & _MORE else "it sent an unexpected frame")
        start = 9 if buffer[0] & _LONG else 2
        if len(buffer) < start:
            return None
        size = int.from_bytes(buffer[1:start])
        if size > (limit := limits.MESSAGE_BYTES if self.ready else _READY_BYTES):
            raise PeerError(f"its message of {size} bytes is over the limit of {limit}", Reason.OVERSIZED)
        if len(buffer) < start + size:
            return None
        if size > _COPIED_BYTES:
            # The buffer itself becomes the body, so that a large message is never held twice.
            self._buffer = buffer[start + size :]
            del buffer[start + size :], buffer[:start]
            return buffer
        with memoryview(buffer) as view:
            body = bytes(view[start : start + size])
        del buffer[: start + size]
        return body
