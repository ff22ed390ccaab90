"""Server-sent events that keep a conversation's page up to date. Each carries only what its tab does not have yet."""

import asyncio
import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any

from starlette.responses import Response, StreamingResponse

from pepe.protocol.text import well_formed
from pepe.supervisor.dashboard.pages.chat_history import History
from pepe.supervisor.dashboard.pages.chat_rooms import Live, Room, Rooms, is_a_clients, room_of
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.permissions.person import Question
from pepe.supervisor.sessions import lock
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.store.sessions import Record, Session
from pepe.supervisor.turn import clock

STREAMS_A_LOGIN = 3
"""A browser opens six connections to a host. Further tabs are given one event at a time, and come back."""
_GATHER_SECONDS = 0.05
_BUSY_SECONDS = 0.2
_IDLE_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 15
_PROBING = threading.Lock()
"""A look at a session's lock takes it for an instant, which another tab must not see as a turn."""


@dataclass(frozen=True)
class Cursor:
    """What a tab has: digests of its history and status, its last row, and how much of which draft."""

    history: str = ""
    row: int = 0
    status: str = ""
    draft: str = ""
    blocks: int = 0
    tail: str = ""

    def __str__(self) -> str:
        return ".".join(map(str, astuple(self)))

    @classmethod
    def read(cls, text: str) -> "Cursor":
        with suppress(ValueError):
            history, row, status, draft, blocks, tail = text.split(".")
            return cls(history, abs(int(row[:15])), status, draft, abs(int(blocks[:15])), tail)
        return cls()


class Look:
    """A session as it is now. This blocks."""

    def __init__(self, visit: Visit, session: Session, live: Live, mask: Mask) -> None:
        services = visit.services
        self.visit, self.live, self.mask = visit, live, mask
        with _PROBING:
            held = not live.running and lock.is_held(services.file.home, session)
        talk = services.conversations.get(session.id)
        self.elsewhere = held and not (talk and talk.running)
        self.running = live.running or held
        self.record = services.sessions.record(session.id) or Record(session, None, {})
        self.agent = visit.config.agent_by_id(session.project_id, session.agent_id)
        self.writable = bool(self.agent) and not is_a_clients(visit.config, session)
        self.draft = live.draft if live.draft and live.draft.entries >= self.record.entries else None
        self.version = _digest(self.record.revision, self.running, live.news)

    def status_values(self) -> dict[str, Any]:
        queue = self.visit.services.sessions.queue(self.record.session.id)
        queued = [(kind, Said.from_json(said)) for _, kind, said in queue]
        return {"queued": queued, "arguments": self._arguments}

    def moment(self, at: float) -> str:
        """By the clock, since the page stays open and "2 s ago" would go stale."""
        then, now = (clock.local(self.visit.config, one) for one in (at, time.time()))
        return f"{then:%H:%M}" if then.date() == now.date() else f"{then:%Y-%m-%d %H:%M}"

    def news(self, cursor: Cursor) -> tuple[dict[str, Any], Cursor]:
        news: dict[str, Any] = {}
        if cursor.history != self.version:
            history = History(self.visit, self.record, self.mask)
            window = history.window(self.record.leaf, running=self.running, since=cursor.row)
            rows = self.visit.html("chat/rows.html", look=self, window=window)
            news["history"] = {"from": cursor.row if window.continued else None, "html": rows}
            news["title"] = history.heading.title
            cursor = replace(cursor, history=self.version, row=window.rows[-1].item.id if window.rows else 0)
        status = self.visit.html("chat/status.html", look=self, **self.status_values())
        if (digest := _digest(status)) != cursor.status:
            news["status"] = {"html": status, "running": self.live.running}
        id_ = self.draft.id if self.draft else ""
        first = cursor.blocks if cursor.draft == id_ else 0
        blocks, tail = self.draft.rendered(self.mask, first) if self.draft else ([], "")
        if blocks or (id_, _digest(tail)) != (cursor.draft, cursor.tail):
            news["draft"] = {"anew": cursor.draft != id_, "blocks": "".join(blocks), "tail": tail}
        return news, replace(cursor, status=digest, draft=id_, blocks=first + len(blocks), tail=_digest(tail))

    def _arguments(self, question: Question) -> list[tuple[str, str]]:
        """Only known values are masked: text that merely looks like a key could hide a command from its approver."""
        mask = self.visit.services.secrets.mask
        return [
            (mask(name), mask(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))
            for name, value in question.arguments.items()
        ]


async def stream(visit: Visit) -> Response:
    events = _events(visit, await room_of(visit), Cursor.read(visit.query.get("cursor", "")))
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


async def _events(visit: Visit, room: Room, cursor: Cursor) -> AsyncIterator[str]:
    rooms, stirred, sent_at = visit.memory.part(Rooms), asyncio.Event(), None

    def look(live: Live, mask: Mask, cursor: Cursor) -> tuple[dict[str, Any], Cursor] | None:
        allowed = visit.config.document.dashboard.enabled and visit.logged_in
        return Look(visit, room.session, live, mask).news(cursor) if allowed else None

    rooms.streams[visit.csrf] += 1
    lasting = rooms.streams[visit.csrf] <= STREAMS_A_LOGIN
    room.watchers.add(stirred)
    try:
        while not visit.site.closing.is_set() and rooms.by_id.get(room.session.id) is room:
            stirred.clear()
            mask, _ = await rooms.mask(visit)
            if (found := await asyncio.to_thread(look, live := room.live(), mask, cursor)) is None:
                return
            news, cursor = found
            if news or sent_at is None or time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                sent_at = time.monotonic()
                yield well_formed(f"id: {cursor}\ndata: {json.dumps(news, ensure_ascii=False)}\n\n")
            if not lasting:
                return
            # Other processes, and the store's writer, tell nobody.
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_SECONDS if live.running else _IDLE_SECONDS):
                    await stirred.wait()
            await asyncio.sleep(_GATHER_SECONDS)
    finally:
        room.watchers.discard(stirred)
        rooms.streams -= Counter([visit.csrf])


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii([str(value) for value in values]).encode()).hexdigest()[:12]
