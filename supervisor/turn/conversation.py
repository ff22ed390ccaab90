"""Turns in a stored session, which belongs to one agent and is open in one place at a time."""

import asyncio
import dataclasses
import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from filelock import FileLock, Timeout

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit
from pepe.protocol.messages import Message
from pepe.supervisor.config.view import Agent
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.sessions import Session
from pepe.supervisor.turn.request import TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_turn

_LONGEST_KEY = 200


class AgentRemoved(UsageError):
    """No further turn can run in the session."""


class Conversation:
    def __init__(self, services: Services, agent: Agent, session: Session) -> None:
        self._services = services
        self._agent = agent
        self._session = session
        stored, self._branch = services.sessions.load(session)
        self.state = SessionState.from_json(stored, self.messages) if stored else SessionState()

    @property
    def messages(self) -> list[Message]:
        return [entry.message for entry in self._branch]

    async def turn(self, request: TurnRequest, emit: Emit) -> TurnResult:
        """A turn that fails or is cancelled adds no message."""
        if (agent := self._services.file.current().find_same(self._agent)) is None:
            raise AgentRemoved(f"The agent {self._agent.handle} was removed, so nothing was sent.")
        self._agent, session = agent, self._session
        # By id, so that it follows a rename and never reaches a namesake.
        request = dataclasses.replace(
            request,
            agent=session.agent_id,
            project=session.project_id,
            session_key=session.key,
            session=self.state,
            history=self.messages,
        )
        messages = request.history
        try:
            result = await run_turn(self._services, request, emit)
            messages = result.messages
        finally:
            if not messages:  # the verdict was on a message that is not kept
                self.state.triaged, self.state.model = False, None
            await self._save(messages)
            if self.state.ended:
                await self.start_afresh()
        return result

    async def start_afresh(self) -> None:
        await asyncio.wrap_future(self._services.sessions.keep_state(self._session))
        self.state = SessionState()
        await self._save([])

    async def _save(self, messages: Sequence[Message]) -> None:
        # A harness may have rewritten earlier messages, and then the conversation branches off there.
        pairs = enumerate(zip(self.messages, messages, strict=False))
        same = next((at for at, (old, new) in pairs if old != new), min(len(self._branch), len(messages)))
        kept = self._branch[:same]
        written = self._services.sessions.save(
            self._session, self.state.to_json(messages), kept[-1].id if kept else None, messages[same:]
        )
        self._branch = [*kept, *await asyncio.wrap_future(written)]


@asynccontextmanager
async def conversation(services: Services, agent: Agent, key: str) -> AsyncIterator[Conversation]:
    """The agent's session of this key, new or resumed."""
    if not (key.strip() and key.isprintable() and len(key) <= _LONGEST_KEY):
        raise UsageError(f"A session's key has 1 to {_LONGEST_KEY} printable characters. Choose another.")
    session_id, home = hashlib.sha256(f"{agent.id}\n{key}".encode()).hexdigest()[:32], services.file.home
    try:
        held = FileLock(home.make(home.locks) / f"session-{session_id}.lock").acquire(blocking=False)
    except Timeout:
        raise PepeError(f"The session {key!r} of {agent.handle} is open elsewhere. Close it, or use another.") from None
    with held:
        yield Conversation(services, agent, Session(session_id, agent.project.id, agent.id, key))
