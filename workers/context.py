"""Inside a worker: its line to the supervisor, and the `ctx` that a plugin is given."""

import sys
import threading
from pathlib import Path
from typing import Any

import msgpack
import zmq

from pepe.protocol import wire
from pepe.protocol.context import UsageTier
from pepe.protocol.slots import AgentInfo


class Line:
    def __init__(self, endpoint: str) -> None:
        self._socket = zmq.Context().socket(zmq.DEALER)
        self._socket.setsockopt(zmq.RECONNECT_IVL, -1)
        self._socket.connect(endpoint)

    def send(self, body: bytes) -> None:
        self._socket.send(body)

    def receive(self) -> wire.Fields:
        message: wire.Fields = msgpack.unpackb(self._socket.recv())
        return message


class WorkerContext:
    """One object for the worker's life, so a `ctx` kept from `setup` describes the call in progress."""

    def __init__(self, line: Line, project: str, settings: dict[str, Any], data_dir: Path) -> None:
        self.project = project
        self.settings = settings
        self.data_dir = data_dir
        self.agent: AgentInfo | None = None
        self.session_key: str | None = None
        self.sender: str | None = None
        self._line = line
        self._call: int | None = None
        # A plugin's threads share the one socket.
        self._lock = threading.Lock()

    def enter(self, call: wire.Fields) -> None:
        self.agent, self.session_key, self.sender = call["agent"], call["session_key"], call["sender"]
        self._call = call["id"]

    def leave(self) -> None:
        with self._lock:
            self._call = self.agent = self.session_key = self.sender = None

    def log(self, text: str) -> None:
        print(text, file=sys.stderr)

    def usage_tier(self) -> UsageTier:
        tier: UsageTier = self._request("usage_tier")
        return tier

    def memory_files(self) -> dict[str, str]:
        files: dict[str, str] = self._request("memory_files")
        return files

    def _request(self, name: str) -> Any:
        with self._lock:
            if self._call is None:
                raise RuntimeError(f"ctx.{name}() works only during a call, not in setup or between calls")
            self._line.send(wire.pack("request", id=self._call, name=name))
            response = self._line.receive()
        if "error" in response:
            raise RuntimeError(response["error"])
        return response["value"]
