"""Running a command on this machine, under a keeper: the backends `host` and `wrapper`, and the base of `confined`."""

import asyncio
import marshal
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pepe.protocol.text import one_line
from pepe.sandbox.command import KILLED, Command, Outcome, Place, SandboxError, Settings
from pepe.sandbox.output import Output
from pepe.sandbox.tasks import to_the_end

# Without `site` the keeper starts in half the time, so it is told where the package lies.
_KEEPER = """import sys
pepe = sys.modules["pepe"] = type(sys)("pepe")
pepe.__path__ = sys.argv[1:]
from pepe.sandbox.keeper import main
main()"""
_PACKAGE = Path(__file__).parent.parent
# A wrapper may have to end something that is out of the keeper's reach, such as a remote command.
_WRAPPER_GRACE_SECONDS = 1.0
_KEEPER_SECONDS = 5
_PIPE_BYTES = 1 << 20


async def run_on_host(command: Command, place: Place, *, grace: float = 0) -> Outcome:
    env = {"PATH": os.environ.get("PATH", os.defpath), **command.env}
    return await run_kept(replace(command, env=env), place, grace=grace)


async def run_wrapped(command: Command, place: Place, settings: Settings) -> Outcome:
    wrapper = await asyncio.to_thread(find_wrapper, settings, place.folders)
    wrapped = replace(command, program=wrapper, argv=(command.program, *command.argv))
    return await run_on_host(wrapped, place, grace=_WRAPPER_GRACE_SECONDS)


def find_wrapper(settings: Settings, writable: Iterable[Path] = ()) -> str:
    remedy = "Name one with `pepe sandbox set --wrapper PATH`."
    if not settings.wrapper:
        raise SandboxError(f"The sandbox backend is `wrapper`, but no wrapper is set. {remedy}")
    found = shutil.which(os.path.expanduser(settings.wrapper))
    # A relative path would lead into the working folder, where a command could replace the wrapper.
    if not found or not os.path.isabs(found):
        raise SandboxError(f"The sandbox wrapper {settings.wrapper} is not the whole path of an executable. {remedy}")
    if any(path.is_relative_to(folder) for folder in writable for path in (Path(found), Path(found).resolve())):
        raise SandboxError(f"The sandbox wrapper {found} lies where the agent can rewrite it. Move it elsewhere.")
    return found


async def run_kept(
    command: Command, place: Place, *, grace: float = 0, confinement: Mapping[str, object] | None = None
) -> Outcome:
    """`command.env` must hold PATH. `grace` is the time from SIGTERM to SIGKILL when the command is stopped."""
    order = {
        "argv": [os.fsencode(word) for word in (command.program, *command.argv)],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in command.env.items()},
        "cwd": os.fsencode(place.cwd),
        "grace": grace,
        "confinement": confinement,
    }
    output = Output()
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def read() -> None:
        with suppress(BlockingIOError):
            output.add(os.read(reading, _PIPE_BYTES))

    # Our copy of the write end stays open: the keeper's exit ends the reading, not the end of the pipe.
    loop.add_reader(reading, read)
    try:
        status = await _keep(marshal.dumps(order), writing, command.timeout_ms)
        read()
    finally:
        loop.remove_reader(reading)
        os.close(reading)
        os.close(writing)
    return Outcome(output.text(), KILLED if status is None else status, timed_out=status is None)


async def _keep(order: bytes, output: int, timeout_ms: int) -> int | None:
    """The command's status, or None if its time ran out."""
    try:
        keeper = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", "-c", _KEEPER, _PACKAGE),
            stdin=asyncio.subprocess.PIPE,
            stdout=output,
            stderr=asyncio.subprocess.PIPE,
            cwd="/",
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            start_new_session=True,
        )
    except OSError as error:
        raise SandboxError(f"Cannot start a process for the command: {error.strerror}. Try again.") from error
    assert keeper.stdin
    assert keeper.stderr
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            keeper.stdin.write(order)
            complaint = await keeper.stderr.read()
            status = await keeper.wait()
    except TimeoutError:
        return None
    finally:
        keeper.stdin.close()
        await to_the_end(_await_exit(keeper))
    if complaint:
        reason = one_line(complaint.decode(errors="replace").strip().rpartition("\n")[2])
        raise SandboxError(f"The sandbox could not run the command: {reason}. See `pepe doctor`.")
    return status if status >= 0 else 128 - status


async def _await_exit(keeper: asyncio.subprocess.Process) -> None:
    try:
        async with asyncio.timeout(_KEEPER_SECONDS):
            await keeper.wait()
    except TimeoutError:  # it waits for a process that it may not kill, such as one under sudo
        with suppress(ProcessLookupError):
            keeper.kill()
        await keeper.wait()
