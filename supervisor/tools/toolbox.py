"""From a model's tool calls to their results. Every call passes the gate here, and every call gets a result."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import PepeError, ToolError, suggest
from pepe.protocol.events import ToolCall, ToolDenied, ToolResult
from pepe.protocol.text import one_line, untrusted, well_formed
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.models.reply import Call
from pepe.supervisor.permissions.gate import READ_ONLY, Gate
from pepe.supervisor.permissions.taint import Outside, Taint
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.tools.spill import spill
from pepe.supervisor.tools.tool import RESULT_CHARACTERS, BuiltinTool, Output, Tool, ToolContext

_SHORTEST_LIMIT = 400
_NOT_RUN = "Cancelled before it ran."

Keep = Callable[[ToolResult], None]


@dataclass(frozen=True)
class Toolbox:
    """`rewrite` is given each result before the model is. If it raises, the turn ends.

    `restore` turns the arguments that the model wrote into those that the tool is given. `stored` returns once the
    session has all that came before, so that no call runs of which a crash would leave no record.
    """

    tools: Mapping[str, Tool]
    ctx: ToolContext
    gate: Gate
    taint: Taint
    rewrite: Callable[[str], Awaitable[str]]
    restore: Callable[[str, dict[str, Any]], dict[str, Any]]
    stored: Callable[[], Awaitable[None]]
    before_acting: Callable[[str], Awaitable[None]] | None = None
    whole: int | None = None
    """For results that no model reads: they are neither clipped nor wrapped, and a tool may give this much."""

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values()]

    async def run(
        self,
        calls: Sequence[Call],
        room: int = RESULT_CHARACTERS,
        keep: Keep | None = None,
        written_under: frozenset[Outside] | None = None,
    ) -> list[ToolResult]:
        """Run one response's calls in order. Their results share `room` characters, and go to `keep` as they come.

        `written_under` is the taint that they are judged on, if they were written before the run took on more.
        """
        emit, results = self.ctx.slots.caller.emit, []

        def give(result: ToolResult) -> None:
            results.append(result)
            if keep:
                keep(result)
            emit(result)

        # The model wrote all of these before it saw any of their results.
        taint = self.taint.sources if written_under is None else written_under
        for position, call in enumerate(calls):
            began, if_cancelled = time.perf_counter(), _NOT_RUN
            emit(ToolCall(call.id, call.name, call.arguments))
            share = max(min(room // (len(calls) - position), RESULT_CHARACTERS), _SHORTEST_LIMIT)
            self.ctx.result_limit = self.whole or share
            try:
                await self.stored()
                await self.ctx.slots.services.traces.stored(self.ctx.slots.caller.run_id)
                try:
                    run = await self._admit(call, taint)
                    if_cancelled = "Cancelled; the outcome is unknown."
                    output = await run()
                except Exception as error:
                    output = self._failed(call, error)
                text = await self._present(output)
            except (asyncio.CancelledError, PepeError) as ending:
                said = f"Withheld. {ending}" if isinstance(ending, PepeError) else if_cancelled
                give(ToolResult(call.id, call.name, said, True, elapsed_ms(began)))
                for skipped in calls[position + 1 :]:
                    emit(ToolCall(skipped.id, skipped.name, skipped.arguments))
                    give(ToolResult(skipped.id, skipped.name, _NOT_RUN, True, 0.0))
                raise
            room -= len(text)
            give(ToolResult(call.id, call.name, text, output.error, elapsed_ms(began)))
        return results

    async def refusal(self, name: str, arguments: dict[str, Any], taint: frozenset[Outside]) -> str | None:
        """The gate's answer, with what the tool says of this call. Raises ToolError for one that cannot work."""
        tool, self.ctx.agreed = self.tools.get(name), None
        if not (isinstance(tool, BuiltinTool) and (caution := await tool.caution(self.ctx, arguments))):
            return await self.gate.refusal(name, arguments, taint, tool.plugin if tool else None)
        refusal = await self.gate.explicit_refusal(name, arguments, taint, caution)
        self.ctx.agreed = None if refusal else caution
        return refusal

    async def _admit(self, call: Call, taint: frozenset[Outside]) -> Callable[[], Awaitable[Output]]:
        """The call, ready to run. Raises ToolError if it cannot or may not."""
        if (tool := self.tools.get(call.name)) is None:
            have = f"You have: {', '.join(self.tools)}." if self.tools else "You have no tools."
            raise ToolError(f"There is no tool {one_line(call.name, 80)!r}.{suggest(call.name, self.tools)} {have}")
        if call.problem:
            raise ToolError(call.problem)
        arguments = self.restore(call.name, json.loads(call.arguments))
        run = tool.prepare(self.ctx, arguments)
        if refusal := await self.refusal(call.name, arguments, taint):
            self.ctx.slots.caller.emit(denied := ToolDenied(call.id, call.name, refusal))
            self.ctx.relay.denied(denied)
            raise ToolError(refusal)
        if self.before_acting and (tool.plugin or call.name not in READ_ONLY):
            await self.before_acting(call.name)
        return run

    def _failed(self, call: Call, error: Exception) -> Output:
        if isinstance(error, PepeError):
            return Output(self.ctx.slots.services.secrets.mask(str(error)), error=True)
        # A fault of our own still must not end the conversation. Its text could be anyone's, so only its type.
        asyncio.get_running_loop().call_exception_handler({"message": f"{call.name} failed", "exception": error})
        return Output(f"{call.name} met an internal error ({type(error).__name__}).", error=True)

    async def _present(self, output: Output) -> str:
        text, where = await self.rewrite(well_formed(output.text)), ""
        if len(text) > self.ctx.result_limit and not self.whole:
            workspace, mask = self.ctx.slots.place.workspace, self.ctx.slots.services.secrets.mask
            text, where = await asyncio.to_thread(spill, workspace, text, self.ctx.result_limit, mask)
        if output.outside:
            self.taint.add(output.outside)
            text = text if self.whole else untrusted(output.outside.source, text)
        return ("Error: " if output.error else "") + (f"{text}\n{where}" if where else text)
