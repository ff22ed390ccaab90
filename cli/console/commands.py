"""The slash commands."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pepe.cli.console import commands_branches as branches
from pepe.cli.console import commands_choices as choices
from pepe.cli.console.commands_usage import usage
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.sessions.queue import Delivery

if TYPE_CHECKING:
    from pepe.cli.console.chat import Chat

_KEYS = (
    ("Enter", "Send. While the agent works: steer its next response"),
    ("Alt+Enter", "While the agent works: queue a follow-up"),
    ("Escape", "Stop the agent, and take queued messages back"),
    ("Alt+Up", "Take queued messages back"),
)
_MARKS = (
    ("@FILE", "Attach a text file or an image to the message"),
    ("!COMMAND", "Run it in the sandbox, and show the agent its output"),
    ("!!COMMAND", "Run it, and keep the output from the agent"),
)


@dataclass(frozen=True)
class Command:
    """`any_time` lets it run while the agent works. `options` gives the arguments to complete, each with a remark."""

    argument: str
    description: str
    run: Callable[["Chat", str], Awaitable[None]]
    any_time: bool = False
    options: Callable[["Chat"], Iterable[tuple[str, str]]] = lambda chat: ()


async def _help(chat: "Chat", argument: str) -> None:
    rows = [(f"/{name} {command.argument}".rstrip(), command.description) for name, command in COMMANDS.items()]
    rows += [(f"/{name}", one_line(remark, 80)) for name, remark in (await chat.find_prompts()).items()]
    chat.screen.table(("type", "to"), [*rows, *_MARKS, *(_KEYS if chat.screen.live else ())])


async def _export(chat: "Chat", argument: str) -> None:
    from pepe.supervisor.exports.documents import write

    if not (tree := await chat.talk.tree()).entries:
        raise UsageError("This session is empty, so there is nothing to export.")
    path = await write(chat.services, tree, _path(argument) if argument else None, warn=chat.screen.note)
    chat.screen.note(f"Exported to {path}. It holds what tools read and printed, so read it before you share it.")


def _path(argument: str) -> Path:
    quoted = len(argument) > 2 and argument[0] == argument[-1] and argument[0] in "'\""
    return Path(argument[1:-1] if quoted else argument)


async def _follow_up(chat: "Chat", argument: str) -> None:
    if not argument:
        raise UsageError("Write the message after it, as in `/followup then run the tests`.")
    await chat.send(argument, Delivery.FOLLOW_UP)


async def _dequeue(chat: "Chat", argument: str) -> None:
    if not await chat.give_back():
        chat.screen.note("Nothing is queued.")


async def _exit(chat: "Chat", argument: str) -> None:
    chat.ended.set()


COMMANDS = {
    "help": Command("", "List the commands and keys", _help, any_time=True),
    "new": Command("", "Start a new conversation", choices.new),
    "resume": Command("[KEY]", "Go to another session of this agent", choices.resume, options=choices.sessions),
    "tree": Command("[ENTRY]", "Show the branches, and go on from any entry", branches.tree),
    "fork": Command("[ENTRY]", "Start a new session from one of your messages", branches.fork),
    "undo": Command("", "Take your last message back, with its answer", branches.undo),
    "retry": Command("", "Go on with a failed turn, or get another answer", branches.retry),
    "compact": Command("[FOCUS]", "Summarise the older messages now", branches.compact),
    "model": Command("[NAME]", "Fix this session's model; auto clears that", choices.model, options=choices.models),
    "agent": Command("[NAME]", "Talk with another agent", choices.agent, options=choices.agents),
    "usage": Command("", "Show tokens and cost", usage, any_time=True),
    "export": Command("[FILE]", "Save this session as .html, .md or .jsonl", _export, any_time=True),
    "followup": Command("MESSAGE", "Queue a message for when the agent is done", _follow_up, any_time=True),
    "dequeue": Command("", "Take queued messages back", _dequeue, any_time=True),
    "exit": Command("", "Leave", _exit, any_time=True),
}
_ALIASES = {"quit": "exit"}


def find(name: str) -> Command | None:
    return COMMANDS.get(_ALIASES.get(name, name))


def completions(chat: "Chat", text: str) -> list[tuple[str, str]]:
    if not text.startswith("/"):
        return []
    name, space, begun = text.partition(" ")
    if not space:
        named = [(key, item.description) for key, item in COMMANDS.items()]
        named += [(key, one_line(remark, 80)) for key, remark in chat.prompts.items()]
        return [(f"/{key}", description) for key, description in named if key.startswith(name[1:])]
    if " " in begun or not (command := find(name[1:])):
        return []
    try:
        return [(word, remark) for word, remark in command.options(chat) if word.lower().startswith(begun.lower())]
    except PepeError:  # running the command gives the reason
        return []
