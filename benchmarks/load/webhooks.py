"""How soon a webhook is acknowledged while many turns run."""

import asyncio
import base64
import hmac
import itertools
import json
import statistics
import time
from dataclasses import dataclass, field

from load.model import FILLER, SLOW_FILLER
from load.stage import Stage, staged

TURNS = 100
ACKNOWLEDGEMENTS = 300
_SECRET = "the benchmark's key"
_BETWEEN_SECONDS = 0.05
_STAGGER_SECONDS = 0.07


@dataclass
class Acknowledged:
    ms: list[float] = field(default_factory=list)
    running: list[int] = field(default_factory=list)
    """The turns that were unanswered, at each acknowledgement."""
    answered: int = 0
    errors: list[str] = field(default_factory=list)

    def percentile(self, which: int) -> float:
        return statistics.quantiles(self.ms, n=100)[which - 1]


class _Sender:
    _numbers = itertools.count()

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer

    async def post(self, channel: str, **fields: str) -> tuple[int, bytes]:
        body, message_id, now = json.dumps(fields).encode(), f"m{next(self._numbers)}", int(time.time())
        signature = base64.b64encode(hmac.digest(_SECRET.encode(), f"{message_id}.{now}.".encode() + body, "sha256"))
        head = (
            f"POST /webhooks/default/webhook/{channel} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(body)}\r\n"
            f"webhook-id: {message_id}\r\nwebhook-timestamp: {now}\r\n"
            f"webhook-signature: v1,{signature.decode()}\r\n\r\n"
        )
        self.writer.write(head.encode() + body)
        answer = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        size = int(answer.partition(b"content-length:")[2].split()[0])
        return int(answer.split()[1]), await self._reader.readexactly(size)


def measure(*, slow: bool) -> Acknowledged:
    """Unless the model is `slow`, it answers at once, and the server's core is never idle."""
    return asyncio.run(_staged(slow))


async def _staged(slow: bool) -> Acknowledged:
    async def take_reply(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        writer.write(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(take_reply, "127.0.0.1", 0) as callback:
        settings = {"secret": _SECRET, "callback_url": f"http://127.0.0.1:{callback.sockets[0].getsockname()[1]}"}
        channel = {"provider": "webhook", "agent": "assistant", "open": True, "ephemeral": True, "config": settings}
        with staged({"agents": {"assistant": {}}, "channels": {"desk": channel}}, {}, {}) as stage:
            return await _measure(stage, slow)


async def _measure(stage: Stage, slow: bool) -> Acknowledged:
    """Each of 100 senders starts a turn as soon as its last is answered."""
    order, filler = (" slow", SLOW_FILLER) if slow else ("", FILLER)
    found, running, over, warm = Acknowledged(), set[int](), asyncio.Event(), asyncio.Event()

    async def keep_busy(who: int) -> None:
        sender = _Sender(*await asyncio.open_connection("127.0.0.1", stage.port))
        await asyncio.sleep(who * _STAGGER_SECONDS * slow)
        while not over.is_set():
            running.add(who)
            text = f"<<c{who} memory_search=tea{order}>>"
            status, body = await sender.post("desk", sender=f"c{who}", text=text, reply="response")
            running.discard(who)
            if status == 200 and json.loads(body)["text"] == f"c{who}{filler}|Nothing in memory matches.":
                found.answered += 1
            else:
                found.errors.append(f"sender {who}: {status} {body[:200]!r}")
            if found.answered + len(found.errors) >= TURNS:
                warm.set()
        sender.writer.close()

    async with asyncio.TaskGroup() as senders:
        for who in range(TURNS):
            senders.create_task(keep_busy(who))
        await warm.wait()
        sender = _Sender(*await asyncio.open_connection("127.0.0.1", stage.port))
        for number in range(ACKNOWLEDGEMENTS):
            began = time.perf_counter()
            status, body = await sender.post("desk", sender=f"p{number}", text=f"<<p{number}>>")
            found.ms.append((time.perf_counter() - began) * 1000)
            found.running.append(len(running))
            if status != 200:
                found.errors.append(f"acknowledgement {number}: {status} {body[:200]!r}")
            await asyncio.sleep(_BETWEEN_SECONDS)
        sender.writer.close()
        over.set()
    found.errors += stage.logged_errors()
    return found
