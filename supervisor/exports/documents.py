"""Exporting a session: which format, and to which file."""

import asyncio
import itertools
import os
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path

from pepe.protocol.errors import UsageError, suggest
from pepe.sandbox.folder import Folder, FolderError, Missing
from pepe.sandbox.spot import Kind
from pepe.supervisor.config.view import Config
from pepe.supervisor.exports.heading import heading_of
from pepe.supervisor.exports.known import known_secrets
from pepe.supervisor.exports.transcript import Transcript
from pepe.supervisor.sessions.tree import Tree
from pepe.supervisor.slots.services import Services
from pepe.supervisor.usage.reports import Reports

Warn = Callable[[str], None]


class Format(StrEnum):
    HTML = "html"
    MD = "md"
    JSONL = "jsonl"


_NAMES = {**{item.value: item for item in Format}, "htm": Format.HTML, "markdown": Format.MD, "ndjson": Format.JSONL}


def format_for(path: Path | None, named: str | None = None) -> Format:
    name = named if named is not None else (path.suffix[1:] if path else "") or Format.HTML
    if found := _NAMES.get(name.lower()):
        return found
    if named is None:
        raise UsageError(f"No format goes by the ending .{name}. End the file's name in .html, .md or .jsonl.")
    raise UsageError(f"There is no format {name!r}.{suggest(name, _NAMES)} There are html, md and jsonl.")


async def transcript_of(services: Services, tree: Tree, warn: Warn, leaf: int | None = None) -> Transcript:
    names, mask = Reports(services.accounts.ledger, services.file.current()), await known_secrets(services, warn)
    return await asyncio.to_thread(lambda: Transcript(tree, heading_of(tree.record, names, mask), mask, leaf))


async def render(transcript: Transcript, format: Format) -> str:
    def work() -> str:
        from pepe.supervisor.exports import formats

        writers = {Format.HTML: formats.as_html, Format.MD: formats.as_markdown, Format.JSONL: formats.as_jsonl}
        return writers[format](transcript)

    return await asyncio.to_thread(work)


async def write(
    services: Services,
    tree: Tree,
    path: Path | None,
    format: str | None = None,
    *,
    warn: Warn = lambda text: None,
    leaf: int | None = None,
    force: bool = False,
) -> Path:
    """With no path, a new file in the current folder. `warn` hears of secrets that could not be masked."""
    chosen = format_for(path, format)
    transcript = await transcript_of(services, tree, warn, leaf)
    data, config = (await render(transcript, chosen)).encode(), services.file.current()

    def save() -> Path:
        try:
            target = Path(os.path.expanduser(path)) if path else _free_name(transcript.heading.key, chosen)
            folder, relative = _within(os.path.abspath(target), _writable_by_commands(services, config, tree))
            if not force and folder.kind(relative) is Kind.FILE:
                remedy = "Name another file, or replace it with `pepe session export --force`."
                raise UsageError(f"{target} already exists. {remedy}")
            folder.write_private(relative, data, replace=force)
        except (Missing, FileNotFoundError):
            raise UsageError(f"The folder for {path or 'the export'} does not exist. Name a file elsewhere.") from None
        except FolderError as error:
            raise UsageError(f"Nothing was exported: {error} Name another file.") from error
        return target

    return await asyncio.to_thread(save)


def _free_name(key: str, format: Format) -> Path:
    stem = "-".join(["session", *re.findall(r"\w+", key[:48])])
    names = (Path(f"{stem}{f'-{number}' * (number > 1)}.{format}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name)).absolute()


def _writable_by_commands(services: Services, config: Config, tree: Tree) -> list[Path]:
    home, folders = services.file.home, []
    if agent := config.find_agent(tree.record.session.agent_id):
        folders += [home.workspace(agent.project.name, agent.name), home.shared(agent.project.name)]
    return [*folders, home.root, Path(os.curdir), *([Path(tree.record.folder)] if tree.record.folder else [])]


def _within(absolute: str, roots: list[Path]) -> tuple[Folder, str]:
    """The way to a file is trusted only as far as no command can have changed it."""
    for folder in map(Folder, roots):
        if (relative := folder.relative(absolute)) is not None:
            return folder, relative
    return Folder(Path(absolute).parent), Path(absolute).name
