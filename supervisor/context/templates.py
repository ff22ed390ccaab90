"""Prompt templates: the file `prompts/NAME.md` is the command `/NAME`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pepe.protocol.errors import UsageError, suggest
from pepe.sandbox.folder import Folder, FolderError, Missing, quoted
from pepe.supervisor.config.home import Home
from pepe.supervisor.context.arguments import fill
from pepe.supervisor.skills.document import InvalidSkill, parse

TEMPLATE_BYTES = 256 * 1024
TEMPLATES = 1000

_NAME = re.compile(r"\w[\w.:-]*")
_CALL = re.compile(rf"\s*/({_NAME.pattern})(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    body: str

    def expand(self, arguments: str) -> str:
        """Give the result to `attach` with `typed=`, which keeps the template's own `@file` inside the folder."""
        return fill(self.body, arguments)


def find_templates(
    home: Home, folder_prompts: Path | None, note: Callable[[str], None] = lambda _: None
) -> dict[str, Template]:
    """By name; a trusted folder's hide the home's. `note` is told of each file that cannot be used. Blocking."""
    templates = {}
    for name, (holder, relative) in sorted(_files(home, folder_prompts, note).items()):
        try:
            templates[name] = _read(name, holder, relative)
        except UsageError as error:
            note(str(error))
    return templates


def expand_call(line: str, home: Home, folder_prompts: Path | None, note: Callable[[str], None]) -> str | None:
    """What `/name arguments` stands for, or None if it calls no template. Raises UsageError for a broken one."""
    if not (call := _CALL.fullmatch(line)):
        return None
    name, files = call[1], _files(home, folder_prompts, note)
    if name in files:
        return _read(name, *files[name]).expand(call[2] or "")
    if near := suggest(name, files):
        note(f"There is no template {name!r}, so the prompt is sent as it is.{near}")
    return None


def _files(home: Home, folder_prompts: Path | None, note: Callable[[str], None]) -> dict[str, tuple[Folder, str]]:
    # The operator may have made the home's prompts/ a link. A folder's could be anyone's work.
    places = [(home.prompts, ""), *([(folder_prompts.parent, f"{folder_prompts.name}/")] if folder_prompts else [])]
    files = {}
    for root, inside in places:
        holder = Folder(root, f"{root}/")
        try:
            entries = holder.entries(inside, TEMPLATES + 1)
        except Missing:
            continue
        except FolderError as error:
            note(f"Templates are left out: {error}")
            continue
        if len(entries) > TEMPLATES:
            note(f"Some templates may be left out: {quoted(str(root / inside))} has over {TEMPLATES:,} files.")
        for entry in entries:
            if entry.name.lower().endswith(".md") and not entry.name.startswith("."):
                files[entry.name[:-3]] = holder, inside + entry.name
    return files


def _read(name: str, holder: Folder, relative: str) -> Template:
    refusal = f"The template {quoted(str(holder.root / relative))} cannot be used"
    if not _NAME.fullmatch(name):
        raise UsageError(f"{refusal}: a name has only letters, digits, '_', '-', '.' and ':'. Rename it.")
    try:
        document = parse(holder.read(relative, TEMPLATE_BYTES))
    except FolderError as error:
        raise UsageError(f"A template cannot be used: {error}") from error
    except InvalidSkill as error:
        raise UsageError(f"{refusal}: {error}.") from error
    if not document.body:
        raise UsageError(f"{refusal}: it has no text after its frontmatter.")
    return Template(name, document.description, document.body)
