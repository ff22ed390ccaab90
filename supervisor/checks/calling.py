"""Making one call of any kind, on the path that a turn takes, and telling what came of it."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol import hooks
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit, Event, Fallback, PluginFailed
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.slots import BUILTIN, INDEX_TIMEOUT_MS, SLOTS, WrongShape, message_list
from pepe.supervisor.checks import channel_calls
from pepe.supervisor.checks.faults import Delivery, Tap
from pepe.supervisor.checks.samples import Arguments, sample_event
from pepe.supervisor.plugins import observers
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.slots import memory
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn import by_hand
from pepe.supervisor.turn.hooks import restoring
from pepe.supervisor.turn.request import TurnRequest


@dataclass(frozen=True)
class Outcome:
    """`by` is None when nobody answered, and `error` then says why. `failure` is the plugin's own."""

    value: Any
    by: str | None
    error: str | None
    failure: PepeError | None
    delivery: Delivery | None
    events: list[Event]

    @property
    def ms(self) -> float | None:
        return self.delivery.ms if self.delivery else None


@dataclass(frozen=True)
class Line:
    """To one plugin, for the agent that `request` names."""

    services: Services
    tap: Tap
    plugin: str
    request: TurnRequest = field(default_factory=lambda: TurnRequest("", source="check"))
    index_timeout_ms: int = INDEX_TIMEOUT_MS

    async def call(self, target: str, arguments: Arguments) -> Outcome:
        events: list[Event] = []
        seen, value, by, raised = len(self.tap.deliveries), None, None, None
        try:
            value, by = await _CALLS[kind_of(target)](self, target.rpartition(":")[2], arguments, events.append)
        except PepeError as error:
            raised = error
        delivery = next((item for item in self.tap.deliveries[seen:] if item.target == target), None)
        failure = (delivery and delivery.error) or _undelivered(target, events, raised)
        if by and delivery and kind_of(target) == "tool":
            value = delivery.value  # as the tool wrote it, and not as it is quoted for the model
        return Outcome(value, by, str(raised) if raised else None, failure, delivery, events)


def kind_of(target: str) -> str:
    return "slot" if target in SLOTS else target.partition(":")[0]


def check_arguments(target: str, arguments: Arguments) -> None:
    """Raises UsageError. A tool's are left to its worker."""
    if target in SLOTS:
        by_hand.checked_arguments(SLOTS[target], arguments)
    elif problem := next(_problems(*target.partition(":")[::2], arguments), None):
        raise UsageError(f"{target} {problem}.")


def _problems(kind: str, name: str, arguments: Arguments) -> Iterator[str]:
    if kind == "index" and arguments:
        yield "takes no arguments"
    if kind == "hook" and (arguments.keys() != {"text"} or not isinstance(arguments["text"], str)):
        yield 'takes only a text, such as {"text": "Hello"}'
    if kind == "event" and (stray := arguments.keys() - sample_event(name).keys()):
        yield f"has no field {min(stray)!r}. It has {', '.join(sample_event(name))}"
    if kind == "channel":
        yield from channel_calls.problems(name, arguments)
    if kind == "transform":
        try:
            if arguments.keys() != {"messages"} or not message_list(arguments["messages"]):
                yield 'takes only messages, such as {"messages": [{"role": "user", "content": "Hello"}]}'
        except WrongShape as error:
            yield f"takes a list of messages: {error}"


def _undelivered(target: str, events: list[Event], raised: PepeError | None) -> PluginFailure | None:
    """The failure of a call that never came to the pool: a harness's, or that of a plugin that is missing."""
    for cause in (raised, raised and raised.__cause__):
        if isinstance(cause, PluginFailure):
            return cause
    for event in events:
        if isinstance(event, Fallback | PluginFailed) and target in (
            vars(event).get(key) for key in ("slot", "target")
        ):
            return PluginFailure(Reason(event.reason), event.detail)
    return None


async def _slot(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    answered = await by_hand.call_slot(line.services, line.request, SLOTS[name], arguments, emit)
    return answered.value, answered.plugin or BUILTIN


async def _tool(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    result = await by_hand.call_tool(line.services, line.request, name, arguments, emit)
    if result.error:
        raise PepeError(result.output)
    return result.output, line.plugin


async def _index(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    slots = await by_hand.slots_for(line.services, line.request, emit)
    offers = {"memory_files": lambda: memory.files(slots)}
    # Not through `memory.index`, whose ten minutes cannot be shortened.
    given = (slots.caller.agent.handle,)
    request = Request(line.plugin, "index", name, given, line.index_timeout_ms, bool, offers=offers)
    await line.services.plugins.call(request, slots.caller)
    return None, line.plugin


async def _hook(line: Line, stage: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    caller, text = (await by_hand.slots_for(line.services, line.request, emit)).caller, arguments["text"]
    timeout_ms = caller.timeout_ms(line.plugin, hooks.TIMEOUT_MS)
    request = Request(line.plugin, "hook", stage, (stage, text), timeout_ms, hooks.hook_text)
    answer = await line.services.plugins.call(request, caller)
    return text if answer is None else answer, line.plugin


async def _transform(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    caller, messages = (await by_hand.slots_for(line.services, line.request, emit)).caller, arguments["messages"]
    timeout_ms = caller.timeout_ms(line.plugin, hooks.TIMEOUT_MS)
    request = Request(line.plugin, "transform", name, (messages,), timeout_ms, restoring(messages))
    return await line.services.plugins.call(request, caller) or messages, line.plugin


async def _event(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    caller = (await by_hand.slots_for(line.services, line.request, emit)).caller
    timeout_ms = caller.timeout_ms(line.plugin, observers.TIMEOUT_MS)
    request = Request(line.plugin, "event", name, ({**sample_event(name), **arguments},), timeout_ms, bool)
    await line.services.plugins.call(request, caller)
    return None, line.plugin


async def _channel(line: Line, name: str, arguments: Arguments, emit: Emit) -> tuple[Any, str]:
    caller = (await by_hand.slots_for(line.services, line.request, emit)).caller
    return await channel_calls.call(line.services, caller, line.plugin, name, arguments), line.plugin


_CALLS: dict[str, Callable[[Line, str, Arguments, Emit], Awaitable[tuple[Any, str]]]] = {
    "slot": _slot,
    "tool": _tool,
    "index": _index,
    "hook": _hook,
    "transform": _transform,
    "event": _event,
    "channel": _channel,
}
