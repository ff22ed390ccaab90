"""Inside a worker: its line to the supervisor, and the `ctx` that a plugin is given."""

import json
import sys
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgpack
import zmq

from pepe.protocol import limits, wire
from pepe.protocol.channels import Algorithm
from pepe.protocol.context import UsageTier
from pepe.protocol.messages import Message
from pepe.protocol.slots import AgentInfo

if TYPE_CHECKING:
    import httpx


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

    def __init__(self, line: Line, load: wire.Fields, data_dir: Path) -> None:
        self.project: str = load["project"]
        self.settings: dict[str, Any] = json.loads(load["settings"])
        self.data_dir = data_dir
        self._load = load
        self.agent: AgentInfo | None = None
        self.session_key: str | None = None
        self.sender: str | None = None
        self._line = line
        self._channel_secrets: dict[str, str] = {}
        self._call: int | None = 0  # that of `setup`
        # A plugin's threads share the one socket.
        self._lock = threading.Lock()

    def enter(self, call: wire.Fields) -> None:
        self.agent, self.session_key, self.sender = call["agent"], call["session_key"], call["sender"]
        self._call, self._channel_secrets = call["id"], call.get("secrets", {})

    def leave(self) -> None:
        with self._lock:
            self._call = self.agent = self.session_key = self.sender = None
            self._channel_secrets = {}

    def log(self, text: str) -> None:
        print(text, file=sys.stderr)

    def usage_tier(self) -> UsageTier:
        tier: UsageTier = self._request("usage_tier")
        return tier

    def memory_files(self) -> dict[str, str]:
        files: dict[str, str] = self._request("memory_files")
        return files

    @property
    def workspace(self) -> Path:
        if self._load["workspace"] is None:
            raise self._not_granted("ctx.workspace", "--workspace read")
        return Path(self._load["workspace"])

    def secret(self, name: str) -> str:
        if name in self._channel_secrets:
            return self._channel_secrets[name]
        if name not in self._load["secrets"]:
            plugin = self._load["plugin"]
            bind = f"pepe plugin config {plugin} --secret {name}=REFERENCE"
            raise PermissionError(
                f"The secret {name} is not granted or not bound. See `pepe plugin show {plugin}` and `{bind}`"
            )
        return str(self._load["secrets"][name])

    def hmac(self, secret: str, data: bytes | str, algorithm: Algorithm = "sha256") -> bytes:
        signed = data.encode() if isinstance(data, str) else data
        return bytes(self._request("hmac", secret=secret, data=signed, algorithm=algorithm))

    def secret_matches(self, secret: str, value: str | None) -> bool:
        return bool(self._request("secret_matches", secret=secret, value=value))

    @cached_property
    def http(self) -> "httpx.Client":
        from pepe.workers import http

        return http.client(lambda request: self._request("http", **request))

    @cached_property
    def async_http(self) -> "httpx.AsyncClient":
        from pepe.workers import http

        return http.async_client(lambda request: self._request("http", **request))

    def complete(self, messages: list[Message]) -> str:
        return str(self._request("complete", messages=messages))

    async def acomplete(self, messages: list[Message]) -> str:
        import asyncio

        return await asyncio.to_thread(self.complete, messages)

    def _not_granted(self, what: str, flag: str) -> PermissionError:
        return PermissionError(f"{what} needs a grant: pepe plugin grant {self._load['plugin']} {flag}")

    def _request(self, name: str, /, **args: Any) -> Any:
        with self._lock:
            if self._call is None:
                raise RuntimeError(f"ctx can ask the supervisor for {name} only in setup or during a call")
            body = wire.pack("request", id=self._call, name=name, args=args)
            if len(body) > limits.MESSAGE_BYTES:
                raise ValueError(f"The request is over the limit of {limits.MESSAGE_BYTES // limits.MIB} MiB")
            self._line.send(body)
            response = self._line.receive()
        if "error" in response:
            raise (PermissionError if response["denied"] else RuntimeError)(response["error"])
        return response["value"]
