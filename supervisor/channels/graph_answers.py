"""Answering a graph's question from a chat. The answer is stored, and the server then takes the run up."""

import asyncio
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.channels.host import Arrival, Office
from pepe.supervisor.config.view import Agent, Channel
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs import reports, runs
from pepe.supervisor.graphs.records import Conflict, Run, Status, Terms, Wait
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.platforms.messages import Incoming
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Schedules

if TYPE_CHECKING:
    from pepe.supervisor.channels.commands import Call

_ASKING = re.compile(r"/answer (grun_[0-9a-f]{12}/[0-9]{1,9})\b")
_WORDS = re.compile(r"([^\s/]+)(?:/([0-9]{1,9}))?(?:\s+(.*))?", re.DOTALL)
_QUOTED_CHARACTERS = 1000


def in_reply(channel: Channel, message: Incoming) -> str | None:
    """The words of `/answer` that an approver's reply to a question stands for. Our own hint is the last in it."""
    if message.forwarded or message.click or not (message.text.strip() and channel.is_approver(message.sender)):
        return None
    # Anyone can write the hint, and would then have an approver's reply to them answer the run.
    asked = _ASKING.findall(message.quoted) if message.quotes_bot else []
    return f"{asked[-1]} {message.text.strip()}" if asked else None


async def answer(call: "Call") -> str:
    if (words := _WORDS.fullmatch(call.words)) is None:
        raise UsageError("Write /answer RUN YOUR ANSWER, with the run that the question names.")
    if call.message.attachments:
        raise UsageError("A graph takes only text for an answer. Send it without the attachment.")
    office, channel, chat, text = call.office, call.channel, call.message.address.chat, words[3]
    run, agent, told = await asyncio.to_thread(_find, office.services, channel, words[1])
    received_at = _check_open(office, call.arrival, run, words[2])
    if not text and run.waits_for is not Wait.RESUME:
        asked = one_line(run.question or "", _QUOTED_CHARACTERS)
        raise UsageError(f"The question is: {asked}\nSend: {reports.chat_command(run)}")
    here = str(targets.Target.of(channel, chat))
    obstacle = await asyncio.to_thread(targets.obstacle, office.services, agent, here)
    terms = Terms(
        outside=() if office.adapters.of(channel).polls else [Outside(f"{channel.provider} message")],
        answered_in=None if obstacle or _names_of_chat(call).intersection(told) else here,
    )
    run = await runs.resume(office.services, run.id, text, terms, asked_before=received_at, hand_off=True)
    if run.status is Status.CANCELLED:
        return f"Run {run.id} is cancelled."
    taken = f"Your answer to {run.graph} is taken."
    return f"{taken} What follows cannot be sent here. See: pepe graph inspect {run.id}" if obstacle else taken


def _names_of_chat(call: "Call") -> set[str]:
    """Some platforms reach a direct chat by its user as well."""
    message = call.message
    aside = call.office.adapters.of(call.channel).aside(message.sender, None) if message.direct else None
    return {message.address.chat, *([aside.chat] if aside else [])}


def _find(services: Services, channel: Channel, run_id: str) -> tuple[Run, Agent, list[str]]:
    """With the chats of this channel that hear of the run. Another's run gets the same words as none at all."""
    config = services.file.current()
    with suppress(UsageError):
        run = runs.find(services, run_id)
        if run.project_id == channel.project.id and (agent := config.agent_by_id(run.project_id, run.agent_id)):
            job, told = Schedules(services.database).following(run.id), []
            for target in filter(None, (run.deliver, run.answered_in, job.terms.deliver if job else None)):
                with suppress(targets.DeliveryError):
                    if targets.channel_for(services, agent, target).id == channel.id:
                        told.append(targets.Target.read(target).chat)
                        told.append(targets.resolve(services, agent, target)[1].chat)
            if told or targets.serves(config, channel, agent.id):
                return run, agent, told
    raise UsageError(f"There is no run {one_line(run_id, 80)!r} that can be answered here.")


def _check_open(office: Office, arrival: Arrival, run: Run, step: str | None) -> float:
    """Returns when the answer came in, which after a restart is not now."""
    received_at = office.inbox.received_at(arrival.id)
    if run.status is not Status.WAITING_HUMAN:
        raise Conflict(f"Run {run.id} has no open question: it is {run.status}. Your answer was not used.")
    if (step and int(step) != run.steps + 1) or (run.stopped_at or 0) > received_at:
        asked = one_line(run.question or "", _QUOTED_CHARACTERS)
        raise Conflict(
            f"That question is no longer open, and your answer was not used. The run now asks: {asked}\n"
            f"Send: {reports.chat_command(run)}"
        )
    return received_at
