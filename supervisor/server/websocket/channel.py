"""One join: what a client asks of a conversation, and what it is told of it."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import replace

from pepe.protocol import events
from pepe.protocol.errors import suggest
from pepe.supervisor.config.view import Agent
from pepe.supervisor.context.inert import inert
from pepe.supervisor.server.failures import refusal_for
from pepe.supervisor.server.keys import session_key
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site
from pepe.supervisor.server.websocket.frames import Frame, Payload, told
from pepe.supervisor.sessions.aborting import Aborted
from pepe.supervisor.sessions.audience import Ended, Failed, News
from pepe.supervisor.sessions.lock import Busy
from pepe.supervisor.sessions.queue import Delivery, QueueFull
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.stored import session_of
from pepe.supervisor.turn.conversation import Conversation, open_session
from pepe.supervisor.turn.request import TurnRequest, TurnResult

_DELIVERIES = {"prompt": Delivery.FOLLOW_UP, "follow_up": Delivery.FOLLOW_UP, "steer": Delivery.STEER}
EVENTS = (*_DELIVERIES, "abort", "reset")


class Channel:
    """`join` is the frame that opened it, whose address and form its events have."""

    def __init__(self, site: Site, join: Frame, talk: Conversation, send: Callable[[Frame], None], named: bool) -> None:
        self.join = replace(join, payload={})
        self.talk = talk
        self._site = site
        self._send = send
        self._named = named
        self._turn: asyncio.Task[TurnResult] | None = None
        self._prompt: Said | None = None
        self._streamed: list[str] = []
        self._unsubscribe = talk.subscribe(self._hear)

    @classmethod
    async def open(cls, site: Site, agent: Agent, join: Frame, send: Callable[[Frame], None]) -> "Channel":
        """Its events begin at once, so nothing may be awaited between this and the reply to the join."""
        if key := session_key(_text(join.payload, "user"), _text(join.payload, "session")):
            return cls(site, join, await open_session(site.services, agent, key), send, named=True)
        session = session_of(agent, f"websocket:{os.urandom(16).hex()}")
        return cls(site, join, Conversation(site.services, agent, session, kept=False), send, named=False)

    def greeting(self) -> Payload:
        return {"running": self.talk.running, "unsent": _texts(self.talk.left_over())}

    def close(self) -> None:
        """A named session's turn goes on."""
        self._unsubscribe()
        if self._turn and not self._named:
            self._turn.cancel()

    async def handle(self, event: str, payload: Payload) -> Payload:
        if event in _DELIVERIES:
            return await self._say(payload, _DELIVERIES[event])
        if event == "abort":
            return {"unsent": _texts(await self.talk.abort())}
        if event == "reset":
            return await self._reset()
        raise Refusal(400, "unknown_event", f"There is no event {event!r}.{suggest(event, EVENTS)}")

    async def _say(self, payload: Payload, delivery: Delivery) -> Payload:
        """A client cannot know that the turn it speaks to has just ended, so the session's state decides."""
        if not (text := inert(_text(payload, "text") or "")).strip():
            raise Refusal(400, "empty_message", 'The message is empty. Send {"text": "…"}.')
        config, project, turns = self._site.services.file.current(), self.talk.agent.project, self._site.turns
        if not self.talk.running:
            request = TurnRequest(text, source="websocket")
            self._turn = turns.start(config, project, self.talk.send(request, events.ignore))
            self._prompt = request.said
            return {"queued": False}
        if turns.draining:
            turns.check(config, project)
        try:
            await self.talk.queue(Said(text), delivery)
        except QueueFull as full:
            raise Refusal(429, "queue_full", str(full), retry_after=1) from None
        return {"queued": True}

    async def _reset(self) -> Payload:
        try:
            await self.talk.start_afresh()
        except Busy:
            raise Refusal(409, "session_busy", "A turn is running in this session. Wait for it, or abort it.") from None
        return {}

    def _hear(self, news: News) -> None:
        match news:
            case events.AssistantDelta(text):
                self._streamed.append(text)
                self._push("delta", text=text)
            case events.Assistant() | events.RunStarted():
                self._streamed.clear()
            case events.Failover() | events.Retry() if self._streamed:
                self._push("retract", text="".join(self._streamed))
                self._streamed.clear()
            case events.ToolCall(name=name, arguments=arguments):
                self._push("tool_call", name=name, arguments=arguments)
            case events.ToolResult(name=name, output=output):
                self._push("tool_result", name=name, output=output)
            case events.Done(content):
                self._prompt = None
                self._push("done", content=content)
            case Ended():
                self._push("session_ended")
            case Failed(error):
                self._push("error", **told(refusal_for(error)), unsent=_texts(self._unsent(news)))

    def _unsent(self, failed: Failed) -> list[Said]:
        if isinstance(failed.error, Aborted):
            return []  # whoever aborted is given them
        own = [failed.unsent] if failed.unsent and failed.unsent == self._prompt else []
        if self._named and isinstance(failed.error, asyncio.CancelledError):
            return own  # the server is stopping, and the queue is safer in the store until the next join
        return [*own, *failed.take_back()]

    def _push(self, event: str, **payload: object) -> None:
        self._send(replace(self.join, ref=None, event=event, payload=payload))


def _text(payload: Payload, key: str) -> str | None:
    if not isinstance(value := payload.get(key), str | None):
        raise Refusal(400, "invalid_value", f"`{key}` must be a string.")
    return value


def _texts(messages: Iterable[Said]) -> list[str]:
    return [said.shown for said in messages]
