"""Putting a run's values into a node's text. There is one pass, so a value is never read as a template."""

import time
from collections.abc import Mapping
from typing import Any

from pepe.supervisor.config.view import Config
from pepe.supervisor.graphs.placeholders import Filling, TemplateError, parse
from pepe.supervisor.turn.clock import local

__all__ = ["TemplateError", "built_in", "render", "render_arguments"]


def built_in(config: Config, run_id: str, at: float | None = None) -> dict[str, str]:
    """The values of `{{date}}` and `{{run_id}}` for a run that started at `at`."""
    return {"date": f"{local(config, time.time() if at is None else at):%Y-%m-%d}", "run_id": run_id}


def render(text: str, values: Mapping[str, str]) -> tuple[str, frozenset[str]]:
    """The text, and the keys whose values are in it. Raises TemplateError."""
    filling = Filling(values)
    return filling.text(parse(text)), frozenset(filling.used)


def render_arguments(
    tool: str, args: Mapping[str, Any], values: Mapping[str, str]
) -> tuple[dict[str, Any], frozenset[str]]:
    """`render` for a tool node. In a command, an address or a path, a value stays text or is refused."""
    from pepe.supervisor.graphs.arguments import filled

    filling = Filling(values)
    return filled(tool, args, filling), frozenset(filling.used)
