"""The heartbeat: now and then the agent looks whether it has something to say, unasked."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pepe.protocol.encoding import decode
from pepe.protocol.errors import PepeError
from pepe.protocol.events import ignore
from pepe.protocol.text import reminder
from pepe.sandbox.folder import Folder, Missing
from pepe.supervisor.channels import hearing
from pepe.supervisor.channels.host import Office, agent_of, named
from pepe.supervisor.channels.prompts import Prompts
from pepe.supervisor.config.view import Agent, Channel, Config
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.platforms.messages import Address, Incoming, Outgoing
from pepe.supervisor.slots import heartbeat_interval
from pepe.supervisor.store.contacts import Contact, Contacts
from pepe.supervisor.store.pulses import Pulses
from pepe.supervisor.tools.prompt_files import HEARTBEAT
from pepe.supervisor.turn import clock
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import TurnRequest
from pepe.workers.background import Background

SOURCE = "heartbeat"
LOOK_SECONDS = 5.0
_FILE_BYTES = 65_536
_NOTHING = re.compile(r"[\W_]*heartbeat\\?_ok[\W_]*", re.IGNORECASE)
_PULSE = (
    "This is a heartbeat: the user has written nothing. {task} If there is something that they should know now, and "
    "that you have not told them, write it to them. Otherwise reply with HEARTBEAT_OK and nothing else."
)

Pulse = Callable[[], Coroutine[Any, Any, None]]
log = logging.getLogger("pepe.server")


class Heartbeat:
    """`offer` runs a pulse in a conversation, unless that is busy. A pulse that is missed is not made up for."""

    def __init__(self, office: Office, offer: Callable[[Channel, str, Pulse], None]) -> None:
        self._office = office
        self._offer = offer
        self._pulses = Pulses(office.services.database)

    async def run(self) -> None:
        beats = Background()
        try:
            while True:
                config = self._office.config
                for channel in config.channels:
                    with suppress(PepeError):  # a database that fails is reported by the switchboard
                        if await self._claim(config, channel, time.time()):
                            beats.start(self._beat(channel))
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            await beats.close()

    async def _claim(self, config: Config, channel: Channel, now: float) -> bool:
        entry = channel.entry
        if not (entry.enabled and entry.heartbeat_minutes and is_awake(config, channel, now)):
            return False
        last = self._pulses.last(channel.id)
        if last is not None and 0 <= now - last < entry.heartbeat_minutes * 60:
            return False
        await self._pulses.note(channel.id, now)
        return last is not None and last < now

    async def _beat(self, channel: Channel) -> None:
        office, contacts = self._office, Contacts(self._office.services.database)
        named_senders = dict.fromkeys([*channel.entry.approvers, *channel.entry.allowed_senders])
        found = await asyncio.to_thread(lambda: [contacts.direct(channel.id, sender) for sender in named_senders])
        if not any(found):
            return
        try:
            agent = agent_of(office.config, channel)
            slots = await slots_for(office.services, TurnRequest("", agent.id, agent.project.id, source=SOURCE), ignore)
            allowed = (await heartbeat_interval.allowed(slots, agent.project.name)).value
            prompt = await asyncio.to_thread(self._prompt, agent) if allowed else None
        except PepeError as error:
            log.warning("heartbeat failed", extra={**named(channel), "detail": str(error)})
            return
        log.info("heartbeat", extra={**named(channel), "outcome": "due" if prompt else "vetoed"})
        for contact in filter(None, found if prompt else ()):
            self._offer(channel, contact.conversation, partial(self._pulse, channel, agent, contact, prompt or ""))

    def _prompt(self, agent: Agent) -> str:
        folder, text = Folder(self._office.services.file.home.workspace(agent.project.name, agent.name)), ""
        with suppress(Missing):
            text = decode(folder.read(HEARTBEAT, _FILE_BYTES)).replace("\r\n", "\n").strip()
        task = f"Do what your {HEARTBEAT} says, which follows." if text else "Think over the conversation so far."
        return f"{reminder(_PULSE.format(task=task))}\n{text}".strip()

    async def _pulse(self, channel: Channel, agent: Agent, contact: Contact, prompt: str) -> None:
        office = self._office
        address = office.adapters.of(channel).address_of(contact.chat, Address(contact.chat, json.loads(contact.route)))
        to = Incoming("", contact.conversation, contact.sender, address, direct=True)
        request = hearing.request_for(office, Prompts(), channel, to)
        request = replace(request, prompt=prompt, person=None, chooser=None, source=SOURCE, from_customer=False)
        # Or a sender could leave for the pulse what their own turn is not allowed.
        request = replace(request, outside=[Outside(source) for source in hearing.outside_in(office, channel, to)])
        talk = await open_session(office.services, agent, hearing.session_key(channel, contact.conversation))
        result = await talk.try_out(request, ignore, keep=lambda result: not is_nothing(result.content))
        if not is_nothing(result.content):
            await office.post(channel, address, Outgoing(result.content, markdown=True))


def is_awake(config: Config, channel: Channel, at: float) -> bool:
    """Hours such as 22 to 6 pass midnight."""
    first, end = channel.entry.heartbeat_hours or (0, 24)
    hour = clock.local(config, at).hour
    return first <= hour < end if first < end else hour >= first or hour < end


def is_nothing(reply: str) -> bool:
    return not reply.strip() or bool(_NOTHING.fullmatch(reply))
