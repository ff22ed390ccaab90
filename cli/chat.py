"""`pepe chat`"""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.console import lines
from pepe.cli.console.chat import Chat
from pepe.cli.console.seat import Seat, latest_in
from pepe.cli.options import Allow, ExactModel, ForProject, Network, NoContextFiles, Trust, current_folder, names
from pepe.cli.running import supervised_here
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.view import Agent
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.conversation import new_key, open_session
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import check_options


def command(
    agent: Annotated[str | None, typer.Argument(metavar="AGENT", help="Who answers, if not the default agent.")] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Resume this session, or start it.")] = None,
    latest: Annotated[bool, typer.Option("--continue", "-c", help="Continue this folder's latest session.")] = False,
    project: ForProject = None,
    model: ExactModel = None,
    allow: Allow = None,
    network: Network = False,
    trust: Trust = None,
    no_context_files: NoContextFiles = False,
) -> None:
    """Talk with an agent. The conversation is kept. Without a terminal, each line is a message."""
    if sys.stdin is None:
        raise UsageError("Standard input is closed, so no message can come. Type or pipe them in.")
    if latest and session is not None:
        raise UsageError("--session and --continue each choose the session. Give only one of them.")
    live = all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")
    folder = current_folder()
    allowed = names(",".join(allow or ()))
    flags = TurnRequest(
        "",
        agent,
        project,
        model=model,
        folder=folder,
        network=network,
        allow=allowed,
        context_files=not no_context_files,
    )

    async def work(services: Services) -> None:
        config = services.file.current()
        continued = _latest(services, flags) if latest else None
        found, key = continued or (config.agent(agent, project), new_key() if session is None else session)
        check_options(config, found, flags)
        seat = Seat(services, await open_session(services, found, key), flags, session)
        try:
            await (_live if live else lines.run)(seat)
        finally:
            with suppress(OSError):  # the terminal may be gone
                if farewell := seat.farewell():
                    terminal.say(farewell)

    supervised_here(work, trust, project)


def _latest(services: Services, flags: TurnRequest) -> tuple[Agent, str] | None:
    scope = services.file.current().scope(flags.agent, flags.project)
    found = flags.folder and latest_in(services, flags.folder, scope)
    if not found:
        terminal.say(f"note: This folder has no session{f' of {scope}' if scope.project else ''}, so a new one starts.")
    return found or None


async def _live(seat: Seat) -> None:
    from pepe.cli.console import live

    await live.run(lambda screen: Chat(seat, screen), seat.services.file.home)
