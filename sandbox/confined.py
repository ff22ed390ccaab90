"""The `confined` backend: this machine's own programs, under the kernel confinement that plugin workers get."""

import asyncio
import os
from dataclasses import replace

from pepe.protocol.limits import MIB
from pepe.sandbox.command import Command, Outcome, Place, SandboxError, Settings
from pepe.sandbox.confinement import landlock, policy, seccomp
from pepe.sandbox.confinement.system import FOR_PROGRAMS
from pepe.sandbox.local import run_kept

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_FILE_BYTES = 16_384 * MIB


def obstacle(settings: Settings) -> str | None:
    """Why `confined` cannot honour these settings here, or None if it can."""
    if isinstance(settings.network, str):
        return f"only Docker knows the network {settings.network!r}"
    return policy.obstacle()


def check(settings: Settings) -> None:
    if reason := obstacle(settings):
        raise SandboxError(f"The `confined` sandbox cannot work: {reason}. Use `pepe sandbox set --backend docker`.")


async def run_confined(command: Command, place: Place, settings: Settings) -> Outcome:
    # /tmp is shared with every other program, so each agent has its own.
    scratch = str(place.home / "tmp")
    env = {"PATH": f"{_PATH}:{place.home}/.local/bin", **command.env, "TMPDIR": scratch}
    confinement = await asyncio.to_thread(_confinement, place, settings, scratch)
    return await run_kept(replace(command, env=env), place, confinement=confinement)


def _confinement(place: Place, settings: Settings, scratch: str) -> dict[str, object]:
    """The arguments of the keeper's broker. Filters are compiled here, where that is done only once."""
    check(settings)
    if holder := next(
        (path for path in FOR_PROGRAMS if place.home.resolve().is_relative_to(os.path.realpath(path))), None
    ):
        raise SandboxError(f"The `confined` sandbox could read Pepe's home, which lies in {holder}. Move PEPE_HOME.")
    rules = policy.Policy(
        read=(*FOR_PROGRAMS, *map(os.path.realpath, place.skills)),
        write=tuple(os.path.realpath(folder) for folder in place.folders),
        memory_bytes=settings.memory_mb * MIB,
        file_bytes=_FILE_BYTES,
        processes=True,
        sockets=bool(settings.network),
    )
    brokered = seccomp.compile_command_filter(sockets=rules.sockets, landlock_abi=landlock.abi())
    return {
        "rules": vars(rules),
        "brokered": vars(brokered),
        "unbrokered": vars(policy.filter_for(rules)),
        "names": seccomp.brokered_calls(),
        "scratch": scratch,
    }
