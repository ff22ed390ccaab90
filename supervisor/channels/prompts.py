"""Questions that a turn waits on: permission, which only approvers are asked for, and `ask_user`."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pepe.protocol.errors import ToolError
from pepe.protocol.text import one_line, printable
from pepe.supervisor.channels.host import Office
from pepe.supervisor.config.view import Channel
from pepe.supervisor.permissions.person import Answer, Question, Unanswered
from pepe.supervisor.platforms.messages import Address, Button, Incoming, Outgoing
from pepe.supervisor.store.contacts import Contacts

MOST_SHOWN = 12_000
MOST_OPEN = 20
MOST_OPEN_A_CUSTOMER = 3
LABELS = {
    Answer.ONCE: "Allow once",
    Answer.RUN: "Allow for this run",
    Answer.SESSION: "Allow this session",
    Answer.ALWAYS: "Always allow",
    Answer.DENY: "Deny",
}


@dataclass
class Prompt:
    """`options` has what each possible answer is called. One with no `sender` is for the channel's approvers."""

    channel_id: str
    options: Mapping[str, str]
    sender: str | None = None
    conversation: str | None = None
    customer: str | None = None
    answer: "asyncio.Future[str | None]" = field(default_factory=asyncio.Future)


class Prompts:
    """They are held in memory: after a restart the turn goes on, and asks anew."""

    def __init__(self) -> None:
        self._open: dict[str, Prompt] = {}

    @contextmanager
    def opened(self, prompt: Prompt) -> Iterator[str]:
        self._open[code := os.urandom(4).hex()] = prompt
        try:
            yield code
        finally:
            del self._open[code]

    def find(self, channel: Channel, code: str) -> Prompt | None:
        found = self._open.get(code.lower())
        return found if found and found.channel_id == channel.id and not found.answer.done() else None

    def has_room(self, channel: Channel, customer: str) -> bool:
        """Each that is open holds a turn's place, and an approver's attention."""
        waiting = [one.customer for one in self._open.values() if one.channel_id == channel.id and one.customer]
        return len(waiting) < MOST_OPEN and waiting.count(customer) < MOST_OPEN_A_CUSTOMER

    def hear(self, channel: Channel, message: Incoming) -> bool:
        """Whether the message is one of the choices that its sender was given. Any other ends the wait for one."""
        asked = channel.id, message.conversation, message.sender
        for prompt in self._open.values():
            if (prompt.channel_id, prompt.conversation, prompt.sender) == asked and not prompt.answer.done():
                said = "" if message.attachments else message.text.strip().casefold()
                by_text = next((key for key, text in prompt.options.items() if text.strip().casefold() == said), None)
                prompt.answer.set_result(chosen := by_text or (said if said in prompt.options else None))
                return chosen is not None
        return False


@dataclass(frozen=True)
class People:
    """Those whom the turn for one message can ask."""

    office: Office
    prompts: Prompts
    channel: Channel
    message: Incoming

    def approvers(self) -> list[Address]:
        """Where each can be reached with nobody else reading."""
        channel = self.office.config.channel_by_id(self.channel.id)
        found = {approver: self._in_private(approver) for approver in (channel.entry.approvers if channel else ())}
        own = found.get(self.message.sender)
        return [own] if own else [address for address in found.values() if address]

    async def approve(self, question: Question) -> Answer:
        if not (addresses := self.approvers()):
            raise Unanswered("no approver can be reached")
        channel = self.office.config.channel_by_id(self.channel.id) or self.channel
        customer = None if channel.is_approver(self.message.sender) else self.message.sender
        if customer and not self.prompts.has_room(channel, customer):
            raise Unanswered("too many calls are waiting for an approver")
        # A lasting yes is given only where it serves the approver alone.
        own = self.message.direct and not customer
        answers = [answer for answer in question.answers if own or answer not in (Answer.SESSION, Answer.ALWAYS)]
        if len(text := self._worded(question, own)) > MOST_SHOWN:
            raise Unanswered(f"the call is over {MOST_SHOWN:,} characters, too long to be shown whole to an approver")

        def asking(code: str) -> Outgoing:
            commands = [f"/deny {code}" if answer is Answer.DENY else f"/approve {code} {answer}" for answer in answers]
            return Outgoing(
                text, buttons=[Button(LABELS[one], line) for one, line in zip(answers, commands, strict=True)]
            )

        prompt = Prompt(self.channel.id, {answer.value: LABELS[answer] for answer in answers}, customer=customer)
        if (answer := await self._ask(prompt, addresses, asking)) is None:
            raise Unanswered("no approver answered in time")
        return Answer(answer)

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        message = self.message
        if message.inline or not self.office.adapters.of(self.channel).asks:
            raise ToolError("Nobody can be asked here. Decide yourself, or put the question in your answer.")
        options = {str(number): choice for number, choice in enumerate(choices, 1)}
        text = "\n".join([question, "", *(f"{number}. {choice}" for number, choice in options.items())])

        def asking(code: str) -> Outgoing:
            labels = {number: one_line(choice, 60) or number for number, choice in options.items()}
            return Outgoing(text, buttons=[Button(label, f"/choose {code} {key}") for key, label in labels.items()])

        prompt = Prompt(self.channel.id, options, message.sender, message.conversation)
        return options.get(await self._ask(prompt, [message.address], asking) or "")

    async def _ask(self, prompt: Prompt, addresses: Sequence[Address], asking: Callable[[str], Outgoing]) -> str | None:
        seconds = self.channel.entry.approval_timeout_ms / 1000
        with self.prompts.opened(prompt) as code, suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for address in addresses:
                    await self.office.post(self.channel, address, asking(code), seconds)
                return await prompt.answer
        return None

    def _in_private(self, approver: str) -> Address | None:
        said = self.message if self.message.sender == approver and not self.message.inline else None
        if said and said.direct:
            return said.address
        if address := self.office.adapters.of(self.channel).aside(approver, said):
            return address
        contact = Contacts(self.office.services.database).direct(self.channel.id, approver)
        return Address(contact.chat, json.loads(contact.route)) if contact else None

    def _worded(self, question: Question, own: bool) -> str:
        whose = "" if own else f", for {self.message.sender} in {self.message.address.chat}"
        lines = [f"{question.agent} wants to run {question.tool}{whose}."]
        if question.tainted_by:
            lines.append(f"This run has read outside content: {', '.join(question.tainted_by)}.")
        if caution := question.caution:
            lines += [f"It needs your yes each time: {caution.reason}.", *caution.notes]
        lines.append("")
        for name, value in question.arguments.items():
            lines.append(
                _quoted(one_line(name), value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            )
        if caution and caution.preview:
            lines.append(_quoted("preview", caution.preview))
        return printable("\n".join(lines).strip())


def _quoted(name: str, text: str) -> str:
    """Each further line is marked, so that it cannot pass for one of ours."""
    return f"{name}: " + "\n│ ".join(text.splitlines())
