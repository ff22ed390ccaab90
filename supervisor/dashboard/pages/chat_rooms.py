"""What the server holds of a session for its tabs: the reply under way, open prompts, and what was not sent."""

import asyncio
import os
import weakref
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol import events
from pepe.protocol.errors import PepeError
from pepe.supervisor.channels.prompts import LABELS
from pepe.supervisor.config.view import Config
from pepe.supervisor.dashboard.pages.chat_draft import Draft
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.exports.known import known_secrets
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.permissions.person import Answer, Question, Unanswered
from pepe.supervisor.platforms.providers import BUILTIN
from pepe.supervisor.server.site import Site
from pepe.supervisor.sessions.aborting import Aborted
from pepe.supervisor.sessions.audience import Entered, Failed, News
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.store.sessions import Session
from pepe.supervisor.turn.conversation import AgentRemoved, Conversation, open_session
from pepe.supervisor.turn.request import TurnRequest

SOURCE = "dashboard"
PROMPT_SECONDS = 600.0
_IDLE_ROOMS = 100


@dataclass(frozen=True)
class Prompt:
    """`options` are labels by answer. `question` is a call to approve, or the text of `ask_user`."""

    question: Question | str
    options: Mapping[str, str]
    code: str = field(default_factory=lambda: os.urandom(8).hex())
    answer: "asyncio.Future[str]" = field(default_factory=asyncio.Future)


@dataclass(frozen=True)
class Failure:
    """`said` is the message that it left on a dead branch, from where a retry takes it."""

    reason: str
    run_id: str | None
    said: Said | None


@dataclass(frozen=True)
class Live:
    """A room at one moment, for a thread to draw. `news` counts all but the deltas."""

    running: bool
    news: int
    doing: str
    draft: Draft | None
    prompts: Sequence[Prompt]
    sending: Sequence[Said]
    unsent: Sequence[Said]
    failure: Failure | None


def is_a_clients(config: Config, session: Session) -> bool:
    """Whether the API or a channel, also a removed one, makes such a key. Its source is only the latest turn's."""
    match session.key.split(":", 2):
        case ["api", _, *_]:
            return True
        case [provider, id_, _]:
            return provider in BUILTIN or provider in config.document.plugins or bool(config.channel_by_id(id_))
    return False


