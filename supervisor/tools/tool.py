"""What a tool is, and what it is handed."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pepe.protocol.events import Emit, ignore
from pepe.protocol.signature import Signature
from pepe.protocol.tools import ToolSpec
from pepe.sandbox.command import Place
from pepe.sandbox.reach import Reach
from pepe.supervisor.permissions.person import Caution, Person
from pepe.supervisor.permissions.taint import Outside, Taint
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.slots import sandbox
from pepe.supervisor.slots.occupancy import Occupancy
from pepe.supervisor.tools.file_diffs import Change

if TYPE_CHECKING:
    from pepe.supervisor.turn.request import TurnRequest

RESULT_CHARACTERS = 30_000

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Output:
    """With `outside`, the text is wrapped as untrusted and taints the run."""

    text: str
    error: bool = False
    outside: Outside | None = None


@dataclass
class ToolContext:
    """That of one turn. `result_limit` is how many characters of the next result the model will be given.

    `agreed` is what a person has said yes to for the call that is running, and `changes` what that call has written.
    `redacted` is whether a hook redacts results. A diff would carry a file's text past it.
    """

    slots: Occupancy
    person: Person | None
    taint: Taint
    session: SessionState
    relay: Relay
    request: "TurnRequest"
    result_limit: int = RESULT_CHARACTERS
    agreed: Caution | None = None
    redacted: bool = False
    peer_usage: Emit = ignore
    changes: list[Change] = field(default_factory=list)
    _environment: tuple[Place, dict[str, str]] | None = None

    @property
    def reach(self) -> Reach:
        return Reach(self.slots.place)

    @property
    def manages_itself(self) -> bool:
        caller = self.slots.caller
        return caller.config.may_manage(caller.agent, caller.agent)

    async def command_environment(self) -> dict[str, str]:
        if self._environment is None or self._environment[0] != self.slots.place:
            self._environment = self.slots.place, await sandbox.environment(self.slots)
        return self._environment[1]


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def plugin(self) -> str | None: ...

    def prepare(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Awaitable[Output]]:
        """The call, ready to run. Raises BadArguments, so that nobody is asked to approve a call that cannot work."""


def needs_yes(check: Callable[..., Caution | None]) -> Callable[[F], F]:
    """Marks a builtin some of whose calls need an explicit yes. `check` takes the same arguments, and may block."""

    def mark(function: F) -> F:
        vars(function)["caution"] = check
        return function

    return mark


class BuiltinTool:
    """A typed, documented function, as in a plugin. A sync one runs in a thread."""

    plugin = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._function)

    @property
    def spec(self) -> ToolSpec:
        return self._signature.spec

    async def caution(self, ctx: ToolContext, arguments: dict[str, Any]) -> Caution | None:
        """Raises ToolError for a call that cannot work."""
        check: Callable[..., Caution | None] | None = getattr(self._function, "caution", None)
        return await asyncio.to_thread(check, ctx, **self._signature.bind(arguments)) if check else None

    def prepare(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Awaitable[Output]]:
        bound, function = self._signature.bind(arguments), self._function
        slots = ctx.slots
        timeout_ms = slots.caller.config.choose(slots.scope, "tool_timeouts_ms", self.spec.name, 0).value

        async def run() -> Output:
            ctx.changes.clear()
            work = (
                function(ctx, **bound)
                if inspect.iscoroutinefunction(function)
                else asyncio.to_thread(function, ctx, **bound)
            )
            try:
                async with asyncio.timeout(timeout_ms / 1000 if timeout_ms else None):
                    result = await work
            except TimeoutError:
                return Output(f"{self.spec.name} was stopped at its limit of {timeout_ms} ms.", error=True)
            while ctx.changes:
                changed = await asyncio.to_thread(ctx.changes.pop(0).event, slots.services.secrets.mask)
                slots.caller.emit(replace(changed, diff="", truncated=True) if ctx.redacted else changed)
            return result if isinstance(result, Output) else Output(result)

        return run
