"""What the parts of the channel core share, and what they need of the server that hosts them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from pepe.supervisor.config.view import Agent, Channel, Config, Project
from pepe.supervisor.delivery import letters
from pepe.supervisor.platforms.errors import PlatformError
from pepe.supervisor.platforms.messages import Address, Incoming, Outgoing
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.inbox import Inbox
from pepe.supervisor.store.outbox import Outbox
from pepe.supervisor.store.written import Written
from pepe.workers.background import Background

T = TypeVar("T")
WARNINGS_A_MINUTE = 20
_ROOM_SECONDS = 0.05


class Host(Protocol):
    def has_room(self, project: Project) -> bool: ...

    def start(self, project: Project, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]": ...

    def received(self, channel: Channel, outcome: str) -> None: ...

    def sent(self, channel: Channel, outcome: str) -> None: ...


@dataclass(eq=False)
class Arrival:
    """A message in the inbox. It is `counted` once it has been held against the project's cap."""

    number: int
    id: str
    channel_id: str
    message: Incoming
    attempts: int = 0
    counted: bool = False


@dataclass(frozen=True)
class Office:
    """`stirred` is set when the inbox or the outbox has something new."""

    services: Services
    host: Host
    adapters: Adapters
    errands: Background = field(default_factory=Background)
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    expected: dict[str, asyncio.Event] = field(default_factory=dict)
    """By a message's id: set once it is answered, for the requests that wait for that."""
    _lobbies: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    _warned: dict[tuple[str, str], tuple[float, int]] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.services.file.current()

    @property
    def inbox(self) -> Inbox:
        return Inbox(self.services.database)

    async def room_in(self, project: Project) -> None:
        """In the order of asking. Only the first looks, so a long queue costs no more than a short one."""
        async with self._lobbies[project.id]:
            while not self.host.has_room(project):  # noqa: ASYNC110
                await asyncio.sleep(_ROOM_SECONDS)

    def may_warn(self, channel: Channel | None, kind: str) -> bool:
        """For a line of the log that outsiders can cause at will."""
        now, key = time.monotonic(), (channel.id if channel else "", kind)
        since, count = self._warned.get(key, (now, 0))
        self._warned[key] = (since, count + 1) if now - since < 60 else (now, 1)
        return self._warned[key][1] <= WARNINGS_A_MINUTE

    async def post(
        self,
        channel: Channel,
        address: Address,
        message: Outgoing,
        seconds: float = letters.KEPT_SECONDS,
        key: str | None = None,
    ) -> None:
        letter = letters.written(self.services.secrets, channel, address, message, key=key, seconds=seconds)
        await self._stirring(Outbox(self.services.database).add([letter]), ())

    def answer(
        self, channel: Channel | None, arrivals: Sequence[Arrival], reply: Outgoing | None = None
    ) -> "asyncio.Future[None]":
        """One reply for them all, which goes to the last. It is on its way to the store when this returns."""
        secrets, reply = self.services.secrets, reply if reply and reply.text.strip() else None
        posted = [arrival for arrival in arrivals if not arrival.message.inline]
        kept = letters.shown(secrets, reply.text) if reply else None
        replies = {arrival.id: kept if arrival.message.inline else None for arrival in arrivals}
        sending = []
        if channel and reply and posted:
            last = posted.pop()
            sending.append(letters.written(secrets, channel, last.message.address, reply, key=last.id))
        for arrival in posted:
            if channel and not arrival.message.click:
                self.try_to(self.adapters.of(channel).dismiss(arrival.message))
        return self._stirring(self.inbox.finish(replies, sending), arrivals)

    def try_to(self, nicety: Coroutine[Any, Any, object]) -> None:
        """For a call to the platform that nothing depends on."""

        async def quietly() -> None:
            try:
                await nicety
            except PlatformError:
                return

        self.errands.start(quietly()).add_done_callback(lambda _: nicety.close())

    def _stirring(self, written: Written, arrivals: Sequence[Arrival]) -> "asyncio.Future[None]":
        def stir(stored: "asyncio.Future[None]") -> None:
            self.stirred.set()
            for arrival in arrivals:
                if event := self.expected.pop(arrival.id, None):
                    event.set()

        stored = written.future()
        stored.add_done_callback(stir)
        return stored


def agent_of(config: Config, channel: Channel) -> Agent:
    """Raises UsageError. It is never one of another project."""
    return config.agent(channel.entry.agent, channel.project.id)


def named(channel: Channel) -> dict[str, str]:
    """For the log."""
    return {"project": channel.project.name, "channel": channel.name}
