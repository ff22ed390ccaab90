"""Turns in a stored session. Every surface that keeps a conversation comes through here."""

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Done, Emit, Event, Notice, ToolResult
from pepe.protocol.messages import Message
from pepe.protocol.text import well_formed
from pepe.supervisor.config.view import Agent, Connection
from pepe.supervisor.context.quoting import defused
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.sessions import branches, lock, stored
from pepe.supervisor.sessions.aborting import Aborted as Aborted
from pepe.supervisor.sessions.aborting import Work, Works
from pepe.supervisor.sessions.audience import Audience, Ended, Entered, Failed, Listener
from pepe.supervisor.sessions.journal import Journal
from pepe.supervisor.sessions.keeping import Keeper, SessionKeeper
from pepe.supervisor.sessions.marks import SHELL
from pepe.supervisor.sessions.queue import Delivery, Queue, Queued
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.sessions.stored import new_key as new_key
from pepe.supervisor.sessions.tree import Role, Tree
from pepe.supervisor.sessions.unstored import Store, Unstored
from pepe.supervisor.sessions.writing import Writer
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.sessions import Session
from pepe.supervisor.turn.by_hand import call_tool
from pepe.supervisor.turn.request import TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_compaction, run_turn
from pepe.supervisor.turn.state import fixed_chain

_COMMAND_MS = 3_600_000


class AgentRemoved(UsageError):
    """No further turn can run in the session."""


async def open_session(services: Services, agent: Agent, key: str) -> "Conversation":
    """The agent's session of this key, new or resumed. All who have it open in this process share one object."""
    session = stored.session_of(agent, key)
    talk = services.conversations.get(session.id) or Conversation(services, agent, session)
    services.conversations[session.id] = talk
    await talk.refresh()
    return talk


