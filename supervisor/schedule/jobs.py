"""Adding, finding and changing schedules. Commands and the chat tool share these."""

import asyncio
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.text import one_line, well_formed
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Agent, Config, Scope, split_handle
from pepe.supervisor.delivery import targets
from pepe.supervisor.schedule.attempt import WITHHELD
from pepe.supervisor.schedule.kinds import FLOW, KINDS, PROMPT
from pepe.supervisor.schedule.timetable import Timetable
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Job, Schedules, Terms, Work
from pepe.supervisor.tools.registry import listed_by

MOST_BY_CHAT = 50
NAME_CHARACTERS = 100
TEXT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Edit:
    """None leaves a thing as it is. An empty name, time zone, model or target is as if `add` had been given none.

    `text` is the prompt, or a graph's input. `allow` replaces the approvals, and is for the work as it is now.
    """

    name: str | None = None
    schedule: str | None = None
    timezone: str | None = None
    text: str | None = None
    model: str | None = None
    deliver: str | None = None
    overlap: bool | None = None
    allow: Sequence[str] | None = None


async def add(
    services: Services,
    agent: Agent,
    work: Work,
    schedule: str,
    *,
    name: str | None = None,
    timezone: str | None = None,
    deliver: str = targets.LOG,
    allow: Sequence[str] = (),
    model: str | None = None,
    overlap: bool = False,
    by_chat: bool = False,
    outside: Collection[str] = (),
    now: float | None = None,
) -> Job:
    config, now = services.file.current(), time.time() if now is None else now
    table = Timetable.checked(schedule, default_timezone(config) if timezone is None else timezone, now)
    work = _with_text(work, work.text)
    described = await asyncio.to_thread(KINDS[work.kind].describe, services, agent, work)
    _check_allowed(agent, allow, described.tools)
    terms = Terms(
        work,
        targets.check(services, agent, deliver, by_chat=by_chat),
        None if model is None else _model(config, agent, work, model),
        overlap,
        list(allow),
        described.digest,
        sorted(outside),
    )
    name = _name(name or "") or described.title
    job = Job(
        f"cron_{os.urandom(6).hex()}",
        agent.project.id,
        agent.id,
        name,
        table.expression,
        table.timezone,
        by_chat,
        now,
        table.after(now),
        None,
        terms,
    )
    most = config.document.schedules.max_per_project
    if not await Schedules(services.database).add(job, most, MOST_BY_CHAT):
        limit = f"{most:,} (schedules.max_per_project)" + (f", of which {MOST_BY_CHAT} by chat" if by_chat else "")
        raise UsageError(f"Project {agent.project.name} has all the schedules it may: {limit}. Remove one first.")
    return job


async def edit(services: Services, job: Job, change: Edit, now: float | None = None) -> Job:
    """Refused if it is no longer defined as in `job`. Its history stays, and a run under way keeps its old terms.

    A new timetable counts from now, and never from before the last due time, so none comes round again.
    """
    store, now = Schedules(services.database), time.time() if now is None else now
    wanted = await asyncio.to_thread(_edited, services, job, change, now)
    # It may fire, or be disabled, meanwhile. Neither is in the way of an edit.
    while (stored := await asyncio.to_thread(store.job, job.id)) and _definition(stored) == _definition(job):
        next_at = stored.next_at
        if next_at is not None and timetable(wanted) != timetable(stored):
            next_at = timetable(wanted).after(max(now, stored.last_due_at or 0))
        if await store.rewrite(stored, changed := replace(wanted, next_at=next_at, last_due_at=stored.last_due_at)):
            return changed
    raise PepeError(f"{job.id} was changed or removed meanwhile. Try again.")


def _edited(services: Services, job: Job, change: Edit, now: float) -> Job:
    """Only what is given is checked, so that one fault can be mended while another stands."""
    config, terms = services.file.current(), job.terms
    agent = require_agent(config, job)
    if change.schedule is not None or change.timezone is not None:
        zone = job.timezone if change.timezone is None else change.timezone or default_timezone(config)
        table = Timetable.checked(job.expression if change.schedule is None else change.schedule, zone, now)
        job = replace(job, expression=table.expression, timezone=table.timezone)
    if change.text is not None:
        if terms.work.kind == FLOW:
            raise UsageError("A flow takes no prompt or input.")
        terms = replace(terms, work=_with_text(terms.work, change.text))
    if change.model is not None:
        terms = replace(terms, model=_model(config, agent, terms.work, change.model) if change.model else None)
    if change.deliver is not None:
        terms = replace(
            terms, deliver=targets.check(services, agent, change.deliver or targets.LOG, by_chat=job.by_chat)
        )
    if change.overlap is not None:
        terms = replace(terms, overlap=change.overlap)
    name = job.name if change.name is None else _name(change.name)
    if change.text is not None or change.allow is not None or not name:
        described = KINDS[terms.work.kind].describe(services, agent, terms.work)
        name = name or described.title
        if change.allow is not None:
            _check_allowed(agent, [tool for tool in change.allow if tool not in terms.allow], described.tools)
            terms = replace(terms, allow=list(dict.fromkeys(change.allow)), approved=described.digest)
    return replace(job, name=name, terms=terms)


def _definition(job: Job) -> tuple[object, ...]:
    return job.name, job.expression, job.timezone, job.terms


def default_timezone(config: Config) -> str:
    return config.document.timezone or "UTC"


