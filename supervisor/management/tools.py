"""The table of management tools. They stand above the turn, so a supervisor is handed them as it starts."""

from collections.abc import Callable
from typing import Any

from pepe.supervisor.tools.tool import BuiltinTool, Tool

_FUNCTIONS: tuple[Callable[..., Any], ...] = ()
MANAGEMENT_TOOLS: dict[str, Tool] = {function.__name__: BuiltinTool(function) for function in _FUNCTIONS}
