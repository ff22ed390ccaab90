"""`pepe chat`"""

import os
import re
import sys
from dataclasses import replace
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.asking import TerminalPerson
from pepe.cli.options import Allow, ExactModel, ForProject, Network, current_folder, names
from pepe.cli.reading import lines
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.conversation import Conversation, conversation
from pepe.supervisor.turn.request import TurnRequest

_COMMAND = re.compile(r"/[a-z]+(?=\s|$)")


def command(
    agent: Annotated[str | None, typer.Argument(metavar="[AGENT]", show_default=False)] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Resume this session, or start it.")] = None,
    project: ForProject = None,
    model: ExactModel = None,
    allow: Allow = None,
    network: Network = False,
) -> None:
    """Talk with an agent, a line for each message. The conversation is kept."""
    key = os.urandom(4).hex() if session is None else session

    async def work(services: Services) -> None:
        found = services.file.current().agent(agent, project)
        request = TurnRequest(
            "",
            model=model,
            folder=current_folder(),
            network=network,
            allow=names(",".join(allow or ())),
            person=TerminalPerson.find(),
        )
        async with conversation(services, found, key) as talk:
            earlier = f", resumed after {len(talk.messages)} messages" if talk.messages else ""
            terminal.say(f"{found.handle}, session {key}{earlier}. /new starts afresh; /exit or Ctrl-D leaves.")
            await _converse(talk, request)

    supervised(work)


async def _converse(talk: Conversation, request: TurnRequest) -> None:
    """A person reads an error and goes on. A script's later lines count on the earlier, so there it is the end."""
    prompt = "you> " if os.isatty(0) else ""
    terminal.write(sys.stderr, prompt)
    async for line in lines(0):
        if line.strip() in ("/exit", "/quit"):
            return
        try:
            await _act_on(line, talk, request)
        except PepeError as error:
            if not prompt:
                raise
            terminal.say(f"error: {error}")
        terminal.write(sys.stderr, prompt)
    terminal.write(sys.stderr, prompt and "\n")


async def _act_on(line: str, talk: Conversation, request: TurnRequest) -> None:
    if line.strip() == "/new":
        await talk.start_afresh()
        terminal.say("The next message starts a new conversation.")
    elif found := _COMMAND.match(line):
        raise UsageError(f"{found[0]} is not /new or /exit. To send it to the agent, start the line with a space.")
    elif line.strip():
        await talk.turn(replace(request, prompt=line), Watcher())
