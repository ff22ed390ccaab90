"""One connection to the API. A general client would cost more than the server that it measures."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

_PATIENCE_SECONDS = 120


class Unanswered(Exception):
    """A turn did not end in a whole and right answer."""


class Client:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, head: str) -> None:
        self._reader, self._writer, self._head = reader, writer, head

    async def turn(self, agent: str, prompt: str, session: str | None, begun: Callable[[], None] | None = None) -> str:
        """The streamed answer. `begun` is called at its first text."""
        body = {"model": agent, "stream": True, "messages": [{"role": "user", "content": prompt}]}
        text, finish = "", None
        async for event in self._events("/v1/chat/completions", {**body, "session_id": session} if session else body):
            if "error" in event:
                raise Unanswered(str(event["error"]))
            for choice in event["choices"]:
                if (piece := choice["delta"].get("content") or "") and not text and begun:
                    begun()
                text, finish = text + piece, choice.get("finish_reason") or finish
        if finish != "stop":
            raise Unanswered(f"it ended with {finish!r} after {text!r}")
        return text

    async def release(self) -> None:
        """For the model: let the answers that it holds go on."""
        async for _ in self._events("/release", {}):
            pass

    async def _events(self, path: str, body: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        data, pending, done = json.dumps(body).encode(), b"", False
        self._writer.write(f"POST {path} HTTP/1.1\r\n{self._head}content-length: {len(data)}\r\n\r\n".encode() + data)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                head = await self._reader.readuntil(b"\r\n\r\n")
                if not head.startswith(b"HTTP/1.1 200"):
                    raise Unanswered(f"{head.splitlines()[0].decode()}: {await self._reader.read(500)!r}")
                while size := int(await self._reader.readline(), 16):
                    *events, pending = (pending + (await self._reader.readexactly(size + 2))[:-2]).split(b"\n\n")
                    for event in events:
                        if not (done := event == b"data: [DONE]") and event.startswith(b"data: "):
                            yield json.loads(event[6:])
                await self._reader.readline()
        except (OSError, EOFError, ValueError) as error:
            raise Unanswered(repr(error)) from error
        if not done:
            raise Unanswered("the stream had no [DONE]")


@asynccontextmanager
async def connected(port: int, token: str = "") -> AsyncIterator[Client]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"host: 127.0.0.1:{port}\r\nauthorization: Bearer {token}\r\ncontent-type: application/json\r\n"
    try:
        yield Client(reader, writer, head)
    finally:
        writer.close()
