"""One socket: its frames in and out, its channels, and when it ends."""

import asyncio
import logging
import resource
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from pepe.protocol.errors import PepeError
from pepe.supervisor.config.view import Config
from pepe.supervisor.server.admission import Shares
from pepe.supervisor.server.failures import refusal_for
from pepe.supervisor.server.outlet import Outlet
from pepe.supervisor.server.passes import pass_of
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import site_of
from pepe.supervisor.server.websocket.channel import Channel
from pepe.supervisor.server.websocket.frames import SOCKET_TOPIC, Frame, Malformed, Payload, decode, told

TOPICS = 32
CHECK_SECONDS = 1.0
_PREFIX = "agent:"
_GOING_AWAY, _POLICY, _BROKEN, _RESTART, _TRY_LATER = 1001, 1008, 1011, 1012, 1013

log = logging.getLogger("pepe.server")


class Sockets:
    """Those of one server. A socket is never closed to make room, so they must leave some for HTTP and each other."""

    def __init__(self) -> None:
        self._open = Shares()

    async def connect(self, websocket: WebSocket) -> None:
        tenant, limits = pass_of(websocket).tenant, site_of(websocket).services.file.current().document.server
        most = min(limits.max_connections * 3, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 4
        if not self._open.has_room(tenant, 1, most):
            said = "The server has all the sockets it can. Try again."
            await websocket.send_denial_response(Refusal(429, "too_many_connections", said, retry_after=1).response())
            return
        self._open.change(tenant, 1)
        try:
            await websocket.accept()
            await Socket(websocket).run()
        finally:
            self._open.change(tenant, -1)


class Socket:
    def __init__(self, websocket: WebSocket) -> None:
        self._websocket = websocket
        self._site = site_of(websocket)
        self._pass = pass_of(websocket)
        self._channels: dict[str, Channel] = {}
        self._array = not websocket.query_params.get("vsn", "2").startswith("1")
        self._outlet = Outlet(lambda: self._end(_TRY_LATER, Refusal(429, "slow_reader", "The client is too slow.")))
        self._loop = asyncio.get_running_loop()
        self._active_at = self._loop.time()
        self._ending: asyncio.Future[tuple[int, str]] = self._loop.create_future()

    async def run(self) -> None:
        writer = asyncio.create_task(self._write())
        tasks = [asyncio.create_task(work) for work in (self._read(), self._watch(), self._await_closing())]
        try:
            ends: list[asyncio.Future[Any]] = [self._ending, writer, *tasks]
            done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                if error := each.exception():
                    log.error("a socket failed", exc_info=error)
                    self._end(_BROKEN, refusal_for(error))
            for task in tasks:
                task.cancel()
            if self._ending.done():
                patience = self._site.services.file.current().document.server.client_timeout_ms / 1000
                await asyncio.wait([writer], timeout=patience)
        finally:
            for channel in list(self._channels.values()):
                self._drop(channel, None, {})
            for task in (writer, *tasks):
                task.cancel()
            await asyncio.gather(writer, *tasks, return_exceptions=True)

    async def _read(self) -> None:
        while (message := await self._websocket.receive())["type"] == "websocket.receive":
            self._active_at = self._loop.time()
            if self._ending.done() or not self._admitted():
                return
            await self._answer(message.get("text"))
            # A turn that was just started gets under way, and a flood of frames leaves room for everyone else.
            await asyncio.sleep(0)

    async def _answer(self, text: str | None) -> None:
        try:
            frame = decode(text, self._array)
        except Malformed as malformed:
            return self._send(malformed.frame.refused(malformed))
        self._array = frame.array
        try:
            self._send(frame.ok(await self._handle(frame)))
        except Exception as error:
            if not isinstance(error, PepeError):
                log.exception("a socket's frame failed")
            self._send(frame.refused(refusal_for(error)))
        if frame.event == "phx_leave" and (channel := self._channels.get(frame.topic)) and _is_for(frame, channel):
            self._drop(channel, "phx_close", {})
        return None

    async def _handle(self, frame: Frame) -> Payload:
        if (frame.topic, frame.event) == (SOCKET_TOPIC, "heartbeat") or frame.event == "phx_leave":
            return {}
        if frame.event == "phx_join":
            return await self._join(frame)
        if (channel := self._channels.get(frame.topic)) is None:
            raise Refusal(400, "not_joined", f"The topic {frame.topic!r} is not joined. Send phx_join first.")
        if not _is_for(frame, channel):
            raise Refusal(400, "stale_join_ref", "This join_ref is not that of the topic's latest phx_join.")
        return await channel.handle(frame.event, frame.payload)

    async def _join(self, frame: Frame) -> Payload:
        name = frame.topic.removeprefix(_PREFIX)
        if not name or name == frame.topic:
            raise Refusal(404, "unknown_topic", f"There is no topic {frame.topic!r}. Join agent:NAME or agent:default.")
        if earlier := self._channels.get(frame.topic):
            # Under the same join_ref, a client would take the phx_close for that of its new join.
            same = (earlier.join.join_ref or earlier.join.ref) == (frame.join_ref or frame.ref)
            self._drop(earlier, None if same else "phx_close", {})
        if len(self._channels) >= TOPICS:
            said = f"A socket can join {TOPICS} topics. Leave one, or open another socket."
            raise Refusal(400, "too_many_topics", said)
        agent = self._pass.agent(self._site.services.file.current(), None if name == "default" else name)
        channel = await Channel.open(self._site, agent, frame, self._send)
        try:
            greeting = channel.greeting()
        except Exception:
            channel.close()
            raise
        self._channels[frame.topic] = channel
        return greeting

    def _drop(self, channel: Channel, event: str | None, payload: Payload) -> None:
        self._channels.pop(channel.join.topic, None)
        channel.close()
        if event:
            self._send(replace(channel.join, event=event, payload=payload))

    def _send(self, frame: Frame) -> None:
        self._outlet.put(frame.encode())

    async def _write(self) -> None:
        # uvicorn raises RuntimeError once it has closed the socket itself, as it does for a message that is too large.
        with suppress(WebSocketDisconnect, RuntimeError):
            while (texts := await self._outlet.take()) is not None:
                for text in texts:
                    await self._websocket.send_text(text)
            await self._websocket.close(*self._ending.result())

    def _end(self, code: int, refusal: Refusal) -> None:
        """Each channel is told why, after all its events, and then the socket is closed."""
        if not self._ending.done():
            self._ending.set_result((code, refusal.code))
            for channel in list(self._channels.values()):
                self._drop(channel, "phx_error", told(refusal))
            self._outlet.close()
            fields = {"close_code": code, "reason": refusal.code, "token": self._pass.label}
            log.log(logging.DEBUG if code == _RESTART else logging.INFO, "a socket was closed", extra=fields)

    def _admitted(self) -> bool:
        try:
            self._pass.check()
        except Refusal as refusal:
            self._end(_POLICY, refusal)
            return False
        return True

    async def _await_closing(self) -> None:
        await self._site.closing.wait()
        self._end(_RESTART, Refusal(503, "shutting_down", "The server is shutting down. Connect again."))

    async def _watch(self) -> None:
        """For what no frame announces: a revoked token, a removed agent, and silence."""
        seen: Config | None = None
        while self._admitted():
            config = self._site.services.file.current()
            if config is not seen:
                self._drop_out_of_scope(seen := config)
            idle_ms = config.document.server.socket_idle_ms
            if any(channel.talk.running for channel in self._channels.values()):
                self._active_at = self._loop.time()
            elif self._loop.time() - self._active_at > idle_ms / 1000:
                self._end(_GOING_AWAY, Refusal(408, "idle", f"Nothing came for {idle_ms} ms. Send a heartbeat."))
            await asyncio.sleep(CHECK_SECONDS)

    def _drop_out_of_scope(self, config: Config) -> None:
        reached = {agent.id for _, agent in self._pass.agents(config)} if self._channels else ()
        for channel in list(self._channels.values()):
            if channel.talk.session.agent_id not in reached:
                self._drop(channel, "phx_error", told(Refusal(404, "model_not_found", "The agent is no longer here.")))


def _is_for(frame: Frame, channel: Channel) -> bool:
    """Older clients send no join_ref, or none with the join itself."""
    return frame.join_ref is None or frame.join_ref == (channel.join.join_ref or channel.join.ref)
