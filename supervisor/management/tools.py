"""The table of management tools. They stand above the turn, so a supervisor is handed them as it starts."""

from collections.abc import Callable
from typing import Any

from pepe.supervisor.management import fleet, inspection, installation, messaging, settings
from pepe.supervisor.tools.tool import BuiltinTool, Tool

_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    inspection.config_get,
    settings.config_set,
    inspection.doctor,
    fleet.enable_tool,
    fleet.manage_agent,
    installation.manage_mcp,
    installation.manage_plugin,
    fleet.rename_agent,
    messaging.send_to_agent,
    fleet.set_route,
)
MANAGEMENT_TOOLS: dict[str, Tool] = {function.__name__: BuiltinTool(function) for function in _FUNCTIONS}
