"""Schedules, their runs, and watches."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import PlainTextResponse, Response

from pepe.protocol.errors import UsageError
from pepe.protocol.text import clip
from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.config.view import Agent, Scope
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import MASKED, Form
from pepe.supervisor.dashboard.pages.schedules_forms import form_for, stored
from pepe.supervisor.dashboard.paging import fetched
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.delivery import targets
from pepe.supervisor.flows import library as flows
from pepe.supervisor.graphs import library as graphs
from pepe.supervisor.graphs.inputs import input_warnings
from pepe.supervisor.schedule import describing, firing, foresight, history, jobs, watches
from pepe.supervisor.schedule.attempt import Described
from pepe.supervisor.schedule.kinds import FLOW, GRAPH, KINDS, PROMPT
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Firing, Job, Schedules, Work
from pepe.supervisor.store.watches import Watch, Watches

_ROWS = 20
_RESULT_CHARACTERS = 4000


def listing(visit: Visit) -> Response:
    services = visit.services
    page = fetched(visit, Schedules(services.database).page)
    watch_page = fetched(visit, Watches(services.database).page, "watches", _ROWS)
    return visit.page(
        "schedules/list.html",
        page=page,
        rows=[(job, describing.job_json(services, job)) for job in page.items],
        watch_page=watch_page,
        watches=[
            (one, watches.described(services, agent, one)) for agent, one in watches.owned(services, watch_page.items)
        ],
    )


def new(visit: Visit, form: Form | None = None) -> Response:
    agent, work, works = _chosen(visit)
    form = form or _new_form(visit, agent, work)
    chosen = next(key for key, (one, _) in works.items() if one == work)
    return visit.page(
        "schedules/new.html",
        form.status,
        form=form,
        agent=agent,
        agents=choices.agents(visit.config),
        works={key: label for key, (_, label) in works.items()},
        chosen=chosen,
    )


async def add(visit: Visit) -> Response:
    agent, work, _ = await asyncio.to_thread(_chosen, visit)
    if (form := await asyncio.to_thread(_new_form, visit, agent, work)).bind(visit):
        given = form.values
        with form.blaming():
            job = await jobs.add(
                visit.services,
                agent,
                replace(work, text=given.get("text") or ""),
                given["schedule"],
                name=given["name"],
                timezone=given["timezone"],
                deliver=given["deliver"] or targets.LOG,
                allow=given["allow"],
                model=given.get("model"),
                overlap=given["overlap"],
            )
            return _done(visit, job, "Added")
    return await asyncio.to_thread(new, visit, form)


def times(visit: Visit) -> Response:
    """For a form that is being typed in, so a fault is an answer like any other."""
    schedule, timezone = (visit.query.get(name, "").strip() for name in ("schedule", "timezone"))
    try:
        return PlainTextResponse(describing.foreseen(visit.config, schedule, timezone, time.time()) if schedule else "")
    except UsageError as error:
        return PlainTextResponse(str(error))


def show(visit: Visit, form: Form | None = None) -> Response:
    services, job = visit.services, _job(visit)
    agent, described = _work_of(visit, job)
    warnings = list(foresight.warnings(services, job))
    if described and described.graph:
        warnings += input_warnings(described.graph, job.terms.work.text, "an input")
    upcoming: list[int] = []
    try:
        upcoming = describing.upcoming(job) if agent else []
    except UsageError as error:
        warnings.append(str(error))
    page = fetched(visit, partial(history.of, services, job), size=_ROWS)
    return visit.page(
        "schedules/schedule.html",
        form.status if form else 200,
        job=job,
        name=services.secrets.mask(job.name),
        agent=agent,
        described=described,
        table=jobs.timetable(job),
        upcoming=upcoming,
        warnings=list(map(services.secrets.mask, warnings)),
        page=page,
        runs=[_run(visit, job, row) for row in page.items],
        form=form or (agent and _edit_form(visit, agent, job, described)),
    )


async def save(visit: Visit) -> Response:
    job = await asyncio.to_thread(_job, visit)
    agent, (_, described) = jobs.require_agent(visit.config, job), await asyncio.to_thread(_work_of, visit, job)
    if (form := await asyncio.to_thread(_edit_form, visit, agent, job, described)).bind(visit):
        if not form.changes:
            return visit.done(url("schedules", job.id), "Nothing was changed.")
        with form.blaming():
            form.check(shown := stored(_masked(visit, job), described))
            whole = stored(job, described)
            if lost := [key for key, new in form.changes.items() if shown[key] != whole[key] and MASK in str(new)]:
                form.errors |= dict.fromkeys(lost, MASKED)
                return await asyncio.to_thread(show, visit, form)
            given: dict[str, Any] = {key: "" if value is None else value for key, value in form.changes.items()}
            return _done(visit, await jobs.edit(visit.services, job, jobs.Edit(**given)), "Updated")
    return await asyncio.to_thread(show, visit, form)


async def run(visit: Visit) -> Response:
    job = await asyncio.to_thread(_job, visit)
    project = jobs.require_agent(visit.config, job).project
    visit.site.turns.start(visit.config, project, history.run_now(visit.services, job))
    return visit.done(url("schedules", job.id), "Started a run. It shows in the history, and goes on if you leave.")


async def enable(visit: Visit) -> Response:
    return _done(visit, await jobs.enable(visit.services, await asyncio.to_thread(_job, visit)), "Enabled")


async def disable(visit: Visit) -> Response:
    await jobs.disable(visit.services, job := await asyncio.to_thread(_job, visit))
    return _done(visit, job, "Disabled")


async def remove(visit: Visit) -> Response:
    await jobs.remove(visit.services, job := await asyncio.to_thread(_job, visit))
    return visit.done(url("schedules"), f"Removed the schedule {job.name}.")


async def change_watch(change: Callable[[Services, Watch], Awaitable[Watch]], visit: Visit) -> Response:
    if (watch := await asyncio.to_thread(Watches(visit.services.database).get, visit.param("id"))) is None:
        raise NotFound("There is no such watch.")
    watch = await change(visit.services, watch)
    return visit.done(url("schedules"), f"Watch {watch.id} is {watch.state.status}.")


def _chosen(visit: Visit) -> tuple[Agent, Work, dict[str, tuple[Work, str]]]:
    """The agent and the work that the query names, and all that the agent could run, each with its label."""
    services, config, named = visit.services, visit.config, visit.query.get("agent")
    agent = (
        choices.agent_with(config, named)
        if named
        else config.find_default_agent(config.project()) or config.answering[0]
    )
    works = {PROMPT: (Work(PROMPT), "A prompt")}
    works |= {
        one.id: (Work(FLOW, id=one.id), f"The flow {one.name}") for _, one in flows.listed(services, Scope.of(agent))
    }
    works |= {
        one.id: (Work(GRAPH, id=one.id), f"The graph {one.graph.name}") for one in graphs.listed(services, agent=agent)
    }
    wanted = visit.query.get("work", PROMPT)
    if wanted not in works and visit.request.method == "POST":
        raise NotFound("That flow or graph has been removed, so no schedule was added.")
    return agent, works.get(wanted, works[PROMPT])[0], works


def _new_form(visit: Visit, agent: Agent, work: Work) -> Form:
    described = None if work.kind == PROMPT else KINDS[work.kind].describe(visit.services, agent, work)
    return form_for(visit.config, agent, work.kind, described)


def _edit_form(visit: Visit, agent: Agent, job: Job, described: Described | None) -> Form:
    return form_for(visit.config, agent, job.terms.work.kind, described, _masked(visit, job))


def _masked(visit: Visit, job: Job) -> Job:
    """As `pepe cron list` shows it. A field that is not touched is not written, so it keeps what is masked."""
    mask, work = visit.services.secrets.mask, job.terms.work
    return replace(job, name=mask(job.name), terms=replace(job.terms, work=replace(work, text=mask(work.text))))


def _work_of(visit: Visit, job: Job) -> tuple[Agent | None, Described | None]:
    """Each is None once it has been removed, which the warnings tell."""
    if agent := jobs.agent_of(visit.config, job):
        with suppress(UsageError):
            return agent, KINDS[job.terms.work.kind].describe(visit.services, agent, job.terms.work)
    return agent, None


def _run(visit: Visit, job: Job, row: Firing) -> dict[str, Any]:
    mask, is_graph = visit.services.secrets.mask, job.terms.work.kind == GRAPH
    return {
        "row": row,
        "text": clip(mask(row.report.text), _RESULT_CHARACTERS),
        "notes": list(map(mask, firing.remarks(row))),
        "delivery_error": mask(row.delivery_error or ""),
        "link": row.run_id and (url("graphs", "runs", row.run_id) if is_graph else url("traces", row.run_id)),
    }


def _job(visit: Visit) -> Job:
    if job := Schedules(visit.services.database).job(visit.param("id")):
        return job
    raise NotFound("There is no such schedule. It may have been removed.")


def _done(visit: Visit, job: Job, said: str) -> Response:
    """Its page has the next times and the warnings."""
    return visit.done(url("schedules", job.id), f"{said} the schedule {job.name}.")


ROUTES = (
    get("/schedules", listing),
    get("/schedules/new", new),
    post("/schedules/new", add),
    get("/schedules/times", times),
    get("/schedules/{id}", show),
    post("/schedules/{id}", save),
    *(post(f"/schedules/{{id}}/{action.__name__}", action) for action in (run, enable, disable, remove)),
    *(
        post(f"/schedules/watches/{{id}}/{change.__name__}", partial(change_watch, change))
        for change in (watches.pause, watches.resume, watches.cancel)
    ),
)
