"""Inside a worker: confine the process, load the plugin, then answer one call at a time."""

import faulthandler
import json
import os
import signal
import site
import sys
import tempfile
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from pepe.protocol import limits, wire
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.folders import own_name
from pepe.protocol.signature import BadArguments
from pepe.protocol.text import clip
from pepe.sandbox.confinement import kernel
from pepe.sandbox.confinement.policy import Policy, confine_files
from pepe.workers import signals
from pepe.workers.context import Line, WorkerContext
from pepe.workers.denials import Denials
from pepe.workers.importing import import_plugin, prefer_packages
from pepe.workers.plugin import Plugin, explain

# Each thread's stack and buffers count as memory, so one for each core of a large machine would use it all.
_POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_POOL_THREADS = 4
# The descriptor after stderr.
_BROKER = 3
# Without a name in the environment, `getpass.getuser` needs /etc/passwd, which a worker cannot read.
_USER = "pepe"


def become_worker(
    launcher: int, output: int, broker: int | None, endpoint: str, data_dir: str, policy: Policy | None
) -> NoReturn:
    """Runs in the launcher's fork. The order of these steps is what makes the confinement hold."""
    try:
        _detach(launcher, output, broker)
        brokered = signals.brokered_filter(policy)
        calls = confine_files(policy) if policy else None
        line = Line(endpoint)
        # The first message proves that the connection stands, so sockets can now be forbidden.
        load = line.receive()
        if calls and brokered:
            signals.hand_over(_BROKER, brokered, calls)
        elif calls:
            calls.install()
        _move_in(data_dir)
        _Runtime(line, load, Path(data_dir), policy).serve()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _detach(launcher: int, output: int, broker: int | None) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    if sys.platform == "linux":
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        # If the machine runs out of memory between two samples, the kernel takes a worker and not the supervisor.
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
            score.write(b"1000")
    if os.getppid() != launcher:
        os._exit(1)
    kept = (os.open(os.devnull, os.O_RDONLY), output, output, *([broker] if broker else []))
    for target, source in enumerate(kept):
        os.dup2(source, target)
    os.closerange(len(kept), 1 + max(map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"))))
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout, sys.stderr = (open(at, "w", 1, "utf-8", "backslashreplace", closefd=False) for at in (1, 2))  # noqa: SIM115
    faulthandler.enable(2)


def _move_in(data_dir: str) -> None:
    os.chdir(data_dir)
    with suppress(FileExistsError):
        os.mkdir("tmp")
    os.environ.update(HOME=data_dir, TMPDIR=f"{data_dir}/tmp", USER=_USER, LOGNAME=_USER)
    os.environ.update(dict.fromkeys(_POOL_SIZES, str(min(_POOL_THREADS, os.cpu_count() or 1))))
    tempfile.tempdir = None  # the launcher's choice, which this fork has inherited
    sys.dont_write_bytecode = True
    for name in [name for name in sys.modules if name.partition(".")[0] == "multiprocess"]:
        del sys.modules[name]  # the launcher's copy lacks dill
    site.setquit()


class _Runtime:
    def __init__(self, line: Line, load: wire.Fields, data_dir: Path, policy: Policy | None) -> None:
        self._line = line
        self._load = load
        self._ctx = WorkerContext(line, load, data_dir)
        self._denials = Denials(load["plugin"], policy, load["home"], load["workspace"]) if policy else None
        self._run_async: Callable[[Awaitable[Any]], Any] | None = None

    def serve(self) -> None:
        try:
            if self._load["packages"]:
                prefer_packages(self._load["packages"])
            name = own_name(self._load["plugin"])
            plugin = Plugin(name, import_plugin(name, Path(self._load["path"])))
            if self._load["setup"]:
                self._settle(plugin.setup(self._ctx))
            self._ctx.leave()
            self._line.send(wire.pack("ready", description=plugin.description.to_json()))
        except BaseException as error:
            self._ctx.leave()
            self._line.send(wire.pack("failed", **self._explain(error)))
            # The supervisor ends this process once it has the message; an exit could overtake it.
            self._line.receive()
            return
        while True:
            call = self._line.receive()
            self._ctx.enter(call)
            reply = self._answer(plugin, call)
            self._ctx.leave()
            self._line.send(reply)

    def _answer(self, plugin: Plugin, call: wire.Fields) -> bytes:
        try:
            value = self._settle(plugin.call(call["kind"], call["name"], call["args"], self._ctx))
            return _result(call, value)
        except BadArguments as error:
            return wire.pack("error", id=call["id"], kind="arguments", error=str(error), traceback="")
        except PluginFailure as error:
            return wire.pack("error", id=call["id"], kind=error.reason, error=error.detail, traceback="")
        except BaseException as error:
            return wire.pack("error", id=call["id"], kind=Reason.EXCEPTION, **self._explain(error))

    def _explain(self, error: BaseException) -> dict[str, str]:
        report = explain(error, own_code=self._load["path"])
        with suppress(Exception):  # a plugin's odd exception must not cost the report
            if self._denials and (advice := self._denials.advice(error)):
                # Within what the supervisor keeps, so that the advice is never the part that is cut.
                report["error"] = f"{clip(report['error'], 1200)} ({advice})"
        return report

    def _settle(self, value: Any) -> Any:
        if not isinstance(value, Awaitable):
            return value
        if self._run_async is None:
            import asyncio

            # One loop for the worker's life, so that what `setup` made on it stays usable.
            self._run_async = asyncio.new_event_loop().run_until_complete
        return self._run_async(value)


def _result(call: wire.Fields, value: Any) -> bytes:
    try:
        if call["kind"] in ("index", "event"):
            value = None
        elif call["kind"] == "tool" and not isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False, default=_json_value)
        body = wire.pack("result", id=call["id"], value=value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise PluginFailure(Reason.MALFORMED, f"its answer cannot be sent: {error}") from error
    if len(body) > limits.MESSAGE_BYTES:
        limit = limits.MESSAGE_BYTES // limits.MIB
        raise PluginFailure(Reason.OVERSIZED, f"its answer of {len(body)} bytes is over the limit of {limit} MiB")
    return body


def _json_value(value: Any) -> Any:
    """Dataclasses, dates, enums, pydantic models and numpy's values."""
    if hasattr(value, "tolist"):
        return value.tolist()
    import pydantic_core

    return pydantic_core.to_jsonable_python(value)
