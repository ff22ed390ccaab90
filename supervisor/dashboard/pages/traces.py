"""Traces: the list of runs, and the replay of one."""

import json
import time
from collections import defaultdict
from typing import Any

from starlette.responses import PlainTextResponse, Response

from pepe.protocol.text import well_formed
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.pages import traces_events
from pepe.supervisor.dashboard.paging import fetched
from pepe.supervisor.dashboard.routing import get
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.store.ledger import Ledger, Sums
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.usage import money
from pepe.supervisor.usage.reports import Reports

EVENTS_A_PAGE = 100
_FILTERS = {"project": "project_id", "agent": "agent_id", "source": "source", "outcome": "outcome"}
_TONES = {"ok": "good", "error": "bad", "cancelled": "", "unfinished": "warn"}


def listing(visit: Visit) -> Response:
    config, traces = visit.config, visit.services.traces
    given = {name: value for name in _FILTERS if (value := well_formed(visit.query.get(name, "")))}
    columns = {_FILTERS[name]: value for name, value in given.items()}
    page = fetched(visit, lambda limit, offset: traces.latest(limit, offset, **columns))
    offered = {
        "project": choices.projects(config, "All"),
        "agent": choices.agents(config, "All"),
        "source": {"": "All", **{source: source for source in traces.sources()}},
        "outcome": {"": "All", **{outcome: outcome for outcome in _TONES}},
    }
    for name, value in given.items():
        offered[name].setdefault(value, value)  # a removed agent's runs are still listed
    sums = Ledger(visit.services.database).of_runs([trace.id for trace in page.items])
    return _page(visit, "traces/list.html", page=page, offered=offered, filtered=bool(given), sums=sums)


def replay(visit: Visit) -> Response:
    traces, trace, ledger = visit.services.traces, _trace(visit), Ledger(visit.services.database)
    page = fetched(visit, lambda limit, offset: traces.events(trace.id, limit, offset), size=EVENTS_A_PAGE)
    skipped, count = (page.number - 1) * EVENTS_A_PAGE, traces.count_events(trace.id)
    before = traces.events(trace.id, 1, skipped - 1) if skipped else []
    began = before[0]["at_ms"] if before else 0.0
    rows = traces_events.rows(page.items, skipped + 1, began, visit.services.secrets.mask)
    reports, calls = Reports(ledger, visit.config), defaultdict[tuple[str, str], Sums](Sums)
    for entry in ledger.of_run(trace.id):
        calls[entry.connection, entry.purpose] += Sums.of(entry)
    running = traces.is_running(trace.id)
    return _page(
        visit,
        "traces/replay.html",
        trace=trace,
        took=(time.time() - trace.started_at) * 1000 if running else trace.ms,
        page=page,
        rows=rows,
        axis=traces_events.Axis(began, max((event["at_ms"] for event in page.items), default=began)),
        count=count,
        last=max(1, -(-count // EVENTS_A_PAGE)),
        calls=[(reports.connection(connection), purpose, sums) for (connection, purpose), sums in calls.items()],
        total=sum(calls.values(), Sums()),
    )


def whole_event(visit: Visit) -> Response:
    """For one that the timeline has clipped."""
    trace, number = _trace(visit), int(visit.param("number"))
    found = visit.services.traces.events(trace.id, 1, number - 1) if 0 < number < 2**31 else []
    if not found:
        raise NotFound("The run has no such event.")
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in found[0].items()}
    shown = "".join(f"{name}: {text}\n" for name, text in texts.items())
    return PlainTextResponse(well_formed(visit.services.secrets.mask(shown)))


def _trace(visit: Visit) -> Trace:
    if trace := visit.services.traces.get(visit.param("id")):
        return trace
    raise NotFound("There is no such trace. Old ones are pruned, as `retention` in the config says.")


def _page(visit: Visit, template: str, **values: Any) -> Response:
    config, traces = visit.config, visit.services.traces

    def outcome(trace: Trace) -> tuple[str, str]:
        if trace.outcome == "unfinished" and traces.is_running(trace.id):
            return "running", "info"
        return trace.outcome, "warn" if trace.outcome == "ok" and trace.reason else _TONES.get(trace.outcome, "")

    def cost(sums: Sums) -> str:
        if sums.unpriced_calls and not sums.billable_cost:
            return "no price"
        return f"{'over ' * bool(sums.unpriced_calls)}{money.rounded(sums.billable_cost)} {config.document.currency}"

    return visit.page(
        template,
        outcome=outcome,
        cost=cost,
        agent_of=lambda trace: config.agent_by_id(trace.project_id, trace.agent_id),
        mask=visit.services.secrets.mask,
        **values,
    )


ROUTES = (get("/traces", listing), get("/traces/{id}", replay), get("/traces/{id}/events/{number:int}", whole_event))