class Conversation:
    """With `kept=False` it ends with this object: it has turns and queues, and no tree to go back in."""

    def __init__(self, services: Services, agent: Agent, session: Session, *, kept: bool = True) -> None:
        store: Store = services.sessions if kept else Unstored()
        self.session = session
        self.journal = Journal(store, session)
        self._services = services
        self._agent = agent
        self._queue = Queue(store, session.id)
        self._writer = Writer(self.journal, services.file.home if kept else None)
        self._works = Works()
        self._audience = Audience()
        self._taken_back: int | None = None
        self._keeper: SessionKeeper | None = None

    @property
    def agent(self) -> Agent:
        if (agent := self._services.file.current().find_same(self._agent)) is None:
            raise AgentRemoved(f"The agent {self._agent.handle} was removed, so nothing was sent.")
        self._agent = agent
        return agent

    @property
    def messages(self) -> list[Message]:
        return self.journal.messages

    @property
    def state(self) -> SessionState:
        return self.journal.state

    @property
    def running(self) -> bool:
        """In this process. While it is, whatever is queued will be taken, or handed back."""
        return self._works.running

    @property
    def partial(self) -> str:
        """What has streamed of the reply under way, for a listener who comes late."""
        return self._keeper.partial if self._keeper else ""

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Returns what ends it. A turn's news ends with `Done` or `Failed`, once the turn has let go of the session."""
        return self._audience.subscribe(listener)

    async def send(self, request: TurnRequest, emit: Emit) -> TurnResult:
        """A turn for the prompt, and then one for each message that is queued. Returns the last."""
        async with self._working(request.said) as work:
            async with self._turn_to_write(emit):
                result = await self._turn(request, emit, request.said, work)
            return await self._drain(request, emit, work) or result

    async def try_out(self, request: TurnRequest, emit: Emit, keep: Callable[[TurnResult], bool]) -> TurnResult:
        """One turn, which is left on a dead branch unless it is to be kept, or has compacted what came before it."""
        async with self._working(request.said) as work, self._turn_to_write(emit):
            leaf, context = self.journal.record.leaf, list(self.journal.context)
            result = await self._turn(request, emit, request.said, work)
            if not keep(result) and self.journal.context[: len(context)] == context:
                self.journal.move(leaf, context)
                await self.journal.stored()
            return result

    async def retry(self, request: TurnRequest, emit: Emit) -> TurnResult:
        """Go on with a turn that was cut off, or else answer the last message anew, on a branch of its own."""
        self._refuse_if_running()
        async with self._working() as work:
            async with self._turn_to_write():
                tree = await self._tree()
                leaf, said = branches.retry_point(tree)
                await branches.move(self._services.sessions, self.journal, tree, leaf)
                try:
                    again = dataclasses.replace(request.saying(said), again=True)
                    result = await self._turn(again, emit, None, work)
                except Exception:
                    if leaf != tree.record.leaf and not branches.replied_since(now := await self._tree(), leaf):
                        await branches.move(self._services.sessions, self.journal, now, tree.record.leaf)
                    raise
            return await self._drain(request, emit, work) or result

    async def compact(self, request: TurnRequest, emit: Emit, focus: str = "") -> bool:
        """Whether anything changed. `focus` is what the summary should dwell on."""
        self._refuse_if_running()
        async with self._working() as work:
            async with self._turn_to_write():
                leaf, keeper = self.journal.record.leaf, SessionKeeper(self.journal, self._queue, None, _nobody)
                if self.messages:
                    await run_compaction(self._services, self._own(request, keeper), focus, emit)
                changed = self.journal.record.leaf != leaf
            await self._drain(request, emit, work)
            return changed

    async def shell(self, request: TurnRequest, command: str, emit: Emit, *, keep: bool) -> ToolResult:
        """The user's own command, in the agent's sandbox. With `keep` the model sees it, after any running turn."""
        async with self._works.begin(takes_queue=False):
            arguments = {"command": command, "timeout_ms": _COMMAND_MS}
            result = await call_tool(self._services, self._own(request), "bash", arguments, emit)
        if keep:
            text = well_formed(f"I ran this command myself:\n$ {command}\n{defused(result.output)}")
            async with self._turn_to_write(emit):
                self._own(request)
                mark = {"command": well_formed(command), "failed": result.error}
                self.journal.add({"role": "user", "content": text, SHELL: mark})
        return result

    async def queue(self, said: Said, delivery: Delivery) -> None:
        await self._queue.put(said, delivery)

    def queued(self) -> list[Queued]:
        return self._queue.waiting()

    async def dequeue(self) -> list[Said]:
        """Take back what waits. While a turn runs in another process, that is only what was queued here."""
        return await self._queue.take_back(only_ours=self._writer.elsewhere)

    def left_over(self) -> list[Said]:
        """Take back what a failed turn or a crash left in the queue. Nothing, if a turn that will take it runs."""
        return [] if self.running else self._queue.take_back_now(only_ours=self._writer.elsewhere)

    async def abort(self) -> list[Said]:
        """Stop the stream and the tools. Returns all that the user said and that has not entered the conversation."""
        return [*await self._works.abort(), *await self.dequeue()]

    async def refresh(self) -> None:
        await self._writer.refresh()

    async def tree(self) -> Tree:
        await self.refresh()
        await self.journal.flushed()
        record = self._services.sessions.record(self.session.id) or self.journal.record
        return await stored.read_tree(self._services.file.home, self._services.sessions, record)

    async def go_to(self, entry: int) -> Said | None:
        """A user's message is left out of the branch, and returned."""
        async with self._idle():
            return await self._go_to(await self._tree(), entry)

    async def undo(self) -> Said:
        """Take back the user's last message, with all that followed it."""
        async with self._idle():
            tree = await self._tree()
            if (failed := branches.left_out(tree)) == self._taken_back:
                failed = None
            if (entry := branches.last_said(tree, failed or tree.record.leaf, Role.USER, Role.SHELL)) is None:
                raise UsageError("There is nothing to undo.")
            self._taken_back = failed or self._taken_back
            said = branches.said_in(tree, entry) if failed else await self._go_to(tree, entry)
        assert said
        return said

    async def fork(self, entry: int | None, key: str) -> tuple["Conversation", Said | None]:
        """A new session with the branch up to this entry, or with the active branch."""
        self._refuse_if_running()
        tree = await self.tree()
        leaf, said = (tree.record.leaf, None) if entry is None else branches.destination(tree, entry)
        other = await open_session(self._services, self.agent, key)
        async with other._idle():
            if other.journal.record.entries:
                raise UsageError(f"There is a session {key!r} already. Choose another key.")
            other.journal.origin = {"folder": tree.record.folder, "source": tree.record.source}
            branches.copy(tree, leaf, other.journal)
            await other.journal.stored()
            await other.journal.refresh(anyway=True)
        return other, said

    async def start_afresh(self) -> None:
        async with self._idle():
            branches.start_afresh(self.journal)

    async def choose_model(self, name: str | None) -> None:
        if name:
            self._services.file.current().connection(name, self.agent.project)
        async with self._idle():
            self.state.chosen_model = name
            self.journal.save_state(anyway=True)

    def gauge(self, request: TurnRequest) -> tuple[Connection | None, int]:
        """The model that a turn would ask first, unless model_select has its say, and the request's size."""
        config, chain = self._services.file.current(), None
        with suppress(PepeError):
            chain = fixed_chain(config, self.agent, request.model or self.state.chosen_model, self.state.model)
            chain = chain or config.chain(self.agent)
        return chain[0] if chain else None, estimate(self.messages) + self.state.fixed_tokens

    async def _drain(self, request: TurnRequest, emit: Emit, work: Work) -> TurnResult | None:
        """A customer's message is counted as it is queued, not here."""
        result = None
        while self._queue.waiting():
            await asyncio.sleep(0)  # whoever has seen the last turn end may be about to abort
            if work.aborted:
                break
            request = dataclasses.replace(request, from_customer=False)
            async with self._turn_to_write(emit):
                for first in self._queue.waiting()[:1]:
                    result = await self._turn(request.saying(first.said), emit, first, work)
        return result

    async def _turn(self, request: TurnRequest, emit: Emit, pending: Said | Queued | None, work: Work) -> TurnResult:
        def entered(said: Said) -> None:
            work.unsent = None
            self._audience.tell(Entered(said))

        def follow(event: Event) -> None:
            keeper.observe(event)
            emit(event)
            work.answered = isinstance(event, Done)
            (self._audience.hold if work.answered else self._audience.tell)(event)

        keeper = self._keeper = SessionKeeper(self.journal, self._queue, pending, entered)
        try:
            return await run_turn(self._services, self._own(request, keeper), follow)
        except BaseException as error:
            keeper.cut_off(cancelled=isinstance(error, asyncio.CancelledError))
            raise
        finally:
            self._keeper = None
            if not self.messages:  # the verdict was on a message that is not kept
                self.state.triaged, self.state.model = False, None
            if self.state.ended:
                self._audience.hold(Ended())
                branches.start_afresh(self.journal)
            try:
                await self.journal.flushed_anyway()
            finally:
                keeper.release()

    def _own(self, request: TurnRequest, keeper: Keeper | None = None) -> TurnRequest:
        agent = self.agent
        self.journal.origin = {"folder": request.folder and well_formed(str(request.folder)), "source": request.source}
        return dataclasses.replace(
            request,
            agent=agent.id,
            project=agent.project.id,
            session_key=self.session.key,
            session=self.state,
            history=self.messages,
            model=request.model or self.state.chosen_model,
            keeper=keeper or Keeper(),
        )

    @asynccontextmanager
    async def _working(self, unsent: Said | None = None) -> AsyncIterator[Work]:
        try:
            async with self._works.begin(unsent) as work:
                yield work
        except BaseException as error:
            if not (work.answered and isinstance(error, Aborted | asyncio.CancelledError)):
                self._audience.tell(Failed(error, work.unsent, functools.cache(self.left_over)))
            raise

    @asynccontextmanager
    async def _turn_to_write(self, emit: Emit | None = None) -> AsyncIterator[None]:
        """With `emit` this waits for a turn elsewhere. Without, it raises Busy."""

        def waiting() -> None:
            assert emit
            emit(Notice("Waiting for a turn that another process is running in this session."))

        began = False
        try:
            async with self._writer.turn(waiting if emit else None):
                began = True
                yield
        finally:
            if began:
                self._audience.release()

    @asynccontextmanager
    async def _idle(self) -> AsyncIterator[None]:
        self._refuse_if_running()
        async with self._turn_to_write():
            yield

    def _refuse_if_running(self) -> None:
        if self.running:
            raise lock.Busy(self.session)

    async def _tree(self) -> Tree:
        await self.journal.stored()
        record = dataclasses.replace(self.journal.record, state=self.journal.state.to_json())
        return await asyncio.to_thread(lambda: Tree(record, self._services.sessions.entries(record)))

    async def _go_to(self, tree: Tree, entry: int) -> Said | None:
        leaf, said = branches.destination(tree, entry)
        await branches.move(self._services.sessions, self.journal, tree, leaf)
        return said


def _nobody(said: Said) -> None:
    """For when no surface wants to know."""
