"""Attending to a watch that is due: claim it, check it, store what came of that, and deliver what is owed.

It fires in one write, which holds the status and the text, and which only the holder of the claim can make.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import Emit, ignore
from pepe.protocol.text import one_line
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery import results
from pepe.supervisor.schedule.watch_checks import Finding, Result, composed, look
from pepe.supervisor.schedule.watches import cancelled, is_over, key_of
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import State, Status, Terms, Watch, Watches

MOST_CHECKS = 720
TROUBLES_TO_TELL = 3
# A living holder that could not write its release must not keep the watch for good.
_CLAIM_SECONDS = 3 * 3600
_FIRST_RETRY_SECONDS = 30
_LONGEST_RETRY_SECONDS = 3600

Clock = Callable[[], float]


class Observer:
    """Is told what has come of attending to a watch, which it is given as it is then."""

    def checked(self, agent: Agent, watch: Watch, finding: Finding) -> None: ...

    def sent(self, agent: Agent, watch: Watch, *, delivered: bool) -> None: ...

    def orphaned(self, watch: Watch) -> None: ...


UNOBSERVED = Observer()


def due(services: Services, now: float) -> list[Watch]:
    """Those that nobody is attending to. This blocks."""
    return [watch for watch in Watches(services.database).due(now) if not _is_held(services, watch.state, now)]


async def attend(services: Services, watch: Watch, clock: Clock = time.time, observer: Observer = UNOBSERVED) -> None:
    """Does nothing if another has got there first."""
    now = clock()
    if claim := await _claim(services, watch, clock, lambda state: state.next_at is not None and state.next_at <= now):
        state = claim.watch.state
        await replace(claim, observer=observer).work(check=state.status is Status.PENDING and state.check_at <= now)


async def check_now(services: Services, watch: Watch, emit: Emit = ignore) -> tuple[Watch, Finding | None]:
    """A real check, which counts and can fire. A watch that has ended with its text undelivered tries that again."""
    store = Watches(services.database)
    claim = await _claim(services, watch, time.time, lambda state: state.status is Status.PENDING or _owes(state))
    if claim is None:
        status = (store.get(watch.id) or watch).state.status
        if status is Status.PENDING:
            raise PepeError(f"Watch {watch.id} is being checked at this moment. See `pepe watch show {watch.id}`.")
        remedy = f" `pepe watch resume {watch.id}` continues it." if status is Status.PAUSED else ""
        raise UsageError(f"Watch {watch.id} is {status}, so it is not checked.{remedy}")
    finding = await replace(claim, emit=emit).work(check=claim.watch.state.status is Status.PENDING, eager=True)
    return store.get(watch.id) or watch, finding


def _owes(state: State) -> bool:
    return state.deliver_at is not None


def _is_held(services: Services, state: State, now: float) -> bool:
    if state.holder is None or now > (state.held_at or 0) + _CLAIM_SECONDS:
        return False
    return services.presence.is_here(state.holder)


async def _claim(services: Services, watch: Watch, clock: Clock, wanted: Callable[[State], bool]) -> "_Claim | None":
    now, holder = clock(), services.presence.id

    def take(state: State) -> State | None:
        free = wanted(state) and not _is_held(services, state, now)
        return replace(state, holder=holder, held_at=now) if free else None

    claimed = await Watches(services.database).change(watch.id, take)
    return _Claim(services, claimed, clock) if claimed else None


@dataclass(frozen=True)
class _Claim:
    services: Services
    watch: Watch
    clock: Clock
    emit: Emit = ignore
    observer: Observer = UNOBSERVED

    async def work(self, *, check: bool, eager: bool = False) -> Finding | None:
        try:
            agent = self.services.file.current().agent_by_id(self.watch.project_id, self.watch.agent_id)
            if agent is None:
                if ended := await self._change(cancelled):
                    self.observer.orphaned(ended)
                return None
            finding = await self._check(agent) if check else None
            await self._deliver(agent, eager)
            return finding
        finally:
            await to_the_end(self._change(lambda state: replace(state, holder=None, held_at=None)))

    async def _change(self, how: Callable[[State], State | None]) -> Watch | None:
        """Only while the claim is still this one."""
        ours = self.watch.state.holder, self.watch.state.held_at
        return await Watches(self.services.database).change(
            self.watch.id, lambda state: how(state) if (state.holder, state.held_at) == ours else None
        )

    async def _check(self, agent: Agent) -> Finding:
        try:
            finding = await look(self.services, agent, self.watch, self.emit)
        except Exception as error:
            # A fault of our own counts as a check too, or the watch would be due again at every tick.
            asyncio.get_running_loop().call_exception_handler({"message": "a watch failed", "exception": error})
            finding = Finding(Result.TROUBLE, f"Internal error ({type(error).__name__}).")
        settled = await self._change(lambda state: _after(self.watch, state, finding, self.clock()))
        if settled:
            self.observer.checked(agent, settled, finding)
        if settled and finding.result is Result.FIRED and self.watch.terms.compose_prompt:
            # The plain text is stored by now, and is what goes out if this fails or the process dies.
            try:
                text = await composed(self.services, agent, self.watch, finding.evidence, self.emit)
            except PepeError as error:
                text = f"{_plain(self.watch.terms)}\n(The agent could not write this message: {one_line(str(error))})"
            await self._change(lambda state: replace(state, text=self.services.secrets.mask(text)))
        return finding

    async def _deliver(self, agent: Agent, eager: bool) -> None:
        watch = Watches(self.services.database).get(self.watch.id) or self.watch
        state = watch.state
        if state.deliver_at is None or state.held_at != self.watch.state.held_at:
            return
        if state.deliver_at > self.clock() and not eager:
            return
        terms, result = watch.terms, results.Result(key_of(watch.id, state), state.text or "")
        again = not ((before := results.standing(self.services, result.key)) and before.doubtful)
        now = await results.deliver(self.services, agent, terms.deliver, result, by_chat=terms.by_chat, again=again)
        if is_over(now):
            await to_the_end(self._change(lambda state: replace(state, deliver_at=None, delivery_error=now.error)))
        else:
            attempts = state.delivery_attempts + 1
            later = self.clock() + min(_FIRST_RETRY_SECONDS << min(attempts - 1, 10), _LONGEST_RETRY_SECONDS)
            owed = partial(replace, deliver_at=later, delivery_attempts=attempts, delivery_error=now.error)
            await self._change(lambda state: owed(state) if _owes(state) else None)
        if now.fate is not results.Fate.PENDING:
            self.observer.sent(agent, watch, delivered=now.fate is results.Fate.DELIVERED)


def _after(watch: Watch, state: State, finding: Finding, now: float) -> State | None:
    """A watch that was paused or cancelled during its check stays silent."""
    if state.status is not Status.PENDING:
        return None
    terms, title = watch.terms, f'The watch "{one_line(watch.terms.description, 500)}" ({watch.id})'
    state = replace(
        state,
        checks=state.checks + 1,
        checked_at=now,
        check_at=now + (terms.interval_s or 0),
        last_result=finding.summary,
        run_id=finding.run_id,
        troubles=state.troubles + 1 if finding.result is Result.TROUBLE else 0,
    )
    if finding.result is Result.FIRED:
        state, text = replace(state, status=Status.DONE), _plain(terms)
    elif state.checks >= MOST_CHECKS:
        state = replace(state, status=Status.EXPIRED)
        text = f"{title} has expired: it did not fire in {state.checks} checks. The last one: {finding.summary}"
    elif state.troubles >= TROUBLES_TO_TELL and not state.warned:
        state = replace(state, warned=True)
        text = f"{title} could not be checked {state.troubles} times in a row, and keeps trying. {finding.summary}"
    else:
        return state
    return replace(state, text=text, deliver_at=now, delivery_attempts=0, delivery_error=None)


def _plain(terms: Terms) -> str:
    return terms.message or f"Watch fired: {terms.description}"
