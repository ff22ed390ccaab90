"""What a harness is handed. It calls from its own thread; the work happens on the supervisor's loop."""

import asyncio
import concurrent.futures
import copy
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from pepe.protocol.context import UsageTier
from pepe.protocol.errors import PepeError, ToolError
from pepe.protocol.events import AssistantDelta, Event, Notice, ToolCall, ToolResult
from pepe.protocol.messages import Message, public, text_of
from pepe.protocol.slots import AgentInfo, WrongShape, message_list
from pepe.protocol.text import clip, one_line, well_formed
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Call
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.slots import memory
from pepe.supervisor.tools.tool import RESULT_CHARACTERS
from pepe.supervisor.turn.state import Turn, result_message

T = TypeVar("T")

_EVENTS: dict[str, Callable[[str], Event]] = {"assistant_delta": AssistantDelta, "notice": Notice}


class Revoked(PepeError):
    def __init__(self) -> None:
        super().__init__("The turn has ended, so this harness can no longer act in it.")


class TurnHandle:
    """Implements `pepe.protocol.context.HarnessContext`."""

    def __init__(self, turn: Turn, plugin: str) -> None:
        caller, home = turn.slots.caller, turn.slots.services.file.home
        self.agent: AgentInfo | None = copy.deepcopy(caller.info)
        self.project = caller.agent.project.name
        self.session_key, self.sender = caller.session_key, caller.sender
        self.settings = copy.deepcopy(caller.config.plugin(plugin, caller.agent.project).settings)
        self.data_dir = home.make(home.plugin_data(plugin) / caller.agent.project.id)
        self.refusals: list[PepeError] = []
        """The errors that it was given through no fault of its own."""
        self._turn = turn
        self._plugin = plugin
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._problems: dict[str, str] = {}
        self._stream = turn.path.stream()
        self._revoked = False

    async def revoke(self) -> None:
        """End what is under way, and refuse all that follows."""
        self._revoked = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def flush(self) -> None:
        """Show what was held back of its deltas as the possible start of a token."""
        if self._stream:
            self._stream.flush()

    def on_event(self, event: tuple[str, str]) -> None:
        if not (
            isinstance(event, tuple | list) and len(event) == 2 and isinstance(event[1], str) and event[0] in _EVENTS
        ):
            raise TypeError(f"on_event takes a pair of {' or '.join(map(repr, _EVENTS))} and a string")
        # Text that the hooks have yet to see is not shown.
        held_back = event[0] == "assistant_delta" and self._turn.hooks.rewrite_text
        emit = self._stream.emit if self._stream else self._turn.emit
        self._do(lambda: None if held_back else emit(_EVENTS[event[0]](well_formed(event[1]))))

    def trace(self, text: str) -> None:
        self.on_event(("notice", text))

    def log(self, text: str) -> None:
        self._do(lambda: self._turn.slots.services.plugins.logs.add(self._plugin, f"{text}\n".encode(errors="replace")))

    def usage_tier(self) -> UsageTier:
        services, project = self._turn.slots.services, self._turn.slots.caller.agent.project
        return self._do(lambda: services.accounts.tier(services.file.current(), project))

    def memory_files(self) -> dict[str, str]:
        files = self._wait(lambda: memory.files(self._turn.slots))
        return dict(zip(files, self._masked(files.values()), strict=True))

    def taint(self) -> None:
        self._do(lambda: self._turn.toolbox.taint.add(Outside(f"harness {self._plugin}")))

    def tools(self) -> list[dict[str, Any]]:
        return copy.deepcopy(self._do(lambda: [spec.to_json() for spec in self._turn.toolbox.specs]))

    def call_model(self, messages: list[Message], *, tools: bool = True, model: str | None = None) -> Message:
        only = self._connection(model)
        self._do(self.flush)
        cleaned = self._cleaned(messages)
        reply = self._wait(lambda: self._turn.call_model(cleaned, tools=tools, only=only))
        self._do(lambda: self._turn.keep(copy.deepcopy(reply.message)))
        self._problems.update({call.id: call.problem for call in reply.calls if call.problem})
        return reply.message

    def complete(self, messages: list[Message], *, model: str | None = None) -> str:
        only = self._connection(model)
        hooked = self._wait(lambda: self._turn.hooks.messages(message_list(messages)))
        return text_of(self._wait(lambda: self._turn.call_model(hooked, tools=False, stream=False, only=only)).message)

    def authorize(self, name: str, arguments: Mapping[str, Any]) -> bool:
        toolbox = self._turn.toolbox
        given = self._do(lambda: toolbox.restore(name, dict(arguments)))
        try:
            return self._wait(lambda: toolbox.refusal(name, given, toolbox.taint.sources)) is None
        except ToolError:
            return False

    def run_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        call = Call(f"call_{os.urandom(6).hex()}", name, json.dumps(dict(arguments)), None)
        return self._masked([self._wait(lambda: self._turn.run_tools([call]))[0].output])[0]

    def run_tool_calls(self, message: Message) -> list[Message]:
        calls = [
            Call(call["id"], call["function"]["name"], call["function"]["arguments"], self._problems.get(call["id"]))
            for call in message.get("tool_calls") or ()
        ]
        ran = self._wait(lambda: self._turn.run_tools(calls, lambda result: self._turn.keep(result_message(result))))
        results = [public(result_message(result)) for result in ran]
        given = self._wait(lambda: self._turn.path.for_harness(results))
        self._do(lambda: self._turn.path.vouch_for([*results, *given]))
        return given

    def record_tool(self, name: str, arguments: Mapping[str, Any], output: str, *, error: bool = False) -> None:
        if not (isinstance(name, str) and isinstance(arguments, Mapping) and isinstance(output, str)):
            raise TypeError("record_tool takes a name, a dict of arguments and the output as a string")
        # Under a name that no tool can have, so that nobody, and no flow, takes it for a call that passed the gate.
        named = f"{self._plugin}:{one_line(name, 80)}"
        call = ToolCall(f"call_{os.urandom(6).hex()}", named, json.dumps(dict(arguments), ensure_ascii=False))

        async def record() -> None:
            text = clip(await self._turn.hooks.text("tool_result", well_formed(output)), RESULT_CHARACTERS)
            self._turn.emit(call)
            self._turn.emit(ToolResult(call.id, named, text, bool(error), 0.0))

        self._do(self.flush)
        self._wait(record)

    def compact(self, messages: list[Message], *, model: str | None = None) -> list[Message]:
        only = self._connection(model)
        cleaned, window = self._cleaned(messages), self._wait(lambda: self._turn.window(only))
        return self._wait(lambda: window.fit(cleaned))[0]

    def _connection(self, model: str | None) -> Connection | None:
        if not isinstance(model, str | None):
            raise TypeError("model takes the name of a connection")
        caller = self._turn.slots.caller
        return None if model is None else caller.config.connection(model, caller.agent.project)

    def _cleaned(self, messages: list[Message]) -> list[Message]:
        return self._wait(lambda: self._turn.path.cleaned(message_list(messages)))

    def _masked(self, texts: Iterable[str]) -> list[str]:
        messages = [{"role": "tool", "content": text} for text in texts]
        return [message["content"] for message in self._wait(lambda: self._turn.path.for_harness(messages))]

    def _do(self, action: Callable[[], T]) -> T:
        async def act() -> T:
            return action()

        return self._wait(act)

    def _wait(self, start: Callable[[], Awaitable[T]]) -> T:
        async def owned() -> T:
            # Checked here, on the loop, so that nothing can slip in after `revoke`.
            if self._revoked:
                raise Revoked
            task = asyncio.current_task()
            assert task
            self._tasks.add(task)
            try:
                return await start()
            except PepeError as error:
                if not isinstance(error, WrongShape | ToolError):
                    self.refusals.append(error)
                raise
            finally:
                self._tasks.discard(task)

        if self._revoked:
            raise Revoked
        try:
            return asyncio.run_coroutine_threadsafe(owned(), self._loop).result()
        except concurrent.futures.CancelledError:
            raise Revoked from None
