"""How `pepe usage` shows what it has read, as tables or as JSON."""

from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

from pepe.cli import terminal
from pepe.supervisor.store.ledger import Entry, Sums
from pepe.supervisor.usage import export, money, periods
from pepe.supervisor.usage.accounts import Standing
from pepe.supervisor.usage.reports import Line, Reports, Run

Fields = dict[str, Any]

NOTHING = "No model call is on record for that."


def overview(reports: Reports, lines: Sequence[Line], standings: Sequence[Standing], as_json: bool) -> None:
    if as_json:
        found = [{**line.labels, **_figures(line.sums)} for line in lines]
        caps = [_standing(standing, reports.zone) for standing in standings]
        terminal.answer_json({**_units(reports), "periods": found, "caps": caps})
        return
    if lines:
        rows = [((line.labels["period"], line.labels["project"]), line.sums) for line in lines]
        _sums_table(reports, ("period", "project"), rows)
    else:
        terminal.say(NOTHING)
    if standings:
        terminal.write(terminal.answers(), "\n" if lines else "")
        header = ("project", "tier", f"spent {_currency(reports)}", "budget", "messages", "limit", "since")
        terminal.table(header, (_standing_row(standing, reports.zone) for standing in standings))


def runs(reports: Reports, found: Sequence[Run], as_json: bool) -> None:
    if as_json:
        terminal.answer_json({**_units(reports), "runs": [_run(reports, run) for run in found]})
    elif found:
        rows = [(_run_cells(reports, run), run.sums) for run in found]
        _sums_table(reports, ("id", "time", "project", "agent", "source"), rows)
    else:
        terminal.say(NOTHING)


def one_run(reports: Reports, run: Run, as_json: bool) -> None:
    if as_json:
        calls = [_call(reports, call) for call in run.calls]
        terminal.answer_json({**_units(reports), **_run(reports, run), "entries": calls})
        return
    _, _, project, agent, source = _run_cells(reports, run)
    terminal.answer(f"run {run.id}: project {project}, agent {agent}, source {source}")
    rows = [
        ((_time(call.at, reports.zone), call.purpose, reports.connection(call.connection), call.model), Sums.of(call))
        for call in run.calls
    ]
    _sums_table(reports, ("time", "purpose", "connection", "model"), rows)


def _sums_table(reports: Reports, header: Sequence[str], rows: Sequence[tuple[Sequence[object], Sums]]) -> None:
    total, currency = sum((sums for _, sums in rows), Sums()), _currency(reports)
    if len(rows) > 1:
        rows = [*rows, (("total", *[""] * (len(header) - 1)), total)]
    terminal.table(
        (*header, "calls", "input", "cached", "output", f"list {currency}", f"billable {currency}"),
        ((*cells, *_sums_cells(sums)) for cells, sums in rows),
    )
    for doubt in export.doubts(total):
        terminal.say(f"note: {doubt}")


def _sums_cells(sums: Sums) -> tuple[object, ...]:
    tokens = sums.input_tokens, sums.cached_tokens, sums.output_tokens
    return sums.calls, *tokens, money.rounded(sums.list_cost), money.rounded(sums.billable_cost)


def _run_cells(reports: Reports, run: Run) -> tuple[str, ...]:
    first = run.calls[0]
    owners = reports.owners(first.project_id, first.agent_id)
    return run.id, _time(first.at, reports.zone), owners["project"] or "-", owners["agent"] or "-", first.source


def _standing_row(standing: Standing, zone: tzinfo) -> tuple[object, ...]:
    limits, spent, messages = standing.terms.limits, standing.spent, standing.messages
    since = _time(spent.span[0], zone)
    if messages.span != spent.span:
        since += f"; messages {_time(messages.span[0], zone)}"
    return (
        standing.terms.project.name,
        standing.tier,
        money.rounded(spent.amount),
        "-" if limits.budget is None else money.exact(limits.budget),
        messages.amount,
        "-" if limits.messages is None else limits.messages,
        since,
    )


def _standing(standing: Standing, zone: tzinfo) -> Fields:
    project = standing.terms.project
    return {
        "project": project.name,
        "project_id": project.id,
        "tier": standing.tier,
        "spent": standing.spent.amount / money.UNIT,
        "budget": project.entry.budget,
        "spent_since": _iso(standing.spent.span[0], zone),
        "messages": standing.messages.amount,
        "message_limit": project.entry.message_limit,
        "messages_since": _iso(standing.messages.span[0], zone),
        "renews_at": _iso(standing.terms.limits.month[1], zone),
    }


def _run(reports: Reports, run: Run) -> Fields:
    first = run.calls[0]
    origin = {"source": first.source, "session_key": first.session_key}
    owners = reports.owners(first.project_id, first.agent_id)
    return {"id": run.id, "at": _iso(first.at, reports.zone), **owners, **origin, **_figures(run.sums)}


def _call(reports: Reports, call: Entry) -> Fields:
    return {
        "at": _iso(call.at, reports.zone),
        "purpose": call.purpose,
        "connection": reports.connection(call.connection),
        **{name: getattr(call, name) for name in ("model", "input_tokens", "cached_tokens", "output_tokens")},
        "estimated": bool(call.estimated),
        "priced": bool(call.priced),
        **_costs(call),
    }


def _figures(sums: Sums) -> Fields:
    return {**vars(sums), **_costs(sums)}


def _costs(of: Sums | Entry) -> Fields:
    return {"list_cost": of.list_cost / money.UNIT, "billable_cost": of.billable_cost / money.UNIT}


def _units(reports: Reports) -> Fields:
    return {"currency": _currency(reports), "timezone": str(reports.zone)}


def _currency(reports: Reports) -> str:
    return reports.config.document.currency


def _time(at: int, zone: tzinfo) -> str:
    return periods.local(at, zone).strftime("%Y-%m-%d %H:%M:%S")


def _iso(at: int, zone: tzinfo) -> str:
    return periods.local(at, zone).isoformat()
