"""`pepe session`: stored conversations."""

import asyncio
import io
import os
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForAgent, ForProject, Limit
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.exports import documents, finding, plain
from pepe.supervisor.exports.documents import Format
from pepe.supervisor.exports.heading import Heading, agent_of, heading_of
from pepe.supervisor.exports.known import known_secrets
from pepe.supervisor.exports.transcript import Transcript
from pepe.supervisor.sessions import stored
from pepe.supervisor.sessions.tree import Tree
from pepe.supervisor.slots.services import Services
from pepe.supervisor.usage.reports import Reports

app = typer.Typer(help="List, read, export and remove stored conversations.", no_args_is_help=True)

Key = Annotated[str, typer.Argument(metavar="KEY", help="A session's key, or the id that `list` shows.")]
Leaf = Annotated[int | None, typer.Option(metavar="ENTRY", help="The branch that ends here, not the active one.")]


@app.command("list")
def list_(
    agent: ForAgent = None,
    project: ForProject = None,
    here: Annotated[bool, typer.Option("--here", help="Only those last used in this folder.")] = False,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest sessions."""
    try:
        folder = os.getcwd() if here else None
    except FileNotFoundError:
        raise UsageError("The current folder no longer exists. Leave out --here.") from None

    async def work(services: Services) -> list[Heading]:
        names = _names(services)
        owner = finding.owned_by(names, agent, project)
        if not (records := services.sessions.latest(limit=limit + 1, offset=0, folder=folder, **owner)):
            return []
        mask = await known_secrets(services, terminal.warn)
        return [heading_of(record, names, mask) for record in records]

    found = supervised(work)
    if as_json:
        terminal.answer_json([vars(session) for session in found[:limit]])
    elif not found:
        terminal.say(
            "No session matches." if agent or project or here else "There are none yet. `pepe chat` starts one."
        )
    else:
        rows = (
            (
                item.key,
                item.agent,
                terminal.moment(item.updated_at),
                item.id[: finding.ID_SHOWN],
                one_line(item.title, 50),
            )
            for item in found[:limit]
        )
        terminal.table(("key", "agent", "updated", "id", "title"), rows)
        if found[limit:]:
            terminal.say(f"These are the latest {limit}. --limit lists more.")


@app.command()
def show(
    key: Key,
    agent: ForAgent = None,
    project: ForProject = None,
    tree: Annotated[bool, typer.Option("--tree", help="Outline every branch, with the entries' numbers.")] = False,
    leaf: Leaf = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's active branch."""

    async def work(services: Services) -> Transcript:
        return await documents.transcript_of(services, await _tree(services, key, agent, project), terminal.warn, leaf)

    transcript = supervised(work)
    session = transcript.heading
    if as_json:
        entries = map(transcript.fields, map(transcript.entry, transcript.parents) if tree else transcript.main)
        terminal.answer_json({**vars(session), "running": transcript.running, "entries": list(entries)})
        return
    lines = plain.outline(transcript) if tree else plain.branch(transcript, terminal.moment)
    heading = f"session {session.key} of {session.agent}, {terminal.moment(session.updated_at)}"
    terminal.answer("\n".join([heading + ": a turn is running" * transcript.running, *lines]))
    if not tree and (others := len(transcript.other_leaves())):
        empty = "" if transcript.main else "The active branch is empty. "
        count = "There is 1 other branch" if others == 1 else f"There are {others} other branches"
        terminal.say(f"\n{empty}{count}: --tree outlines all, and --leaf ENTRY prints one.")


@app.command()
def export(
    key: Key,
    agent: ForAgent = None,
    project: ForProject = None,
    format_: Annotated[
        str | None,
        typer.Option("--format", metavar="html|md|jsonl", help="If left out: by the file's ending, else html."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
    leaf: Leaf = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a session as a page, as Markdown or as JSON Lines, with known secrets masked."""
    path = None if str(output) == "-" else output
    chosen = documents.format_for(path, format_)
    if chosen is Format.JSONL and leaf is not None:
        raise UsageError("JSONL holds every branch. Leave out --leaf, or use `pepe session show --leaf ENTRY --json`.")

    async def work(services: Services) -> None:
        tree = await _tree(services, key, agent, project)
        if path:
            written = await documents.write(services, tree, path, chosen, warn=terminal.warn, leaf=leaf, force=force)
            terminal.say(f"Wrote {written}. Known secrets are masked; look through it before you share it.")
            return
        text = await documents.render(await documents.transcript_of(services, tree, terminal.warn, leaf), chosen)
        # The document is UTF-8 whatever the locale.
        if isinstance(stream := terminal.answers(), io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8")
        terminal.write(stream, text)

    supervised(work)


@app.command()
def remove(
    key: Key,
    agent: ForAgent = None,
    project: ForProject = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.")] = False,
) -> None:
    """Delete a session with all its branches, for good."""
    from pepe.cli.plugin_consent import confirm

    async def work(services: Services) -> None:
        record = await asyncio.to_thread(finding.find, services, key, agent, project)
        owner = agent_of(record.session, _names(services))
        name = f"session {services.secrets.mask(record.session.key)!r} of {owner}"
        question = f"Remove the {name}, last used {terminal.moment(record.updated_at)}, with all its branches?"
        unasked = f"The {name} was not removed, as there is no terminal to ask on: add --yes to agree."
        if not (yes or confirm(question, unasked)):
            terminal.say("Nothing was removed.")
            raise typer.Exit(1)
        await stored.remove(services.file.home, services.sessions, record)
        terminal.say(
            f"Removed the {name}.\nThe traces of its runs stay, with the text of messages and tool results "
            "(`pepe traces`). So do its usage records, files that it wrote, and any fork, export or backup of it."
        )

    supervised(work)


def _names(services: Services) -> Reports:
    return Reports(services.accounts.ledger, services.file.current())


async def _tree(services: Services, key: str, agent: str | None, project: str | None) -> Tree:
    record = await asyncio.to_thread(finding.find, services, key, agent, project)
    return await stored.read_tree(services.file.home, services.sessions, record)
