"""The table of management tools. They stand above the turn, so a supervisor is handed them as it starts."""

from collections.abc import Callable
from typing import Any

from pepe.supervisor.management import (
    channels,
    delegating,
    fleet,
    goals,
    graphs,
    inspection,
    installation,
    messaging,
    schedules,
    settings,
    watches,
)
from pepe.supervisor.tools.tool import BuiltinTool, Tool

_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    inspection.config_get,
    settings.config_set,
    delegating.delegate,
    inspection.doctor,
    fleet.enable_tool,
    goals.goal,
    graphs.inspect_graph_run,
    fleet.manage_agent,
    channels.manage_channel,
    graphs.manage_graph,
    installation.manage_mcp,
    installation.manage_plugin,
    fleet.rename_agent,
    graphs.run_graph,
    schedules.schedule_task,
    messaging.send_to_agent,
    fleet.set_route,
    watches.watch,
)
MANAGEMENT_TOOLS: dict[str, Tool] = {function.__name__: BuiltinTool(function) for function in _FUNCTIONS}
