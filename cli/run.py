"""`pepe run`"""

import asyncio
import os
import select
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.options import (
    Allow,
    ExactModel,
    FailOnFallback,
    ForProject,
    Network,
    NoContextFiles,
    Trust,
    current_folder,
    names,
)
from pepe.cli.reading import INPUT_BYTES, as_text
from pepe.cli.run_words import Words, check_count, sort_out
from pepe.cli.running import supervised_here
from pepe.cli.watching import Watcher
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.home import Home
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

_QUIET_WAIT_SECONDS = 3


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[AGENT] [@FILE]... PROMPT", help="Who answers, files to attach, and what to ask."),
    ] = None,
    project: ForProject = None,
    model: ExactModel = None,
    allow: Allow = None,
    network: Network = False,
    trust: Trust = None,
    no_context_files: NoContextFiles = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    fail_on_fallback: FailOnFallback = False,
    as_customer: Annotated[
        bool, typer.Option("--as-customer", help="Count the prompt toward the project's limit of customer messages.")
    ] = False,
) -> None:
    """Take one prompt through an agent. @FILE attaches a file, and piped input is added to the prompt."""
    check_count(words or [], as_customer)
    piped, folder = _piped_input(), current_folder()

    async def work(services: Services) -> None:
        given = await asyncio.to_thread(sort_out, services.file.current(), project, words or [], folder, as_customer)
        said = await asyncio.to_thread(_message, given, piped, folder, services.file.home, as_customer)
        request = TurnRequest(
            "",
            given.agent,
            project,
            model=model,
            folder=folder,
            context_files=not no_context_files,
            network=network,
            allow=names(",".join(allow or ())),
            person=TerminalPerson.find(),
            from_customer=as_customer,
        )
        watcher = Watcher(as_json)
        await run_turn(services, request.saying(said), watcher)
        if fail_on_fallback:
            watcher.refuse_failures()

    supervised_here(work, trust, project)


def _message(words: Words, piped: str, folder: Path | None, home: Home, as_customer: bool) -> Said:
    """Piped input and a customer's prompt are someone else's text, so they call no template and attach no file."""
    said = Said(words.prompt)
    if not as_customer and (words.files or "@" in words.prompt or words.prompt.lstrip().startswith("/")):
        from pepe.supervisor.context.attachments import attach
        from pepe.supervisor.context.templates import expand_call

        expanded = expand_call(words.prompt, home, home.folder and home.folder / "prompts", _note)
        text, typed = (words.prompt, None) if expanded is None else (expanded, words.prompt)
        said = attach(text, folder, home, typed=typed, files=words.files, scripted=True, note=_note)
    if not (text := _joined(said.text, piped)):
        agent = f"{words.agent} " if words.agent else ""
        raise UsageError(f'There is no prompt. Give one, or pipe it in: pepe run {agent}"…"')
    return replace(said, text=text, typed=said.typed and _joined(said.typed, piped))


def _joined(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part.strip())


def _note(text: str) -> None:
    terminal.say(f"note: {text}")


def _piped_input() -> str:
    if sys.stdin is None or os.isatty(0):
        return ""
    if not select.select([0], [], [], _QUIET_WAIT_SECONDS)[0]:
        terminal.say("note: waiting for piped input. If there is none, add </dev/null to the command.")
    return as_text(sys.stdin.buffer.read(INPUT_BYTES + 1))
