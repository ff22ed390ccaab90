"""A plugin's or an MCP server's tool, run in its worker. A failure becomes an error result, and is never retried."""

import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pepe.protocol.events import PluginFailed
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.signature import BadArguments
from pepe.protocol.slots import TOOL_TIMEOUT_MS, WrongShape
from pepe.protocol.tools import MCP_ERROR, MCP_OK, MCP_PLUGIN, ToolSpec, every_tool_of
from pepe.supervisor.config.view import Chosen, Origin
from pepe.supervisor.plugins.calls import Request
from pepe.supervisor.slots.occupancy import Occupancy, elapsed_ms
from pepe.supervisor.tools.tool import Output, ToolContext

# With these, the detail is the plugin's own text.
_IN_ITS_WORDS = (Reason.EXCEPTION, Reason.LOAD_ERROR, Reason.MALFORMED, Reason.OVERSIZED, Reason.MISSING)
_CUT_SHORT = (Reason.CRASH, Reason.TIMEOUT, Reason.FLOOD, Reason.PROTOCOL)


@dataclass(frozen=True)
class PluginTool:
    spec: ToolSpec
    plugin: str

    def prepare(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Awaitable[Output]]:
        # The worker checks the arguments: its schema could hold a pattern, which the supervisor must not run.
        return partial(self._run, ctx.slots, json.dumps(arguments))

    async def _run(self, slots: Occupancy, arguments: str) -> Output:
        timeout_ms, began = self._timeout_ms(slots, self.spec.name).value, time.perf_counter()
        request = Request(self.plugin, "tool", self.spec.name, (arguments,), timeout_ms, _text, (Reason.EXCEPTION,))
        try:
            return Output(await slots.services.plugins.call(request, slots.caller), outside=slots.outside(self.plugin))
        except BadArguments as error:
            return Output(str(error), error=True, outside=slots.outside(self.plugin))
        except PluginFailure as failure:
            return self._failed(slots, request, failure, began)

    def _timeout_ms(self, slots: Occupancy, name: str) -> Chosen[int]:
        return slots.caller.config.plugin_timeout(slots.scope, "tool_timeouts_ms", name, self.plugin, TOOL_TIMEOUT_MS)

    def _failed(self, slots: Occupancy, request: Request, failure: PluginFailure, began: float) -> Output:
        slots.caller.emit(PluginFailed(request.target, self.plugin, failure.reason, failure.detail, elapsed_ms(began)))
        text = f"{self.spec.name} failed ({failure.reason}): {failure.detail}"
        if failure.reason in _CUT_SHORT:
            text += ". It may have done part of its work, and was not run again."
        outside = slots.outside(self.plugin) if failure.reason in _IN_ITS_WORDS else None
        return Output(text, error=True, outside=outside)


class McpTool(PluginTool):
    """An error that the server reports is an answer. Only one that the bridge raises counts for the breaker."""

    async def _run(self, slots: Occupancy, arguments: str) -> Output:
        services, server, began = slots.services, self.plugin.removeprefix(MCP_PLUGIN), time.perf_counter()
        timeout = self._timeout_ms(slots, self.spec.name)
        if timeout.origin in (Origin.PLUGIN, Origin.DEFAULT):
            timeout = self._timeout_ms(slots, every_tool_of(server))
        request = Request(self.plugin, "tool", self.spec.name, (arguments,), timeout.value, _verdict)
        try:
            is_error, text = await services.plugins.call(request, slots.caller)
            output = Output(services.secrets.mask(text), is_error, slots.outside(self.plugin))
        except BadArguments as error:
            output = Output(services.secrets.mask(str(error)), True, slots.outside(self.plugin))
        except PluginFailure as failure:
            failure.detail = services.catalog.servers.explained(
                failure, self.plugin, services.file.current().document.mcp.get(server)
            )
            output = self._failed(slots, request, failure, began)
        await services.catalog.servers.keep_up(server, services.file.current(), slots.caller.agent.project)
        return output


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise WrongShape("a tool's answer must reach the supervisor as text")
    return value


def _verdict(value: Any) -> tuple[bool, str]:
    for prefix in (MCP_OK, MCP_ERROR):
        if _text(value).startswith(prefix):
            return prefix == MCP_ERROR, value.removeprefix(prefix)
    raise WrongShape("its answer does not say whether the tool failed")
