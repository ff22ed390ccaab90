"""The tools that read skills. They block, and their docstrings are what the model reads."""

from contextlib import suppress
from itertools import islice

from pepe.protocol.errors import ToolError
from pepe.sandbox.folder import Folder, FolderError, quoted
from pepe.sandbox.spot import Kind
from pepe.supervisor.config.following import as_now
from pepe.supervisor.skills import library
from pepe.supervisor.skills.document import ENTRY, ENTRY_BYTES, InvalidSkill, parse
from pepe.supervisor.tools.tool import ToolContext

_LISTED = 50


def skill(ctx: ToolContext, name: str) -> str:
    """Load a skill: a saved procedure. To save one when the user wants that, write skills/NAME/SKILL.md, starting with
    YAML frontmatter that has its name (lowercase, with hyphens) and a description of when to use it.

    Args:
        name: As in the list of skills.
    """
    file = ctx.slots.services.file
    skills = library.visible(file.home, as_now(file, ctx.slots.caller.agent).project)
    offered = [item for item in skills if item.for_model or item.name == name]
    found = library.find(offered, name, "The system prompt lists them." if offered else "There are none yet.")
    if found.problem:
        raise ToolError(f"The skill {name} cannot be loaded: {found.problem}.")
    if found.hidden:
        raise ToolError(f"The skill {name} sets disable-model-invocation, so only the user can call on it.")
    return instructions(found)


def instructions(found: library.Skill) -> str:
    document = parse(found.read())
    root = ".pepe/skills" if found.of_folder else "skills"
    heading = f"[The skill {found.name}, from {root}/{found.entry}.{_supporting(found)}]"
    return f"{heading}\n\n{document.body or document.description}"


def scan_skill(ctx: ToolContext, content: str) -> str:
    """Check a skill's text, without running it, for prompt injection, hidden Unicode, download-and-execute, credential
    reading, exfiltration and destructive commands. It is a heuristic, and no proof of safety.

    Args:
        content: The whole text of a SKILL.md, or of one of its scripts.
    """
    from pepe.supervisor.skills import scan

    if len(content) > ENTRY_BYTES:
        raise ToolError(f"content is over {ENTRY_BYTES:,} characters, which no SKILL.md may be. Scan it in parts.")
    lines = scan.report(scan.scan(content))
    try:
        parse(content.encode(errors="replace"))
    except InvalidSkill as error:
        lines.append(f"As a {ENTRY} it is not valid: {error}.")
    return "\n".join(lines)


def _supporting(found: library.Skill) -> str:
    from pepe.supervisor.skills import bundle

    names: list[str] = []
    with suppress(InvalidSkill, FolderError):
        inside = bundle.walk(Folder(found.path.parent), found.name) if found.is_folder else ()
        files = (name for name, kind in inside if kind is not Kind.FOLDER and not bundle.is_hidden(name))
        names.extend(islice((name for name in files if name != ENTRY), _LISTED + 1))
    if not names:
        return ""
    listed = ", ".join(map(quoted, names[:_LISTED])) + (" and more" if len(names) > _LISTED else "")
    if found.of_folder:
        return f" Its paths start at .pepe/skills/{found.name}/ in the working folder. It has {listed}."
    variable = "PEPE_PROJECT_SKILLS" if found.project else "PEPE_SKILLS"
    return (
        f" Its paths start at skills/{found.name}/ in file tools, and at ${variable}/{found.name}/ in commands, "
        f"where they are read-only. It has {listed}."
    )
