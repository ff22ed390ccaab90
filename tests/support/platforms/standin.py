"""What a stand-in for a platform is: its API on loopback, and its users writing to a Pepe server.

A stand-in refuses what its platform is documented to refuse, and notes each such request in `violations`.
"""

import itertools
import json
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from email.parser import BytesParser
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

from support.waiting import until


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        """Each field's text, or for a file its name and bytes."""
        if not self.headers["content-type"].startswith("multipart/"):
            return dict(parse_qsl(self.body.decode()))
        head = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        fields = {}
        for part in BytesParser(policy=HTTP).parsebytes(head + self.body).iter_parts():
            data, name = part.get_payload(decode=True), part.get_filename()
            fields[part.get_param("name", header="content-disposition")] = (name, data) if name else data.decode()
        return fields


@dataclass
class Answer:
    """A body that is not bytes is sent as JSON."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


HANG_UP = Answer(0)


@dataclass
class Event:
    """One delivery by the platform. `sender` and `body` are enough to sign it, anew for each attempt."""

    sender: str
    body: bytes
    extra: dict = field(default_factory=dict)


@dataclass
class Shown:
    """A message as its readers see it.

    `readers` is the one sender who can read it, or "group". `text` is without the platform's escapes, `buttons` are
    labels, and `live` lists the mentions and the hidden links that the platform would have made of it.
    """

    readers: str
    text: str
    buttons: list = field(default_factory=list)
    file: tuple | None = None
    live: list = field(default_factory=list)
    raw: object = None
    at: float = field(default_factory=time.monotonic)


class StandIn(ABC):
    provider = ""
    senders = ()
    """Three ids."""
    secrets = ()
    """Every value that must stay out of logs."""
    verifying_key = None
    """The key of `config` without which no request can be verified. None if the platform has no webhook."""
    has_groups = True
    hostile_text = ""
    """What would be a mass mention, a hidden link or other markup on this platform, if it were sent as it is."""

    def __init__(self):
        self.shown = []
        self.notes = []
        """What came of clicks, where the platform shows that other than as a message."""
        self.violations = []
        self.requests = []
        self.refused_at = []
        self.webhook_url = None
        self.numbers = itertools.count(1)
        self._faults = deque()

    @abstractmethod
    def config(self):
        """The channel's `config`, pointed at `self.url`."""

    @abstractmethod
    def serve(self, request):
        """The platform's API. A request that would show a message is answered with `self.show(...)`."""

    def too_many_requests(self, seconds):
        """The platform's own way to say so."""
        return Answer(429, {}, {"Retry-After": str(seconds)})

    @abstractmethod
    def message(self, sender, text, *, group=False, mention=True):
        """An Event. All of one sender's direct messages are in one conversation, as are all of theirs in the group."""

    @abstractmethod
    def click(self, sender, shown, label):
        """The Event of pressing a button, or of whatever the platform has in its place."""

    def headers(self, event, *, forged=False):
        """With `forged`, well formed but made with another key. A platform that is polled signs nothing."""
        return {}

    def target(self, sender):
        """The chat that `--deliver` names to reach them."""
        return sender

    async def deliver(self, event, *, headers=None):
        headers = {"Content-Type": "application/json", **(self.headers(event) if headers is None else headers)}
        async with httpx.AsyncClient(trust_env=False, timeout=60, verify=False) as client:
            return await client.post(self.webhook_url, content=event.body, headers=headers)

    async def say(self, sender, text, **how):
        event = self.message(sender, text, **how)
        response = await self.deliver(event)
        assert response.is_success, response.text
        return event

    async def press(self, sender, shown, label):
        return await self.deliver(self.click(sender, shown, label))

    async def sees(self, text):
        """The first message with this in it, once there is one."""
        return await until(lambda: next((shown for shown in self.shown if text in shown.text), None))

    async def is_told(self, text):
        await until(lambda: any(text in said for said in [*self.notes, *(shown.text for shown in self.shown)]))

    def fail(self, *answers):
        """For the next requests that would show a message. None lets one through, and HANG_UP shows it first."""
        self._faults.extend(answers)

    def show(self, shown, answer):
        fault = self._faults.popleft() if self._faults else None
        if fault in (None, HANG_UP):
            self.shown.append(shown)
        else:
            self.refused_at.append(time.monotonic())
        return fault or answer

    def refuse(self, why, answer):
        self.violations.append(why)
        return answer

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.standin = self
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.closing = threading.Event()
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False

    def handle_error(self, request, address):
        pass  # a client that left; the stand-in's own faults are noted by the handler


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def _handle(self):
        standin, url = self.server.standin, urlsplit(self.path)
        size = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(size)) < size:
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        standin.requests.append(request := Request(self.command, url.path, dict(parse_qsl(url.query)), headers, body))
        try:
            answer = standin.serve(request)
        except Exception as error:
            answer = standin.refuse(f"{request.path}: {error!r}", Answer(400))
        if answer is HANG_UP:
            self.close_connection = True
            return
        raw = isinstance(answer.body, bytes)
        data = answer.body if raw else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {**({} if raw else {"Content-Type": "application/json"}), **answer.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle
