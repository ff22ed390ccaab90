"""Adding, finding, pausing and cancelling watches."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.view import Agent, Scope
from pepe.supervisor.delivery import results, targets
from pepe.supervisor.privacy.tokens import each_text
from pepe.supervisor.schedule.watch_checks import probe_refusal
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import OPEN, State, Status, Terms, Watch, Watches
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import check_options

MOST_ACTIVE = 50
MOST_ENDED = 200
DEFAULT_INTERVAL_S = 120
SHORTEST_PROBE_S = 30
SHORTEST_AGENT_S = 300
LONGEST_INTERVAL_S = 7 * 86_400
_TEXTS = {
    "description": ("description", 500),
    "probe_command": ("probe", 10_000),
    "probe_contains": ("text to look for", 1000),
    "check_prompt": ("question", 10_000),
    "message": ("message", 4000),
    "compose_prompt": ("prompt for the message", 10_000),
}


async def add(services: Services, agent: Agent, terms: Terms) -> Watch:
    """Its first check is due at once."""
    config, store, now = services.file.current(), Watches(services.database), time.time()
    deliver = targets.check(services, agent, terms.deliver, by_chat=terms.by_chat)
    terms = replace(_checked(terms), deliver=deliver)
    check_options(config, agent, TurnRequest("", allow=terms.allow))
    if refusal := probe_refusal(agent, terms):
        raise UsageError(refusal)
    for earlier in store.listed(agent.project.id):
        # One that was paused when its agent was removed would hold its place for ever.
        if earlier.state.active and config.agent_by_id(earlier.project_id, earlier.agent_id) is None:
            await store.change(earlier.id, cancelled)
    watch = Watch(os.urandom(4).hex(), agent.project.id, agent.id, now, terms, State(now))
    if not await store.add(watch, most_active=MOST_ACTIVE, most_ended=MOST_ENDED):
        raise UsageError(f"Project {agent.project.name} has {MOST_ACTIVE} active watches, the limit. Cancel one.")
    return watch


def _checked(terms: Terms) -> Terms:
    for key, (name, limit) in _TEXTS.items():
        if (text := getattr(terms, key)) is None:
            continue
        if not text.strip():
            raise UsageError(f"The watch's {name} is empty.")
        if len(text) > limit:
            raise UsageError(f"A watch's {name} can have {limit:,} characters at most, and this has {len(text):,}.")
        if "\0" in text or well_formed(text) != text:
            raise UsageError(f"The watch's {name} has a NUL character, or bytes that are not UTF-8.")
    if (terms.probe_command is None) == (terms.check_prompt is None):
        raise UsageError("A watch needs either a command to probe with or a question for the agent, and not both.")
    if terms.probe_contains and not terms.probe_command:
        raise UsageError("A text to look for goes only with a probe.")
    if terms.allow and terms.probe_command:
        raise UsageError("--allow goes only with a question for the agent. A probe that you add needs no approval.")
    shortest, what = (SHORTEST_PROBE_S, "A probe") if terms.probe_command else (SHORTEST_AGENT_S, "An agent's check")
    interval_s = max(DEFAULT_INTERVAL_S, shortest) if terms.interval_s is None else terms.interval_s
    if not shortest <= interval_s <= LONGEST_INTERVAL_S:
        raise UsageError(f"{what} can run every {shortest} seconds to every 7 days, and not every {interval_s}.")
    return replace(terms, interval_s=interval_s)


def listed(services: Services, scope: Scope) -> list[tuple[Agent, Watch]]:
    found = owned(services, Watches(services.database).listed(scope.project.id if scope.project else None))
    return [(agent, watch) for agent, watch in found if scope.agent is None or agent.id == scope.agent.id]


def owned(services: Services, stored: Sequence[Watch]) -> list[tuple[Agent, Watch]]:
    """Those whose agent is still there, as they stand."""
    config = services.file.current()
    watches = [replace(watch, state=_as_it_stands(services, watch.id, watch.state)) for watch in stored]
    return [(agent, watch) for watch in watches if (agent := config.agent_by_id(watch.project_id, watch.agent_id))]


def key_of(watch_id: str, state: State) -> tuple[object, ...]:
    """A watch never has the same thing to say twice."""
    return "watch", watch_id, state.text


def _as_it_stands(services: Services, watch_id: str, state: State) -> State:
    """With what the outbox knows of a text that is owed."""
    if state.deliver_at is None or (now := results.standing(services, key_of(watch_id, state))) is None:
        return state
    return replace(state, deliver_at=None if is_over(now) else state.deliver_at, delivery_error=now.error)


def is_over(now: results.Standing) -> bool:
    """Any other failure is tried again."""
    return now.fate is results.Fate.DELIVERED or now.doubtful


def find(services: Services, scope: Scope, reference: str) -> tuple[Agent, Watch]:
    """By its id, or the start of it."""
    known, start = listed(services, scope), reference.strip().lower()
    found = [(agent, watch) for agent, watch in known if start and watch.id.startswith(start)]
    if len(found) == 1:
        return found[0]
    near = "" if found else suggest(start, (watch.id for _, watch in known))
    problem = "Several watches match" if found else "There is no watch"
    raise UsageError(f"{problem} {one_line(reference, 80)!r}.{near} See `pepe watch list`.")


async def pause(services: Services, watch: Watch) -> Watch:
    return await _moved(services, watch, "paused", lambda state: replace(state, status=Status.PAUSED))


async def resume(services: Services, watch: Watch) -> Watch:
    """Its next check keeps its time, so pausing and resuming is no way round the interval."""
    return await _moved(services, watch, "resumed", lambda state: replace(state, status=Status.PENDING))


async def cancel(services: Services, watch: Watch) -> Watch:
    """Also gives up on a text that is still owed."""
    store = Watches(services.database)

    def end(stored: State) -> State | None:
        return cancelled(state) if (state := _as_it_stands(services, watch.id, stored)).active else None

    if changed := await store.change(watch.id, end):
        await results.withdraw(services, key_of(watch.id, changed.state))
    return changed or _ended(store.get(watch.id) or watch, "cancelled")


def cancelled(state: State) -> State:
    error = state.delivery_error or ("The watch was cancelled first." if state.deliver_at is not None else None)
    return replace(state, status=Status.CANCELLED, deliver_at=None, delivery_error=error)


async def _moved(services: Services, watch: Watch, verb: str, how: Callable[[State], State]) -> Watch:
    store = Watches(services.database)
    changed = await store.change(watch.id, lambda state: how(state) if state.status in OPEN else None)
    return changed or _ended(store.get(watch.id) or watch, verb)


def _ended(watch: Watch, verb: str) -> NoReturn:
    raise UsageError(f"Watch {watch.id} is {watch.state.status}, so it cannot be {verb}.")


def described(services: Services, agent: Agent, watch: Watch) -> dict[str, Any]:
    """The public form, with secrets masked."""
    terms, state = watch.terms, watch.state
    delivery = "pending" if state.deliver_at is not None else "failed" if state.delivery_error else "delivered"
    fields = {
        "id": watch.id,
        "agent": agent.handle,
        "status": state.status.value,
        "trigger": "probe" if terms.probe_command else "agent",
        "notify": "agent" if terms.compose_prompt else "template",
        **vars(terms),
        "created_at": watch.created_at,
        "next_check_at": state.check_at if state.status is Status.PENDING else None,
        **{key: getattr(state, key) for key in ("checks", "checked_at", "last_result", "run_id", "text")},
        "delivery": state.text and delivery,
        "delivery_error": state.delivery_error,
    }
    masked: dict[str, Any] = each_text(fields, services.secrets.mask)
    return masked
