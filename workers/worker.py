"""The supervisor's end of one worker: its life from fork to kill, and one call at a time."""

import asyncio
import json
import os
from collections.abc import Callable, Coroutine
from typing import Any

from pepe.protocol import limits, wire
from pepe.protocol.codec import Body
from pepe.protocol.description import Description
from pepe.protocol.errors import PepeError
from pepe.protocol.failures import NotGranted, PeerError, PluginFailure, Reason
from pepe.protocol.signature import BadArguments
from pepe.protocol.slots import WrongShape
from pepe.protocol.text import clip
from pepe.protocol.wire import Phase
from pepe.workers.channel import Channel
from pepe.workers.launcher import Launcher
from pepe.workers.output import Output
from pepe.workers.permits import policy_of
from pepe.workers.spec import Call, Spec

_REQUESTS_PER_CALL = 1000
_REPORTABLE = (Reason.EXCEPTION, Reason.MALFORMED, Reason.OVERSIZED, Reason.MISSING)
_HARMLESS_REQUESTS = ("usage_tier", "memory_files", "hmac", "secret_matches")

StartTask = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Worker:
    """Starts when made, and loads its plugin after `admit`. `on_change` is told when it is ready, and has ended."""

    def __init__(self, spec: Spec, launcher: Launcher, on_change: Callable[["Worker"], None], start: StartTask) -> None:
        self.spec = spec
        self.phase = Phase.CONNECTING
        self.description: Description | None = None
        self.ended: PluginFailure | None = None
        self.confined = launcher.obstacle is None
        self.calls = 0
        policy = policy_of(spec, launcher.obstacle)
        self._launcher = launcher
        self._on_change = on_change
        self._start = start
        self._loop = asyncio.get_running_loop()
        self._reply: asyncio.Future[wire.Fields | None] | None = None
        self._serve = spec.serve
        self._serving: asyncio.Task[None] | None = None
        self._requests = 0
        self._acted = False
        self._admitted = self._connected = False
        self._id, path = launcher.reserve()
        self._channel = Channel(path, self, self.end)
        try:
            self._output = Output(spec.log, self._flooded)
        except OSError:
            self._channel.close()
            raise
        order = {"endpoint": f"ipc://{path}", "data_dir": str(spec.data_dir), "policy": policy}
        launcher.spawn(self._id, order, self._output.writing_end, self.end)
        os.close(self._output.writing_end)
        too_slow = PluginFailure(Reason.STARTUP_TIMEOUT, f"it did not start within {spec.limits.startup_ms} ms")
        self._startup = self._loop.call_later(spec.limits.startup_ms / 1000, self.end, too_slow)

    @property
    def pid(self) -> int | None:
        return self._launcher.pid_of(self._id)

    @property
    def may_have_acted(self) -> bool:
        """Whether the latest call can have changed anything outside the plugin's own data."""
        return self._acted or self.spec.access.can_act or not self.confined

    async def call(self, call: Call) -> Any:
        """Raises PluginFailure or BadArguments. If this is cancelled, the worker is mid-call and must be ended."""
        body = wire.pack("call", id=self.calls + 1, **call.fields)
        if len(body) > limits.MESSAGE_BYTES:
            raise PluginFailure(Reason.OVERSIZED, f"the call's {len(body)} bytes are over the limit", at_fault=False)
        self.calls += 1
        self.phase, self._serve, self._requests, self._acted = Phase.CALLING, call.serve, 0, False
        self._output.start_over()
        self._reply = self._loop.create_future()
        self._channel.send(body)
        if (message := None if self.ended else await self._reply) is None:
            assert self.ended
            raise self.ended
        try:
            if message["type"] == "error":
                raise _reported(message, call)
            try:
                return call.check(message["value"])
            except WrongShape as error:
                problem = str(error)
            raise PluginFailure(Reason.MALFORMED, problem)
        finally:
            message.clear()  # it can be megabytes, and both this worker and a failure's traceback would keep it

    def end(self, failure: PluginFailure) -> None:
        """Kill the process, if it still runs. The first reason given is the one that stands."""
        if self.ended:
            return
        self.ended = failure
        self._launcher.kill(self._id)
        self._startup.cancel()
        self._channel.close()
        if self._serving:
            self._serving.cancel()
        last_words = self._output.close()
        if failure.reason is Reason.CRASH:
            failure.traceback = last_words
        if self._reply and not self._reply.done():
            self._reply.set_result(None)
        self._on_change(self)

    def admit(self) -> None:
        self._admitted = True
        self._load()

    def connected(self) -> None:
        self._connected = True
        self._load()

    def _load(self) -> None:
        if self.ended or not (self._admitted and self._connected):
            return
        if not self.spec.code_is_same():
            self.end(PluginFailure(Reason.REVOKED, "its code changed while the call waited", at_fault=False))
            return
        self.phase = Phase.STARTING
        spec, access = self.spec, self.spec.access
        paths = {"path": spec.path, "packages": access.packages, "workspace": access.workspace, "home": spec.home}
        load = {"plugin": spec.plugin, "project": spec.project, "setup": spec.run_setup, "secrets": access.secrets}
        load |= {name: path and str(path) for name, path in paths.items()}
        self._channel.send(wire.pack("load", settings=json.dumps(spec.settings), **load))

    def received(self, body: Body) -> None:
        if self._serving:
            raise PeerError("it sent a message while it should wait for a response")
        message = wire.from_worker(body, self.phase, self.calls)
        if message["type"] == "request":
            self._take_request(message)
        elif message["type"] == "failed":
            self.end(_failure(Reason.LOAD_ERROR, message))
        elif message["type"] == "ready":
            try:
                self.description = Description.checked(message["description"])
            except WrongShape as error:
                raise PeerError(str(error), Reason.LOAD_ERROR) from error
            self.phase = Phase.IDLE
            self._startup.cancel()
            self._on_change(self)
        elif self._reply and not self._reply.done():
            self.phase = Phase.IDLE
            self._reply.set_result(message)

    def disconnected(self) -> None:
        # The launcher's report, which this makes sure of, says how the process ended.
        self._launcher.kill(self._id)

    def _take_request(self, request: wire.Fields) -> None:
        self._requests += 1
        if self._requests > _REQUESTS_PER_CALL:
            raise PeerError(f"it made over {_REQUESTS_PER_CALL} requests in one call", Reason.FLOOD)
        self._serving = self._start(self._respond(request))

    async def _respond(self, request: wire.Fields) -> None:
        acted_before, self._acted = self._acted, self._acted or request["name"] not in _HARMLESS_REQUESTS
        fields: wire.Fields = {"error": "the supervisor met an internal error", "denied": False}
        try:
            fields = {"value": await self._serve(request["name"], request["args"])}
        except PepeError as error:
            fields = {"error": str(error), "denied": isinstance(error, NotGranted)}
            self._acted = acted_before if isinstance(error, NotGranted) else self._acted
        finally:
            self._serving = None
            self._channel.send(wire.pack("response", id=request["id"], **fields))

    def _flooded(self) -> None:
        limit = limits.WORKER_OUTPUT_BYTES // limits.MIB
        self.end(PluginFailure(Reason.FLOOD, f"it wrote over {limit} MiB to stdout and stderr in one call"))


def _failure(reason: Reason, message: wire.Fields) -> PluginFailure:
    detail, traceback = clip(message["error"], 2000), clip(message["traceback"], 16_000)
    return PluginFailure(reason, detail, traceback=traceback, at_fault=reason is not Reason.MISSING)


def _reported(message: wire.Fields, call: Call) -> PepeError:
    if message["kind"] == "arguments" and call.fields["kind"] == "tool":
        return BadArguments(clip(message["error"], 2000))
    return _failure(Reason(message["kind"]) if message["kind"] in _REPORTABLE else Reason.MALFORMED, message)
