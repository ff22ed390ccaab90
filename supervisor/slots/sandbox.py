"""The sandbox slot: where a command runs."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pepe.protocol import limits
from pepe.protocol.events import Notice
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.slots import SANDBOX
from pepe.protocol.text import clip
from pepe.sandbox.command import Command
from pepe.sandbox.environment import command_environment
from pepe.supervisor.config.secrets import secret_variables
from pepe.supervisor.slots.occupancy import Answered, Occupancy

DEFAULT_TIMEOUT_MS = 60_000
TIMED_OUT = 124
# An occupant that stops the command on time still needs a moment to say so.
_GRACE_MS = 500


async def environment(slots: Occupancy) -> dict[str, str]:
    """The same whatever the backend or occupant."""
    config = slots.caller.config
    expose = config.document.secrets.expose_env
    return await asyncio.to_thread(command_environment, slots.place, expose=expose, secrets=secret_variables(config))


async def run(slots: Occupancy, program: str, argv: Sequence[str], opts: dict[str, Any]) -> Answered[tuple[str, int]]:
    """`opts` has `env` and `timeout_ms`."""
    command = Command(program, tuple(argv), opts["env"], opts["timeout_ms"])
    timed_out = f"[stopped: the command ran for its whole timeout_ms of {command.timeout_ms}]"

    async def builtin() -> tuple[str, int]:
        settings, emit = slots.caller.config.sandbox(slots.scope), slots.caller.emit
        settings = replace(settings, network=settings.network or slots.network)
        outcome = await slots.services.sandbox.run(command, slots.place, settings, lambda text: emit(Notice(text)))
        notes = [timed_out] * outcome.timed_out + [f"[hint: {outcome.hint}]"] * bool(outcome.hint)
        output = "\n".join([outcome.output.rstrip("\n"), *notes]).lstrip("\n") if notes else outcome.output
        return output, TIMED_OUT if outcome.timed_out else outcome.status

    request: dict[str, Any] = {}
    if command.timeout_ms + _GRACE_MS <= slots.choice(SANDBOX).timeout_ms.value:
        request = {"timeout_ms": command.timeout_ms + _GRACE_MS, "excused": (Reason.TIMEOUT,)}
    args = program, list(argv), {**opts, "cwd": str(slots.place.cwd)}
    try:
        answered = await slots.ask(SANDBOX, args, builtin, **request)
    except PluginFailure:
        return Answered((timed_out, TIMED_OUT), None)
    output, status = answered.value
    return Answered((clip(output, limits.COMMAND_OUTPUT_BYTES) if answered.plugin else output, status), answered.plugin)
