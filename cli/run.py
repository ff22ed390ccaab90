"""`pepe run`"""

import os
import select
import sys
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.options import Allow, ExactModel, FailOnFallback, ForProject, Network, current_folder, names
from pepe.cli.reading import INPUT_BYTES, as_text
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Config
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

_QUIET_WAIT_SECONDS = 3


def command(
    words: Annotated[list[str] | None, typer.Argument(metavar="[AGENT] PROMPT", show_default=False)] = None,
    project: ForProject = None,
    model: ExactModel = None,
    allow: Allow = None,
    network: Network = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    fail_on_fallback: FailOnFallback = False,
    as_customer: Annotated[
        bool, typer.Option("--as-customer", help="Count the prompt toward the project's limit of customer messages.")
    ] = False,
) -> None:
    """Take one prompt through an agent. Piped input is added to the prompt."""
    if len(words or ()) > 2:
        raise UsageError('Put the prompt in quotes: pepe run [AGENT] "your prompt"')
    piped = _piped_input()

    async def work(services: Services) -> None:
        agent, prompt = _agent_and_prompt(services.file.current(), words or [], piped, project)
        request = TurnRequest(
            prompt,
            agent,
            project,
            model=model,
            folder=current_folder(),
            network=network,
            allow=names(",".join(allow or ())),
            person=TerminalPerson.find(),
            from_customer=as_customer,
        )
        watcher = Watcher(as_json)
        await run_turn(services, request, watcher)
        if fail_on_fallback:
            watcher.refuse_failures()

    supervised(work)


def _agent_and_prompt(config: Config, words: list[str], piped: str, project: str | None) -> tuple[str | None, str]:
    owner = config.project(project) if project is not None else None
    named = len(words) == 2 or (len(words) == 1 and config.find_agent(words[0], owner) is not None)
    prompt = "\n\n".join(part for part in (*words[named:], piped) if part.strip())
    if not prompt:
        raise UsageError(f'There is no prompt. Give one, or pipe it in: pepe run {f"{words[0]} " if named else ""}"…"')
    return words[0] if named else None, prompt


def _piped_input() -> str:
    if sys.stdin is None or os.isatty(0):
        return ""
    if not select.select([0], [], [], _QUIET_WAIT_SECONDS)[0]:
        terminal.say("note: waiting for piped input. If there is none, add </dev/null to the command.")
    return as_text(sys.stdin.buffer.read(INPUT_BYTES + 1))
