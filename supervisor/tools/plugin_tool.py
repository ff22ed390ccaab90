"""A plugin's tool, run in its worker. A failure becomes an error result, and is never retried."""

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
from pepe.protocol.tools import ToolSpec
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
        name, caller, began = self.spec.name, slots.caller, time.perf_counter()
        timeout_ms = caller.config.plugin_timeout(
            slots.scope, "tool_timeouts_ms", name, self.plugin, TOOL_TIMEOUT_MS
        ).value
        request = Request(self.plugin, "tool", name, (arguments,), timeout_ms, _text, excused=(Reason.EXCEPTION,))
        try:
            return Output(await slots.services.plugins.call(request, caller), outside=slots.outside(self.plugin))
        except BadArguments as error:
            return Output(str(error), error=True, outside=slots.outside(self.plugin))
        except PluginFailure as failure:
            caller.emit(PluginFailed(request.target, self.plugin, failure.reason, failure.detail, elapsed_ms(began)))
            text = f"{name} failed ({failure.reason}): {failure.detail}"
            if failure.reason in _CUT_SHORT:
                text += ". It may have done part of its work, and was not run again."
            outside = slots.outside(self.plugin) if failure.reason in _IN_ITS_WORDS else None
            return Output(text, error=True, outside=outside)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise WrongShape("a tool's answer must reach the supervisor as text")
    return value