def allowable(agent: Agent, used: Sequence[str]) -> list[str]:
    """`used` are the tools of the work."""
    return [name for name in dict.fromkeys([*listed_by(agent), *used]) if name not in WITHHELD]


def timetable(job: Job) -> Timetable:
    return Timetable(job.expression, job.timezone)


def agent_of(config: Config, job: Job) -> Agent | None:
    return config.agent_by_id(job.project_id, job.agent_id)


def require_agent(config: Config, job: Job) -> Agent:
    if agent := agent_of(config, job):
        return agent
    raise UsageError(f"The agent of {job.id} has been removed. Remove the schedule too: `pepe cron remove {job.id}`.")


def listed(services: Services, scope: Scope) -> list[Job]:
    ids = (owner.id if owner else None for owner in (scope.project, scope.agent))
    return Schedules(services.database).jobs(*ids)


def find(services: Services, scope: Scope, reference: str) -> Job:
    """By its id, or by a name that no other in the scope has."""
    job = Schedules(services.database).job(well_formed(reference))
    if job and _is_in(job, scope):
        return job
    known = listed(services, scope)
    named = [job for job in known if job.name.lower() == reference.lower()]
    # What a removed agent left behind must not take the name from its successor's schedule.
    named = [job for job in named if agent_of(services.file.current(), job)] or named
    if len(named) == 1:
        return named[0]
    said = repr(one_line(reference, 80))
    if named:
        ids = ", ".join(job.id for job in named[:5])
        raise UsageError(f"{len(named)} schedules are called {said}. Give an id: {ids}.")
    near = suggest(reference, (word for job in known[:1000] for word in (job.id, job.name)))
    raise UsageError(f"There is no schedule {said}.{near} See `pepe cron list`.")


async def enable(services: Services, job: Job, now: float | None = None) -> Job:
    """From now on: what came due while it was disabled is not caught up."""
    require_agent(services.file.current(), job)
    store = Schedules(services.database)
    while (stored := await asyncio.to_thread(store.job, job.id)) and stored.next_at is None:
        # A clock that was set back must not bring a due time round again.
        next_at = timetable(stored).after(max(time.time() if now is None else now, stored.last_due_at or 0))
        if next_at is None:
            raise UsageError(f"{job.id} is never due again.")
        await store.enable(stored, next_at)
    if stored is None:
        raise PepeError(f"{job.id} has been removed.")
    return stored


async def disable(services: Services, job: Job) -> None:
    await Schedules(services.database).disable(job.id)


async def remove(services: Services, job: Job) -> None:
    """With its history. A run that is under way goes on, and is not delivered."""
    await Schedules(services.database).remove(job.id)


async def allow(services: Services, job: Job, tools: Sequence[str]) -> Job:
    """For the work as it is now. Approvals that lapsed when it changed count again only if they are named."""
    agent, work = require_agent(services.file.current(), job), job.terms.work
    described = await asyncio.to_thread(KINDS[work.kind].describe, services, agent, work)
    _check_allowed(agent, tools, described.tools)
    kept = job.terms.allow if job.terms.approved == described.digest else ()
    terms = replace(job.terms, allow=list(dict.fromkeys([*kept, *tools])), approved=described.digest)
    return await _set_terms(services, job, terms)


async def disallow(services: Services, job: Job, tools: Sequence[str]) -> Job:
    kept = [name for name in job.terms.allow if name not in tools]
    return await _set_terms(services, job, replace(job.terms, allow=kept))


async def _set_terms(services: Services, job: Job, terms: Terms) -> Job:
    if not await Schedules(services.database).set_terms(job, terms):
        raise PepeError(f"{job.id} was changed or removed meanwhile. Try again.")
    return replace(job, terms=terms)


def _is_in(job: Job, scope: Scope) -> bool:
    pairs = ((scope.project, job.project_id), (scope.agent, job.agent_id))
    return all(owner is None or owner.id == id_ for owner, id_ in pairs)


def _check_allowed(agent: Agent, allow: Sequence[str], used: Sequence[str]) -> None:
    tools = allowable(agent, used)
    for name in allow:
        if name in WITHHELD:
            raise UsageError(f"No scheduled run has {name}, so it cannot be allowed.")
        if not is_listed(name, tools):
            near = suggest(name, tools) or f" It has: {', '.join(tools) or 'none'}."
            raise UsageError(f"{agent.handle} has no tool {one_line(name, 80)!r} to allow.{near}")


def _model(config: Config, agent: Agent, work: Work, model: str) -> str:
    if work.kind != PROMPT:
        raise UsageError(f"Only a prompt can be given a model, and this is a {work.kind}.")
    connection = config.connection(model, agent.project)
    # Without the project's name if it can be, since that may change.
    bare = split_handle(connection.name)[1]
    return bare if config.find_connection(bare, agent.project) is connection else model


def _name(given: str) -> str:
    return _within(" ".join(given.split()), NAME_CHARACTERS, "A schedule's name")


def _with_text(work: Work, text: str) -> Work:
    return replace(work, text=_within(text, TEXT_CHARACTERS, "A schedule's prompt or input"))


def _within(text: str, limit: int, what: str) -> str:
    if len(text) > limit:
        raise UsageError(f"{what} can have {limit:,} characters at most, and this has {len(text):,}.")
    return well_formed(text)
