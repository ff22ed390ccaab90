"""Graphs and their runs: waiting questions, drawings, starting and cancelling."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from starlette.responses import Response

from pepe.protocol.errors import UsageError
from pepe.protocol.text import clip, well_formed
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages.graphs_layout import START, laid_out
from pepe.supervisor.dashboard.paging import Paged, fetched, paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import NotFound, Notice, Visit
from pepe.supervisor.graphs import describing, library, runs
from pepe.supervisor.graphs.continuing import check_allowed
from pepe.supervisor.graphs.definition import edges_of, texts_of
from pepe.supervisor.graphs.inputs import input_references, input_warnings
from pepe.supervisor.graphs.library import StoredGraph
from pepe.supervisor.graphs.questions import Decision
from pepe.supervisor.graphs.records import Conflict, Run, Status, Step, Terms, Wait
from pepe.supervisor.graphs.starting import checked_target, operators_terms

_QUESTIONS, _ROWS = 10, 20
_SHOWN_CHARACTERS = 20_000
_STATES = {
    Status.RUNNING: ("running", "info"),
    Status.WAITING_HUMAN: ("waiting", "warn"),
    Status.DONE: ("done", "good"),
    Status.FAILED: ("failed", "bad"),
    Status.CANCELLED: ("cancelled", ""),
}


def listing(visit: Visit) -> Response:
    graphs = fetched(visit, lambda limit, offset: library.page(visit.services, limit, offset), "graphs", _ROWS)
    waiting = _runs(visit, "waiting", _QUESTIONS, status=Status.WAITING_HUMAN)
    latest = _runs(visit, "page", _ROWS, status=visit.query.get("status"))
    return _page(visit, "graphs/list.html", graphs=graphs, waiting=waiting, runs=latest)


def show_graph(visit: Visit, form: Form | None = None) -> Response:
    stored = _graph(visit)
    graph, form = stored.graph, form or _start_form(stored)
    return _page(
        visit,
        "graphs/graph.html",
        form.status,
        stored=stored,
        form=form,
        layout=laid_out(graph),
        nodes=paged(visit, graph.nodes, "nodes"),
        agent_of=lambda node: graph.agent(visit.config, node),
        edges_of=edges_of,
        texts_of=texts_of,
        runs=_runs(visit, "page", _ROWS, graph_id=stored.id, status=visit.query.get("status")),
    )


def show_run(visit: Visit, status: int = 200, form: Form | None = None, unused: str = "") -> Response:
    """`unused` is an answer that came too late. It is shown apart, so that it is not sent for the next question."""
    services, run = visit.services, _run(visit)
    steps = runs.history(services, run.id)[: run.steps]  # one that is running may have gone on since
    path = [START, *describing.path(run, steps)]
    return _page(
        visit,
        "graphs/run.html",
        status,
        run=run,
        steps=steps,
        form=form,
        unused=unused,
        stored=library.by_id(services, run.graph_id),
        layout=laid_out(runs.definition(services, run.id)),
        visits=Counter(path),
        taken=set(pairwise(path)),
    )


async def start(visit: Visit) -> Response:
    stored = await asyncio.to_thread(_graph, visit)
    if (form := _start_form(stored)).bind(visit):
        terms, warnings = await asyncio.to_thread(_terms, visit, stored, form)
        if not form.failed:
            with form.blaming("input"):
                text = form.values["input"] or ""
                run_id = await _begun(visit, stored, text, terms)
                warnings += input_warnings(stored.graph, text, "an input")
                return visit.done(url("graphs", "runs", run_id), warnings=warnings)
    return await asyncio.to_thread(show_graph, visit, form)


async def answer(visit: Visit) -> Response:
    """The words of an answer, or the value with which to skip a node."""
    run = await asyncio.to_thread(_run, visit)
    form, stale = _answer_form(run), visit.value("stop") != runs.stop_of(run)
    # What is stale goes on to be refused for that, whatever the present question would make of it.
    if form.bind(visit) or stale:
        with form.blaming("answer"):
            typed = form.values.get("answer") or ""
            return await _resume(visit, run, f"{Decision.SKIP} {typed}" if run.waits_for is Wait.DECISION else typed)
    return await asyncio.to_thread(show_run, visit, form.status, form)


async def decide(visit: Visit) -> Response:
    """With no decision, a report that failed is sent again."""
    return await _resume(visit, await asyncio.to_thread(_run, visit), visit.value("decision"))


async def cancel(visit: Visit) -> Response:
    run = await asyncio.to_thread(_run, visit)
    try:
        await runs.cancel(visit.services, run.id)
    except Conflict as conflict:
        return await _too_late(visit, conflict)
    return visit.done(url("graphs", "runs", run.id), "Cancelled. What its nodes have done is not undone.")


async def _resume(visit: Visit, run: Run, words: str) -> Response:
    """The answer is stored, and the server then takes the run up as it does any that has no process."""
    try:
        await runs.resume(visit.services, run.id, words, hand_off=True, stop=visit.value("stop"))
    except Conflict as conflict:
        return await _too_late(visit, conflict)
    return visit.done(url("graphs", "runs", run.id), "Your answer is taken." if words else "")


async def _too_late(visit: Visit, conflict: Conflict) -> Response:
    visit.tell(Notice("bad", str(conflict)))
    return await asyncio.to_thread(show_run, visit, 409, None, visit.value("answer"))


async def _begun(visit: Visit, stored: StoredGraph, text: str, terms: Terms) -> str:
    """Returns the run's id as soon as it is stored. The run is one of the server's turns, and outlives the request."""
    config, first = visit.config, asyncio.Future[str]()

    def on_step(step: Step) -> None:
        if not first.done():
            first.set_result(step.run_id)

    going = runs.start(visit.services, stored, text, terms, on_step)
    task = visit.site.turns.start(config, config.find_project(stored.project_id) or config.project(), going)
    endings: list[asyncio.Future[Any]] = [first, task]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    return first.result() if first.done() else task.result().id


def _terms(visit: Visit, stored: StoredGraph, form: Form) -> tuple[Terms, list[str]]:
    """What is wrong with them is left in the form."""
    terms, warnings = operators_terms(None, form.values["allow"], unattended=True), list[str]()
    if (owner := stored.graph.agent(visit.config)) is None:
        form.error = "The agent that owned this graph was removed, so it cannot run."
        return terms, warnings
    with form.blaming("allow"):
        check_allowed(visit.config, stored.graph, terms)
    if form.values["deliver"]:
        with form.blaming("deliver"):
            target, warnings = checked_target(visit.services, owner, stored.graph, form.values["deliver"])
            terms = replace(terms, deliver=target)
    return terms, warnings


def _start_form(stored: StoredGraph) -> Form:
    read = "What its nodes read as `{{input}}`." if input_references(stored.graph) else "No node of it reads an input."
    fields = [
        Field("input", "Input", Kind.AREA, read),
        Field("allow", "Allowed tools", Kind.LIST, "Nobody is asked during the run. These are approved for all of it."),
        Field("deliver", "Also deliver to", help="A chat for its questions and result.", placeholder="PROVIDER:CHAT"),
    ]
    return Form("start", fields)


def _answer_form(run: Run) -> Form:
    if run.waits_for is Wait.DECISION:
        return Form(run.id, [Field("answer", "Or skip it, with this as its value", placeholder="Optional")])
    return Form(run.id, [Field("answer", "Your answer", Kind.AREA, required=True)])


def _graph(visit: Visit) -> StoredGraph:
    if stored := library.by_id(visit.services, visit.param("id")):
        return stored
    raise NotFound("There is no such graph. It may have been removed.")


def _run(visit: Visit) -> Run:
    try:
        return runs.find(visit.services, visit.param("id"))
    except UsageError as error:
        raise NotFound(str(error)) from None


def _runs(visit: Visit, key: str, size: int, *, status: str | None, graph_id: str | None = None) -> Paged[Run]:
    def fetch(limit: int, offset: int) -> Sequence[Run]:
        wanted = status and well_formed(status)
        return runs.listed(visit.services, graph_id=graph_id, status=wanted, limit=limit, offset=offset)

    return fetched(visit, fetch, key, size)


def _page(visit: Visit, template: str, status: int = 200, **values: Any) -> Response:
    config, mask = visit.config, visit.services.secrets.mask
    shared: Mapping[str, Any] = {
        "states": _STATES,
        "statuses": {"": "All", **{state.value: label for state, (label, _) in _STATES.items()}},
        "handle": lambda record: describing.handle(config, record),
        "answer_form": _answer_form,
        "stop_of": runs.stop_of,
        "mask": mask,
        "shown": lambda text: clip(mask(text or ""), _SHOWN_CHARACTERS),
    }
    return visit.page(template, status, **shared, **values)


ROUTES = (
    get("/graphs", listing),
    get("/graphs/runs/{id}", show_run),
    post("/graphs/runs/{id}/answer", answer),
    post("/graphs/runs/{id}/decide", decide),
    post("/graphs/runs/{id}/cancel", cancel),
    get("/graphs/{id}", show_graph),
    post("/graphs/{id}", start),
)
