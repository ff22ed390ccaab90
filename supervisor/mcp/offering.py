"""From a server's tools to those that a model is offered, under names that every provider accepts."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from pepe.protocol.description import MAX_TOOLS, Description
from pepe.protocol.slots import WrongShape
from pepe.protocol.text import clip, one_line, well_formed
from pepe.protocol.tools import MCP_TOOL, ToolSpec, checked_spec

from .schemas import mended

_NAME_CHARACTERS = 64
_DESCRIPTION_CHARACTERS = 8000
_ODD = re.compile("[^A-Za-z0-9_-]")


def offer(server: str, tools: Sequence[tuple[str, str, Any]]) -> tuple[Description, dict[str, str]]:
    """Takes each tool's name, description and schema. Also returns the server's name for each of ours."""
    specs: list[ToolSpec] = []
    problems: list[str] = []
    names: dict[str, str] = {}
    taken = {name for name, _, _ in tools}
    for position, (name, description, schema) in enumerate(tools):
        if len(specs) == MAX_TOOLS:
            problems.insert(0, f"its last {len(tools) - position} tools are off: the limit is {MAX_TOOLS}")
            break
        try:
            ours = _our_name(f"{MCP_TOOL}{server}__", name, taken)
            if ours in names:
                raise WrongShape("its name is used twice")
            text = clip(well_formed(description), _DESCRIPTION_CHARACTERS)
            specs.append(checked_spec({"name": ours, "description": text, "parameters": mended(schema)}))
            names[ours] = name
        except WrongShape as error:
            problems.append(f"the tool {one_line(name, 70)} is off: {error}")
    return Description(tools=tuple(specs), problems=tuple(problems)), names


def _our_name(prefix: str, name: str, taken: set[str]) -> str:
    plain = _ODD.sub("_", name)
    if plain and len(prefix + plain) <= _NAME_CHARACTERS and (plain == name or plain not in taken):
        taken.add(plain)
        return prefix + plain
    suffix = f"_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return (prefix + plain)[: _NAME_CHARACTERS - len(suffix)] + suffix
