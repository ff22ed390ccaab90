"""Sending a turn's reply in OpenAI's shapes, whole or as server-sent events."""

import json
import time
from collections.abc import Mapping
from typing import Any

from starlette.types import Send

from pepe.protocol.text import well_formed
from pepe.supervisor.server.chat.turn import ChatTurn
from pepe.supervisor.server.failures import run_headers

KEEP_ALIVE_SECONDS = 15.0

# The server's own buffer takes whatever it is given, and only then makes the next write wait.
_WRITE_BYTES = 65_536
_FRAME_CHARACTERS = 16_384
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
# In ASCII, since some clients end a line at U+2028.
_encode = json.JSONEncoder(separators=(",", ":")).encode

Json = dict[str, Any]


class Reply:
    def __init__(self, turn: ChatTurn, model: str, send: Send) -> None:
        self._turn = turn
        self._model = model
        self._send = send
        self._created = int(time.time())
        self._blank: Json = {}

    async def whole(self) -> None:
        turn = self._turn
        await turn.outlet.take()
        if turn.failure:
            return await self._json(turn.failure.status, turn.failure.headers, turn.failure.to_json())
        message = {"role": "assistant", "content": well_formed(turn.content.whole), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": turn.finish_reason}
        body = {**self._envelope("chat.completion"), "choices": [choice], "usage": self._usage()}
        return await self._json(200, run_headers(turn.run_id or ""), body)

    async def streamed(self, *, include_usage: bool) -> None:
        """The status is sent with the first text, or with the first keep-alive of a turn that is at work."""
        turn = self._turn
        while (pieces := await turn.outlet.take(KEEP_ALIVE_SECONDS)) == [] and not (turn.at_work and turn.run_id):
            pass
        if pieces is None and turn.failure:
            return await self.whole()
        self._blank = self._envelope("chat.completion.chunk") | ({"usage": None} if include_usage else {})
        await self._head(200, _STREAM_HEADERS | run_headers(turn.run_id or ""))
        await self._write(self._chunk({"role": "assistant", "content": ""}))
        while pieces is not None:
            await (self._text(well_formed("".join(pieces))) if pieces else self._write(b": keep-alive\n\n"))
            pieces = await turn.outlet.take(KEEP_ALIVE_SECONDS)
        if turn.failure:
            await self._write(_frame(turn.failure.to_json()))
        else:
            usage = _frame({**self._blank, "choices": [], "usage": self._usage()}) if include_usage else b""
            await self._write(self._chunk({}, turn.finish_reason) + usage + b"data: [DONE]\n\n")
        return await self._write(b"", more=False)

    async def _text(self, text: str) -> None:
        for start in range(0, len(text), _FRAME_CHARACTERS):
            if not self._turn.outlet.overrun:
                await self._write(self._chunk({"content": text[start : start + _FRAME_CHARACTERS]}))

    def _envelope(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self._turn.run_id}", "object": kind, "created": self._created, "model": self._model}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return _frame({**self._blank, "choices": [choice]})

    def _usage(self) -> Json:
        turn = self._turn
        return {
            "prompt_tokens": turn.input_tokens,
            "completion_tokens": turn.output_tokens,
            "total_tokens": turn.input_tokens + turn.output_tokens,
            "prompt_tokens_details": {"cached_tokens": turn.cached_tokens},
        }

    async def _json(self, status: int, headers: Mapping[str, str], value: Json) -> None:
        body = _encode(value).encode()
        await self._head(status, {**headers, "Content-Type": "application/json", "Content-Length": str(len(body))})
        for start in range(0, len(body), _WRITE_BYTES):
            await self._write(body[start : start + _WRITE_BYTES])
        await self._write(b"", more=False)

    async def _head(self, status: int, headers: Mapping[str, str]) -> None:
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _write(self, data: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _frame(value: Json) -> bytes:
    return f"data: {_encode(value)}\n\n".encode()
