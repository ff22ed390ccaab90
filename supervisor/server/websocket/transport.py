"""What uvicorn's WebSocket leaves unbounded, and its haste at shutdown."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from pepe.protocol.limits import MIB

FRAGMENTS = 16_384
_UNREAD_PONG_BYTES = MIB
_LAST_WORDS_SECONDS = 1


class GuardedSocket(WebSocketsSansIOProtocol):
    _unread_pongs = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Empty fragments add nothing to a message's size, and pongs are written whether or not the client reads.
        if len(self.frames) > FRAGMENTS or self._unread_pongs > _UNREAD_PONG_BYTES:
            self.transport.abort()

    def handle_ping(self) -> None:
        before = self.transport.get_write_buffer_size()
        super().handle_ping()
        self._unread_pongs = self._unread_pongs + self.transport.get_write_buffer_size() - before if before else 0

    def shutdown(self) -> None:
        """The route closes its socket itself, after the last events. This ends one whose client does not read them."""
        if self.handshake_complete and not self.close_sent:
            self.loop.call_later(_LAST_WORDS_SECONDS, self.transport.abort)
        else:
            super().shutdown()
