"""Trying one slot or tool outside a turn, on the very path that a turn takes."""

import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.events import Emit, ToolResult
from pepe.protocol.failures import PluginFailure
from pepe.protocol.messages import Message, public, text_of
from pepe.protocol.slots import HARNESS, Slot, WrongShape, message_list
from pepe.protocol.text import well_formed
from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Call
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.slots import heartbeat_interval, memory, model_select, sandbox, web_search
from pepe.supervisor.slots.occupancy import Answered, Occupancy
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import all_tools, check_names
from pepe.supervisor.turn.model_path import ModelPath
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn
from pepe.supervisor.turn.state import begin, caller_for, occupancy
from pepe.supervisor.turn.window import Window

Arguments = dict[str, Any]

EXAMPLES = {
    "memory": {"query": "tea", "opts": {"limit": 5}},
    "web_search": {"query": "zeromq"},
    "sandbox": {"program": "echo", "argv": ["hello"]},
    "model_select": {},
    "heartbeat_interval": {},
    "compaction": {"messages": [{"role": "user", "content": "hello"}]},
    "harness": {"messages": [{"role": "user", "content": "hello"}]},
}
_REQUIRED = ("query", "program", "messages")
_TYPES: dict[str, tuple[type, str]] = {
    **dict.fromkeys(("agent_name", "query", "program", "project"), (str, "a string")),
    **dict.fromkeys(("argv", "messages"), (list, "a list")),
    "opts": (dict, "an object"),
}


async def slots_for(services: Services, request: TurnRequest, emit: Emit) -> Occupancy:
    config = services.file.current()
    services.secrets.learn_from(config)
    return await occupancy(
        services, caller_for(config, config.agent(request.agent, request.project), request, emit), request
    )


async def call_tool(services: Services, request: TurnRequest, name: str, arguments: Any, emit: Emit) -> ToolResult:
    """The operator asks for this call, so the agent need not list the tool and nobody is asked."""
    if not isinstance(arguments, dict):
        raise UsageError('The arguments must be a JSON object, such as {"path": "."}.')
    # Finding the others can start plugins and MCP servers.
    tools = services.builtin_tools if name in services.builtin_tools else await all_tools(services)
    check_names([name], list(tools))
    turn = await begin(await slots_for(services, request, emit), dataclasses.replace(request, allow=[name]))
    await _await_launcher(services, tools[name].plugin)
    toolbox = dataclasses.replace(turn.toolbox, tools=tools)
    return (await toolbox.run([Call("by_hand", name, well_formed(json.dumps(arguments, ensure_ascii=False)), None)]))[0]


async def call_slot(
    services: Services, request: TurnRequest, slot: Slot, given: Any, emit: Emit, *, warm: bool = False
) -> Answered[Any]:
    """`given` holds the contract's arguments by name or by position. Those about the caller may be left out."""
    arguments = checked_arguments(slot, given)
    slots = await slots_for(services, request, emit)
    if slot is HARNESS:
        *history, last = arguments["messages"]
        result = await run_turn(services, dataclasses.replace(request, prompt=text_of(last), history=history), emit)
        return Answered((result.content, [public(message) for message in result.messages]), slots.choice(slot).plugin)
    await _await_launcher(services, plugin := slots.choice(slot).plugin)
    if warm and plugin:
        with suppress(PluginFailure):
            _, spec = await services.plugins.specs.for_call(plugin, slots.caller.agent, slots.folder_for(slot))
            await services.plugins.pool.ready(spec)
    return await _CALLS[slot.name](slots, arguments)


async def _await_launcher(services: Services, plugin: str | None) -> None:
    """So that the time shown is the plugin's, and not that of Pepe's own start. A failure comes up in the call."""
    if plugin:
        with suppress(PluginFailure):
            await services.plugins.pool.launcher()


def checked_arguments(slot: Slot, given: Any) -> Arguments:
    usage = f"For example: pepe slot call {slot.name} '{json.dumps(EXAMPLES[slot.name])}'"
    if isinstance(given, list) and len(given) <= len(slot.parameters):
        given = dict(zip(slot.parameters, given, strict=False))
    if not isinstance(given, dict):
        raise UsageError(f"{slot.name} takes a JSON object with {', '.join(slot.parameters)}. {usage}")
    arguments = {name: value for name, value in given.items() if value is not None}
    if problem := next(_problems(slot, arguments), None):
        raise UsageError(f"{problem} {usage}")
    return {"opts": {}, **arguments}


def _problems(slot: Slot, arguments: Arguments) -> Iterator[str]:
    for name, value in arguments.items():
        if name not in slot.parameters:
            yield f"{slot.name} takes no {name!r}.{suggest(name, slot.parameters)}"
        if name in _TYPES and not isinstance(value, _TYPES[name][0]):
            yield f"{name!r} must be {_TYPES[name][1]}."
    yield from (
        f"{slot.name} needs {name!r}." for name in _REQUIRED if name in slot.parameters and not arguments.get(name)
    )
    for name in ("limit", "timeout_ms"):
        if type(number := arguments.get("opts", {}).get(name, 1)) is not int or not 0 < number < 2**31:
            yield f"opts.{name} must be a whole number above 0."
    if not all(
        isinstance(item, str) and "\0" not in item
        for item in [arguments.get("program", ""), *arguments.get("argv", ())]
    ):
        yield "'argv' must hold strings."
    try:
        message_list(arguments.get("messages", []))
    except WrongShape as error:
        yield f"In 'messages', {error}."


async def _run_command(slots: Occupancy, arguments: Arguments) -> Answered[Any]:
    opts = {"timeout_ms": sandbox.DEFAULT_TIMEOUT_MS, **arguments["opts"], "env": await sandbox.environment(slots)}
    return await sandbox.run(slots, arguments["program"], arguments.get("argv", ()), opts)


async def _compact(slots: Occupancy, arguments: Arguments) -> Answered[list[Message]]:
    # A plugin can be tried with no model configured.
    stand_in = Connection("none", ModelEntry.model_construct(base_url="", model="none"))
    chain = slots.caller.config.chain(slots.caller.agent) or [stand_in]
    window = Window(slots, await ModelPath.of(slots.services, slots.caller, Vault()), chain, 0)
    answered = await window.compact(arguments["messages"], window.room)
    return Answered([public(message) for message in answered.value.messages], answered.plugin)


_CALLS: dict[str, Callable[[Occupancy, Arguments], Awaitable[Answered[Any]]]] = {
    "memory": lambda slots, given: memory.search(
        slots, given.get("agent_name", slots.caller.agent.handle), given["query"], given["opts"]
    ),
    "web_search": lambda slots, given: web_search.search(slots, given["query"], given["opts"]),
    "sandbox": _run_command,
    "model_select": lambda slots, given: model_select.chain_for(slots, slots.caller.info),
    "heartbeat_interval": lambda slots, given: heartbeat_interval.allowed(
        slots, given.get("project", slots.caller.agent.project.name)
    ),
    "compaction": _compact,
}
