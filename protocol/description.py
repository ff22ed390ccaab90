"""What a plugin offers, as its worker reports it."""

from dataclasses import dataclass
from typing import Any

from pepe.protocol.channels import Declaration, declaration
from pepe.protocol.events import OBSERVABLE
from pepe.protocol.slots import SLOTS, WrongShape
from pepe.protocol.text import one_line
from pepe.protocol.tools import ToolSpec, checked_spec

MAX_TOOLS = 128
_FLAGS = ("has_index", "has_hook", "has_transform", "redacts", "has_handshake")


@dataclass(frozen=True)
class Description:
    """`problems` has a sentence for each tool, or the channel, that had to be left out."""

    slot: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    problems: tuple[str, ...] = ()
    has_index: bool = False
    events: tuple[str, ...] = ()
    has_hook: bool = False
    has_transform: bool = False
    redacts: bool = False
    channel: Declaration | None = None
    has_handshake: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "tools": [vars(tool) for tool in self.tools],
            "problems": [*self.problems],
            "events": [*self.events],
        }

    @classmethod
    def checked(cls, value: dict[str, Any]) -> "Description":
        slot, offered, reported = value.get("slot"), value.get("tools"), value.get("problems")
        if slot not in (None, *SLOTS) or not isinstance(offered, list) or not isinstance(reported, list):
            raise WrongShape("its description is malformed")
        if len(offered) > MAX_TOOLS:
            raise WrongShape(f"it offers {len(offered)} tools, over the limit of {MAX_TOOLS}")
        problems = [one_line(problem, 300) for problem in reported[:MAX_TOOLS] if isinstance(problem, str)]
        tools: dict[str, ToolSpec] = {}
        for item in offered:
            try:
                spec = checked_spec(item)
                tools.setdefault(spec.name, spec)
            except WrongShape as error:
                name = item.get("name") if isinstance(item, dict) else None
                problems.append(f"the tool {one_line(name, 70) if isinstance(name, str) else '?'} is off: {error}")
        events = value.get("events") if isinstance(value.get("events"), list) else []
        observed = tuple(name for name in (*OBSERVABLE, "*") if name in (events or ()))
        flags = {flag: value.get(flag) is True for flag in _FLAGS}
        channel = None if value.get("channel") is None else declaration(value["channel"])
        return cls(slot, tuple(tools.values()), tuple(problems), events=observed, channel=channel, **flags)
