"""The supervisor's end of one worker: its life from fork to kill, and one call at a time."""

import asyncio
import json
import os
from collections.abc import Callable
from typing import Any

from pepe.protocol import limits, wire
from pepe.protocol.description import Description
from pepe.protocol.errors import PepeError
from pepe.protocol.failures import PeerError, PluginFailure, Reason
from pepe.protocol.signature import BadArguments
from pepe.protocol.slots import WrongShape
from pepe.protocol.text import clip
from pepe.protocol.wire import Phase
from pepe.workers import paths
from pepe.workers.channel import Channel
from pepe.workers.launcher import Launcher
from pepe.workers.output import Output
from pepe.workers.spec import Call, Spec

_REQUESTS_PER_CALL = 1000
_REPORTABLE = (Reason.EXCEPTION, Reason.MALFORMED, Reason.OVERSIZED, Reason.MISSING)


class Worker:
    """Starts when made. `on_change` is told once when it is ready, and once when it has ended."""

    def __init__(self, spec: Spec, launcher: Launcher, on_change: Callable[["Worker"], None]) -> None:
        self.spec = spec
        self.phase = Phase.CONNECTING
        self.description: Description | None = None
        self.ended: PluginFailure | None = None
        self.confined = launcher.obstacle is None
        policy = _policy(spec, launcher.obstacle)
        self._launcher = launcher
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self.calls = 0
        self._next: asyncio.Future[wire.Fields | None] | None = None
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

    async def call(self, call: Call) -> Any:
        """Raises PluginFailure or BadArguments. If this is cancelled, the worker is mid-call and must be ended."""
        body = wire.pack("call", id=self.calls + 1, **call.fields)
        if len(body) > limits.MESSAGE_BYTES:
            raise PluginFailure(Reason.OVERSIZED, f"the call's {len(body)} bytes are over the limit", at_fault=False)
        self.calls += 1
        self.phase = Phase.CALLING
        self._output.start_over()
        for _ in range(_REQUESTS_PER_CALL + 1):
            message = await self._exchange(body)
            if message["type"] == "result":
                return message["value"]
            if message["type"] == "error":
                raise _reported(message, call)
            body = await _respond(call, message)
        failure = PeerError(f"it made over {_REQUESTS_PER_CALL} requests in one call", Reason.FLOOD)
        self.end(failure)
        raise failure

    def end(self, failure: PluginFailure) -> None:
        """Kill the process, if it still runs. The first reason given is the one that stands."""
        if self.ended:
            return
        self.ended = failure
        self._launcher.kill(self._id)
        self._startup.cancel()
        self._channel.close()
        last_words = self._output.close()
        if failure.reason is Reason.CRASH:
            failure.traceback = last_words
        if self._next and not self._next.done():
            self._next.set_result(None)
        self._on_change(self)

    async def _exchange(self, body: bytes) -> wire.Fields:
        self._next = self._loop.create_future()
        self._channel.send(body)
        message = None if self.ended else await self._next
        if message is None:
            assert self.ended
            raise self.ended
        return message

    def connected(self) -> None:
        self.phase = Phase.STARTING
        spec = self.spec
        load = {"plugin": spec.plugin, "path": str(spec.path), "project": spec.project, "setup": spec.run_setup}
        self._channel.send(wire.pack("load", settings=json.dumps(spec.settings), **load))

    def received(self, body: bytes) -> None:
        message = wire.from_worker(body, self.phase, self.calls)
        if message["type"] == "failed":
            self.end(_failure(Reason.LOAD_ERROR, message))
        elif message["type"] == "ready":
            try:
                self.description = Description.checked(message["description"])
            except WrongShape as error:
                raise PeerError(str(error), Reason.LOAD_ERROR) from error
            self.phase = Phase.IDLE
            self._startup.cancel()
            self._on_change(self)
        elif self._next is None or self._next.done():
            raise PeerError("it sent a message while it should wait for a response")
        else:
            if message["type"] != "request":
                self.phase = Phase.IDLE
            self._next.set_result(message)

    def disconnected(self) -> None:
        # The launcher's report, which this makes sure of, says how the process ended.
        self._launcher.kill(self._id)

    def _flooded(self) -> None:
        limit = limits.WORKER_OUTPUT_BYTES // limits.MIB
        self.end(PluginFailure(Reason.FLOOD, f"it wrote over {limit} MiB to stdout and stderr in one call"))


def _policy(spec: Spec, obstacle: str | None) -> dict[str, Any] | None:
    if obstacle:
        if spec.allow_unconfined:
            return None
        remedy = f"To run it anyway: pepe plugin install {spec.path} --allow-unconfined"
        raise PluginFailure(Reason.UNCONFINED, f"it cannot be confined here: {obstacle}. {remedy}", at_fault=False)
    readable = (*paths.readable(), spec.path)
    for private in spec.private:
        if holder := next((path for path in readable if f"{private}/".startswith(f"{path}/")), None):
            detail = f"it could read {private}, which lies in {holder}; move that elsewhere"
            raise PluginFailure(Reason.UNCONFINED, detail, at_fault=False)
    return {
        "read": list(map(str, readable)),
        "write": [str(spec.data_dir)],
        "memory_bytes": spec.limits.memory_mb * limits.MIB,
        "file_bytes": limits.WORKER_DISK_BYTES,
    }


def _failure(reason: Reason, message: wire.Fields) -> PluginFailure:
    detail, traceback = clip(message["error"], 2000), clip(message["traceback"], 16_000)
    return PluginFailure(reason, detail, traceback=traceback, at_fault=reason is not Reason.MISSING)


def _reported(message: wire.Fields, call: Call) -> PepeError:
    if message["kind"] == "arguments" and call.fields["kind"] == "tool":
        return BadArguments(clip(message["error"], 2000))
    return _failure(Reason(message["kind"]) if message["kind"] in _REPORTABLE else Reason.MALFORMED, message)


async def _respond(call: Call, request: wire.Fields) -> bytes:
    try:
        return wire.pack("response", id=request["id"], value=await call.serve(request["name"]))
    except PepeError as error:
        return wire.pack("response", id=request["id"], error=str(error))
