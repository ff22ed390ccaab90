"""A Chat Completions server on loopback that follows a script, for `pepe demo` and for tests."""

import itertools
import json
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal, Self
from urllib.parse import urlsplit

Body = dict[str, Any]

_PIECES = 32


@dataclass(frozen=True)
class ScriptedCall:
    """A tool call. `arguments` is sent as it is, so it may be broken JSON."""

    name: str
    arguments: str


@dataclass(frozen=True)
class Status:
    """A whole reply with this status. A body that is not text is sent as JSON."""

    code: int
    body: Any = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Raw:
    """These very bytes. Then the reply ends, the connection drops, or it hangs until the client leaves."""

    chunks: Iterable[bytes]
    then: Literal["end", "drop", "hang"] = "end"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


Step = str | ScriptedCall | Sequence[str | ScriptedCall] | Status | Raw | Callable[[Body], "Step"]


def call(name: str, /, **arguments: Any) -> ScriptedCall:
    return ScriptedCall(name, json.dumps(arguments))


def sse(*frames: Any) -> list[bytes]:
    """One server-sent event for each frame: text as it is, anything else as JSON."""
    return [f"data: {frame if isinstance(frame, str) else json.dumps(frame)}\n\n".encode() for frame in frames]


def chunk(finish_reason: str | None = None, **delta: Any) -> Body:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


class ScriptedModel:
    """Each valid request takes the script's next step. One that a strict provider would refuse gets a 400."""

    def __init__(
        self, script: Sequence[Step] | Callable[[Body], Step], *, models: Sequence[str] | Status = ("scripted",)
    ) -> None:
        self.requests: list[Body] = []
        self.headers: list[dict[str, str]] = []
        """Those of each request in `requests`, with names in lower case."""
        self.connections = 0
        self.hung_up = threading.Event()
        """Set when a client leaves a reply that hangs."""
        self._steps: Iterator[Step] = itertools.repeat(script) if callable(script) else iter(script)
        self._models = models
        self._call_ids = itertools.count(1)
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._stopping = False

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.base_url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        # Closing the listener would not wake a thread that waits in accept().
        with socket.create_connection(self._listener.getsockname()):
            self._acceptor.join()
        self._listener.close()
        for connection in self._open.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def listing(self) -> Status:
        if isinstance(self._models, Status):
            return self._models
        return Status(200, {"object": "list", "data": [{"id": name, "object": "model"} for name in self._models]})

    def answer(self, body: Body, headers: dict[str, str]) -> Status | Raw:
        problem = next(_problems(body), None)
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            step = _refusal(problem) if problem else next(self._steps, _refusal("the script ran out of steps"))
        while callable(step):
            step = step(body)
        if isinstance(step, Status | Raw):
            return step
        return Raw(sse(*self._frames([step] if isinstance(step, str | ScriptedCall) else step, body), "[DONE]"))

    def _frames(self, parts: Sequence[str | ScriptedCall], body: Body) -> Iterator[Body]:
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, ScriptedCall)]
        yield chunk(role="assistant")
        yield from (chunk(content=piece) for piece in _pieces(text))
        for index, made in enumerate(calls):
            opening = {"id": f"call_{next(self._call_ids)}", "type": "function", "function": {"name": made.name}}
            rest: list[Body] = [{"function": {"arguments": piece}} for piece in _pieces(made.arguments)]
            yield from (chunk(tool_calls=[{"index": index, **piece}]) for piece in (opening, *rest))
        yield chunk("tool_calls" if calls else "stop")
        read = len(json.dumps([body["messages"], body.get("tools")], ensure_ascii=False)) // 4
        written = (len(text) + sum(len(made.arguments) for made in calls)) // 4 + 1
        yield {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}}

    def _accept(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            if self._stopping:
                connection.close()
                return
            self.connections += 1
            self._open.add(connection)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _Handler(connection, self)
        self._open.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, model: ScriptedModel) -> None:
        self._model = model
        super().__init__(connection, ("127.0.0.1", 0), None)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._send_whole(self._model.listing() if self._path_is("/v1/models") else Status(404))

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self._path_is("/v1/chat/completions"):
            self._send_whole(Status(404))
            return
        try:
            body = json.loads(data)
        except ValueError:
            self._send_whole(_refusal("the body is not JSON"))
            return
        reply = self._model.answer(body, {name.lower(): value for name, value in self.headers.items()})
        if isinstance(reply, Status):
            self._send_whole(reply)
        else:
            self._send_stream(reply)

    def _path_is(self, path: str) -> bool:
        return urlsplit(self.path).path == path

    def _send_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_whole(self, reply: Status) -> None:
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(data)), **reply.headers}
        self._send_head(reply.code, headers)
        self.wfile.write(data)

    def _send_stream(self, reply: Raw) -> None:
        self._send_head(reply.status, {"Transfer-Encoding": "chunked", **reply.headers})
        for data in filter(None, reply.chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if reply.then == "end":
            self.wfile.write(b"0\r\n\r\n")
            return
        self.close_connection = True
        if reply.then == "hang":
            with suppress(OSError):
                self.rfile.read(1)
            self._model.hung_up.set()


def _pieces(text: str) -> list[str]:
    """Word by word, or for a long text in a few even pieces."""
    if len(text) <= _PIECES * 8:
        return re.findall(r"\S+\s*|\s+", text)
    size = len(text) // _PIECES
    return [text[start : start + size] for start in range(0, len(text), size)]


def _refusal(problem: str) -> Status:
    return Status(400, {"error": {"message": f"scripted model: {problem}", "type": "invalid_request_error"}})


def _problems(body: Body) -> Iterator[str]:
    if not body.get("messages"):
        yield "there are no messages"
    if body.get("tools") == []:
        yield "tools is an empty list"
    waiting: list[str] = []
    for position, message in enumerate(body["messages"]):
        if message.get("role") == "tool":
            if message.get("tool_call_id") not in waiting:
                yield f"messages[{position}] is the result of no open tool call"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [made.get("id") for made in message.get("tool_calls") or ()]
        yield from (f"messages[{position}] {problem}" for problem in _message_problems(message, position))
    if waiting:
        yield f"the tool call {waiting[0]} has no result"


def _message_problems(message: Body, position: int) -> Iterator[str]:
    calls = message.get("tool_calls") or ()
    if message.get("role") == "system" and position:
        yield "is a system message, and only the first may be"
    if message.get("role") == "assistant" and not message.get("content") and not calls:
        yield "is an empty assistant message"
    yield from (f"has the unknown key {key}" for part in (message, *calls) for key in part if key.startswith("_"))
    if len({made.get("id") for made in calls}) < len(calls):
        yield "has two tool calls with one id"
    for made in calls:
        try:
            json.loads(made["function"]["arguments"])
        except (KeyError, TypeError, ValueError):
            yield "has a tool call whose arguments are not JSON"
