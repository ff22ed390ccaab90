"""The index of skills in the system prompt: one line for each, and the same bytes until a skill changes."""

import re

from pepe.protocol.text import one_line
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Project
from pepe.supervisor.skills.library import visible

CHARACTERS = 20_000
_SHORTEST_DESCRIPTION = 30
_HEADING = "Skills are saved procedures. When a task matches one, first load it with the skill tool, then follow it:"
_TAG = re.compile(r"<(?=\s*/?\s*[A-Za-z|])")


def prompt_section(home: Home, project: Project) -> str:
    """Empty with no skills. Past `CHARACTERS`, descriptions are shortened, and then names left out. This blocks."""
    skills = {skill.name: _TAG.sub("&lt;", skill.description) for skill in visible(home, project) if skill.for_model}
    if not skills:
        return ""
    each = _fair_share([len(text) for text in skills.values()], CHARACTERS - sum(len(name) + 5 for name in skills))
    lines, room = [_HEADING], CHARACTERS
    for at, (name, description) in enumerate(skills.items()):
        line = f"- {name}: {one_line(description, each)}" if each >= _SHORTEST_DESCRIPTION else f"- {name}"
        if (room := room - len(line) - 1) < 0:
            lines.append(f"({len(skills) - at} more are in skills/.)")
            break
        lines.append(line)
    return "\n".join(lines)


def _fair_share(lengths: list[int], room: int) -> int:
    """The longest that any one may be for all to fit."""
    for at, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - at)):
            return share
        room -= length
    return CHARACTERS
