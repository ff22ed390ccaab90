"""The table of commands in a chat. A button is one of these too."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pepe.protocol.errors import PepeError
from pepe.protocol.text import one_line
from pepe.supervisor.channels import graph_answers
from pepe.supervisor.channels.host import Arrival, Office, agent_of
from pepe.supervisor.channels.prompts import Prompts
from pepe.supervisor.config.view import Channel
from pepe.supervisor.permissions.person import Answer
from pepe.supervisor.platforms.messages import Incoming, Outgoing
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.turn.request import TurnRequest

if TYPE_CHECKING:
    from pepe.supervisor.channels.desk import Desk

ONLY_APPROVERS = "Only an approver of this channel can do that."
_CLOSED = "That question is no longer open."
_NOT_NOW = "That cannot be done just now."

log = logging.getLogger("pepe.server")


class Declined(PepeError):
    """Its message is fit for any sender. Buttons stay, for whoever may press them."""


@dataclass(frozen=True)
class Call:
    office: Office
    prompts: Prompts
    channel: Channel
    arrival: Arrival
    desk: "Desk"
    words: str

    @property
    def message(self) -> Incoming:
        return self.arrival.message

    @property
    def by_approver(self) -> bool:
        return self.channel.is_approver(self.message.sender)

    @property
    def owns_chat(self) -> bool:
        return self.message.direct or self.by_approver


@dataclass(frozen=True)
class Command:
    """One that `waits` runs between turns, and the rest at once. One with no `help` is not listed.

    An `urgent` one unblocks a turn: it is taken when the inbox is full, and the `commands` setting does not hide it.
    """

    run: Callable[[Call], Awaitable[str]]
    help: str = ""
    admin: bool = False
    waits: bool = False
    urgent: bool = False


@dataclass(frozen=True)
class Found:
    command: Command
    words: str


async def _new(call: Call) -> str:
    if not call.owns_chat:
        raise Declined(ONLY_APPROVERS)
    await call.desk.stop(call.arrival, anyones=True)
    await (await call.desk.session(call.channel)).start_afresh()
    return "This is a new conversation."


async def _stop(call: Call) -> str:
    return "Stopped." if await call.desk.stop(call.arrival, anyones=call.owns_chat) else "There is nothing to stop."


async def _model(call: Call) -> str:
    talk, config = await call.desk.session(call.channel), call.office.config
    if call.words:
        await talk.choose_model(None if call.words.lower() == "default" else call.words)
    model = talk.gauge(TurnRequest(""))[0]
    now = f"This conversation uses {model.name if model else 'no model'}."
    names = [config.name_in(call.channel.project, one) for one in config.visible_connections(call.channel.project)]
    return now if call.words else f"{now}\nTo change that: /model NAME, with one of {', '.join([*names, 'default'])}."


async def _status(call: Call) -> str:
    talk, services = await call.desk.session(call.channel), call.office.services
    model, tokens = talk.gauge(TurnRequest(""))
    lines = [f"Agent: {talk.agent.handle}", f"Session: {talk.session.key}", f"Model: {model.name if model else 'none'}"]
    if model:
        lines.append(f"Context: {tokens:,} of {model.entry.context_window:,} tokens")
    lines.append(f"Budget: {services.accounts.tier(call.office.config, call.channel.project)}")
    return "\n".join([*lines, f"Now: {'working' if talk.running else 'idle'}"])


async def _whoami(call: Call) -> str:
    approver = ", an approver" if call.by_approver else ""
    return f"You are {call.message.sender}{approver}. This chat is {call.message.address.chat}."


async def _help(call: Call) -> str:
    shown = {name: one for name, one in COMMANDS.items() if one.help and (call.by_approver or not one.admin)}
    about = agent_of(call.office.config, call.channel).entry.description if call.by_approver else ""
    lines = [about or "Write to me, and I answer. A message while I work steers that work.", ""]
    return "\n".join([*lines, *(f"/{name} {one.help}" for name, one in shown.items())])


async def _approve(call: Call) -> str:
    code, _, answer = call.words.partition(" ")
    return _settle(call, code, answer.strip().lower() or Answer.ONCE, None)


async def _deny(call: Call) -> str:
    return _settle(call, call.words, Answer.DENY, None)


async def _choose(call: Call) -> str:
    code, _, number = call.words.partition(" ")
    return _settle(call, code, number.strip(), call.message.sender)


def _settle(call: Call, code: str, answer: str, sender: str | None) -> str:
    if (prompt := call.prompts.find(call.channel, code)) is None:
        return _CLOSED
    if prompt.sender != sender:
        raise Declined("That question was put to someone else.")
    if answer not in prompt.options:
        raise Declined(f"Answer with one of: {', '.join(prompt.options)}.")
    prompt.answer.set_result(answer)
    return f"Answered: {one_line(prompt.options[answer])}"


COMMANDS = {
    "new": Command(_new, "starts a new conversation"),
    "stop": Command(_stop, "stops the work in progress", urgent=True),
    "model": Command(_model, "shows the model, and with a name changes it", admin=True, waits=True),
    "status": Command(_status, "shows the agent, the context and the budget", admin=True),
    "whoami": Command(_whoami, "shows your id and this chat's"),
    "help": Command(_help, "shows this list"),
    "start": Command(_help),
    "approve": Command(_approve, admin=True, urgent=True),
    "deny": Command(_deny, admin=True, urgent=True),
    "answer": Command(graph_answers.answer, "RUN TEXT answers a graph's question", admin=True, urgent=True),
    "choose": Command(_choose, urgent=True),
}


def menu(channel: Channel) -> dict[str, str]:
    offered = {name: one for name, one in COMMANDS.items() if one.help and (channel.entry.commands or one.urgent)}
    return {name: one.help + " (approvers)" * one.admin for name, one in offered.items()}


async def _closed(call: Call) -> str:
    return _CLOSED


def read(channel: Channel, message: Incoming) -> Found | None:
    """None for what goes to the agent, which includes a command that we do not have."""
    first, *rest = message.text.split(None, 1) or [""]
    command = COMMANDS.get(first[1:].lower()) if first.startswith("/") and not message.forwarded else None
    if command and (channel.entry.commands or command.urgent or message.click):
        return Found(command, "".join(rest).strip())
    if words := graph_answers.in_reply(channel, message):
        return Found(COMMANDS["answer"], words)
    return Found(Command(_closed), "") if message.click else None


async def carry_out(call: Call, command: Command) -> None:
    office, closed = call.office, False
    try:
        if command.admin and not call.by_approver:
            raise Declined(ONLY_APPROVERS)
        text, closed = await command.run(call), True
    except StoreError:
        raise
    except PepeError as error:
        text = str(error) if call.by_approver or isinstance(error, Declined) else _NOT_NOW
    except Exception as error:  # left in the inbox, it would be tried for ever
        log.error("internal error", exc_info=error)
        text = _NOT_NOW
    text = office.services.secrets.mask(text)
    shown = call.message.click and await _shown(call, text, closed)
    await office.answer(call.channel, [call.arrival], None if shown else Outgoing(text))


async def _shown(call: Call, text: str, closed: bool) -> bool:
    try:
        return await call.office.adapters.of(call.channel).clicked(call.message, text, closed=closed)
    except Exception as error:
        if not isinstance(error, PepeError):
            log.error("internal error", exc_info=error)
        return False