class Room:
    """It is the person whom the dashboard's turns ask. Only the event loop touches it."""

    def __init__(self, site: Site, session: Session) -> None:
        self.session = session
        self.prompts: dict[str, Prompt] = {}
        self.unsent: list[Said] = []
        self.failure: Failure | None = None
        self.watchers: set[asyncio.Event] = set()
        self._site = site
        self._followed: Callable[[], Conversation | None] = lambda: None
        self._unsubscribe: Callable[[], None] = lambda: None
        self._kept: Conversation | None = None
        """What was allowed "for this session" lasts as long as this object."""
        self._sending: list[Said] = []
        self._asked: Said | None = None
        self._draft: Draft | None = None
        self._whole = 0
        """How many of the draft's pieces belong to finished replies, of a harness that stores them only at its end."""
        self._run_id: str | None = None
        self._news = self._entries_before = 0
        self._doing = ""

    @property
    def running(self) -> bool:
        talk = self._site.services.conversations.get(self.session.id)
        return bool(talk and talk.running)

    @property
    def idle(self) -> bool:
        return not (self.running or self.watchers or self.unsent)

    def live(self) -> Live:
        if talk := self._site.services.conversations.get(self.session.id):
            self._follow(talk)
        draft = self._draft if self.running else None
        prompts = [prompt for prompt in self.prompts.values() if not prompt.answer.done()]
        held = [*self._sending], [*self.unsent]
        return Live(self.running, self._news, self._doing, draft, prompts, *held, self.failure)

    async def talk(self) -> Conversation:
        services = self._site.services
        if (agent := services.file.current().agent_by_id(self.session.project_id, self.session.agent_id)) is None:
            raise AgentRemoved("This session's agent was removed, so nothing was done.")
        self._follow(talk := await open_session(services, agent, self.session.key))
        self._kept = None if is_a_clients(services.file.current(), self.session) else talk
        return talk

    async def send(self, talk: Conversation, said: Said) -> None:
        request = self._request().saying(said)
        await self._start(talk, talk.send(request, self._notice), request.said)

    async def retry(self, talk: Conversation) -> None:
        await self._start(talk, talk.retry(self._request(), self._notice))

    def take_back(self) -> list[Said]:
        dropped = [self.failure.said] if self.failure and self.failure.said else []
        taken, self.unsent, self.failure = [*dropped, *self.unsent], [], None
        return taken

    def answer(self, code: str, option: str) -> bool:
        """False for a prompt that is over, or an answer that it did not offer."""
        if (prompt := self.prompts.get(code)) is None or prompt.answer.done() or option not in prompt.options:
            return False
        prompt.answer.set_result(option)
        return True

    async def approve(self, question: Question) -> Answer:
        if answer := await self._ask(Prompt(question, {one.value: LABELS[one] for one in question.answers})):
            return Answer(answer)
        raise Unanswered("nobody answered on the dashboard in time")

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        options = {str(number): choice for number, choice in enumerate(choices, 1)}
        return options.get(await self._ask(Prompt(question, {**options, "skip": "Skip"})))

    def stir(self) -> None:
        for watcher in self.watchers:
            watcher.set()

    def close(self) -> None:
        self._unsubscribe()

    def _request(self) -> TurnRequest:
        return TurnRequest("", source=SOURCE, person=self)

    async def _start(self, talk: Conversation, turn: Coroutine[Any, Any, object], said: Said | None = None) -> None:
        self._site.turns.start(self._site.services.file.current(), talk.agent.project, turn)
        self._sending += [said] if said else []
        self._asked = self.failure.said if self.failure and not said else None
        self.failure, self._run_id, self._entries_before = None, None, talk.journal.record.entries
        await asyncio.sleep(0)  # now the session knows that it runs

    async def _ask(self, prompt: Prompt) -> str:
        self.prompts[prompt.code] = prompt
        self.stir()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PROMPT_SECONDS):
                    return await prompt.answer
            return ""
        finally:
            del self.prompts[prompt.code]
            self.stir()

    def _follow(self, talk: Conversation) -> None:
        if talk is not self._followed():
            self._followed, self._unsubscribe = weakref.ref(talk), talk.subscribe(self._hear)
            self._draft, self._whole = Draft(talk.journal.record.entries, talk.partial), 0

    def _notice(self, event: events.Event) -> None:
        """That a turn waits for another process is told to its sender alone."""
        if isinstance(event, events.Notice) and self._run_id is None:
            self._doing = event.text
            self.stir()

    def _hear(self, news: News) -> None:
        talk = self._followed()
        assert talk
        record = talk.journal.record
        if self._draft is None or self._draft.entries != record.entries:
            self._draft, self._whole = Draft(record.entries), 0
        pieces = self._draft.pieces
        match news:
            case events.AssistantDelta(text):
                pieces.append(text)
                return self.stir()
            case events.Assistant(text):
                pieces.append("\n\n" if "".join(pieces[self._whole :]) else f"{text}\n\n")
                self._whole = len(pieces)
            case events.Failover() | events.Retry():
                self._draft, self._whole = Draft(record.entries, "".join(pieces[: self._whole])), 1
            case events.RunStarted(run_id):
                self.failure, self._run_id, self._entries_before = None, run_id, record.entries
                self._draft, self._doing = None, ""
            case Entered(said):
                self._asked = said
                self._left(said)
            case events.ToolCall(name=name):
                self._doing = f"Running {name}"
            case events.ToolResult():
                self._doing = ""
            case events.Done():
                self._asked = None
            case Failed():
                self._failed(news, ended=record.leaf == record.entries > self._entries_before)
        self._news += 1
        return self.stir()

    def _left(self, said: Said | None) -> bool:
        """Whether it was one of ours that was on its way in."""
        if said not in self._sending:
            return False
        self._sending.remove(said)
        return True

    def _failed(self, failed: Failed, *, ended: bool) -> None:
        """With `ended` the active branch says why. The queue stays in the store, where the page shows it."""
        ours, error, asked = self._left(failed.unsent), failed.error, self._asked
        self._doing, self._asked = "", None
        if isinstance(error, Aborted):
            return  # whoever stopped it is given what was unsent
        if ours and failed.unsent:
            self.unsent.append(failed.unsent)
        if not ended:
            reason = str(error) if isinstance(error, PepeError) else "The turn failed. The server's log has the cause."
            self.failure = Failure(reason, self._run_id, asked)


class Rooms:
    """`streams` counts the open ones of each login."""

    def __init__(self) -> None:
        self.by_id: dict[str, Room] = {}
        self.streams: Counter[str] = Counter()
        self._masking: tuple[Config, Mask, list[str]] | None = None
        self._learning = asyncio.Lock()

    def of(self, site: Site, session: Session) -> Room:
        room = self.by_id.pop(session.id, None) or Room(site, session)
        for old in [old for old in self.by_id.values() if old.idle][:-_IDLE_ROOMS]:
            self.forget(old)
        self.by_id[session.id] = room
        return room

    def forget(self, room: Room) -> None:
        self.by_id.pop(room.session.id, None)
        room.close()

    async def mask(self, visit: Visit) -> tuple[Mask, list[str]]:
        """With warnings of secrets that cannot be read. They are looked up once for each config."""
        async with self._learning:
            if self._masking is None or self._masking[0] is not visit.config:
                warnings: list[str] = []
                self._masking = visit.config, await known_secrets(visit.services, warnings.append), warnings
            return self._masking[1:]


async def room_of(visit: Visit) -> Room:
    """That of the path's session. One whose first turn has stored nothing is known only here."""
    rooms, id_ = visit.memory.part(Rooms), visit.param("id")
    if (known := await asyncio.to_thread(visit.services.sessions.record, id_) or rooms.by_id.get(id_)) is None:
        raise NotFound("There is no such session. It may have been removed.")
    return rooms.of(visit.site, known.session)
