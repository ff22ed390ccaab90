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
from pepe.cli.reading import lines, typed_message
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.conversation import AgentRemoved, Conversation, conversation
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import check_options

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
    if sys.stdin is None:
        raise UsageError("Standard input is closed, so no message can come. Type or pipe them in.")
    key = os.urandom(4).hex() if session is None else session

    async def work(services: Services) -> None:
        config = services.file.current()
        found = config.agent(agent, project)
        request = TurnRequest(
            "",
            model=model,
            folder=current_folder(),
            network=network,
            allow=names(",".join(allow or ())),
            person=TerminalPerson.find(),
        )
        check_options(config, found, request)
        async with conversation(services, found, key) as talk:
            earlier = f", resumed after {len(talk.messages)} messages" if talk.messages else ""
            terminal.say(f"{found.handle}, session {key}{earlier}. /new starts afresh; /exit or Ctrl-D leaves.")
            await (_with_person if os.isatty(0) else _with_script)(talk, request)

    supervised(work)


async def _with_person(talk: Conversation, request: TurnRequest) -> None:
    """A person reads an error and goes on."""
    while True:
        _show("you> ")
        try:
            if (message := await typed_message(0)) is None:
                return _show("\n")
            if not await _goes_on_after(message, talk, request):
                return None
        except AgentRemoved:
            raise
        except PepeError as error:
            terminal.say(f"error: {error}")


async def _with_script(talk: Conversation, request: TurnRequest) -> None:
    """Later lines count on the earlier, so an error is the end."""
    async for line in lines(0):
        if not await _goes_on_after(line, talk, request):
            return


async def _goes_on_after(message: str, talk: Conversation, request: TurnRequest) -> bool:
    if message.rstrip() in ("/exit", "/quit"):
        return False
    if message.rstrip() == "/new":
        await talk.start_afresh()
        terminal.say("The next message starts a new conversation.")
    elif found := _COMMAND.match(message):
        fault = "takes nothing after it" if found[0] in ("/new", "/exit", "/quit") else "is not /new or /exit"
        raise UsageError(f"{found[0]} {fault}. To send it to the agent, start the line with a space.")
    elif message.strip():
        await talk.turn(replace(request, prompt=message), Watcher())
    return True


def _show(text: str) -> None:
    if sys.stderr:
        terminal.write(sys.stderr, text)
