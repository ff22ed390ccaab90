"""`skill_learning`: noticing, within one turn, work that is worth a skill, or a skill that led astray."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from pepe.protocol.events import ToolResult
from pepe.supervisor.config.view import Agent
from pepe.supervisor.skills.document import is_name

CALLS = 4
TOOLS = 2

_NEEDED = {"skill", "write_file"}
_CHANGING = ("write_file", "edit_file", "move_file")
_SAVE = (
    "This task has taken real work, and no skill covered it. Carry on with it. If the way you found is likely to be "
    "needed again, you may end your final answer with one sentence that offers to save it as a skill. Only offer: "
    "write nothing unless the user says yes."
)
_REFINE = (
    "A step failed after you read the skill {name}. Carry on with the task. If the skill was at fault, you may end "
    "your final answer with one sentence that offers to correct {name} with what you learned, as an edit and not as a "
    "new skill. Only offer: change nothing unless the user says yes."
)


def is_on(agent: Agent, tools: Collection[str]) -> bool:
    return agent.entry.skill_learning and _NEEDED.issubset(tools)


@dataclass
class Learning:
    _succeeded: Counter[str] = field(default_factory=Counter)
    _consulted: str | None = None
    _misled_by: str | None = None
    _writing: bool = False

    def observe(self, step: Iterable[tuple[str, ToolResult]]) -> None:
        """One response's calls, as arguments and result. The model wrote them all before it saw a skill among them."""
        followed = self._consulted
        for arguments, result in step:
            self._observe(arguments, result, followed)

    def _observe(self, arguments: str, result: ToolResult, followed: str | None) -> None:
        given = json.loads(arguments)
        touched = _skill_at(given.get("to") if result.name == "move_file" else given.get("path"))
        if result.name in _CHANGING and touched:
            self._writing = True
        elif result.error:
            if result.name != "skill":
                self._misled_by = self._misled_by or followed
        elif result.name == "skill":
            self._consulted = str(given.get("name"))
        elif result.name == "read_file" and touched:
            self._consulted = touched
        else:
            self._succeeded[result.name] += 1

    @property
    def note(self) -> str | None:
        """What the model is to be told now. A turn that is already writing a skill has nothing to offer."""
        if self._writing:
            return None
        if self._misled_by:
            return _REFINE.format(name=self._misled_by)
        worked = self._succeeded.total() >= CALLS and len(self._succeeded) >= TOOLS
        return _SAVE if worked and not self._consulted else None


def _skill_at(path: object) -> str | None:
    if not (isinstance(path, str) and path.startswith("skills/")):
        return None
    name = [*os.path.normpath(path).split("/"), ""][1].removesuffix(".md")
    return name if is_name(name) else None
