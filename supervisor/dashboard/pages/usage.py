"""Usage: a month's spend by project and day, against the caps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from pepe.protocol.errors import UsageError
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.pages.usage_plot import Day, Plot
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.store.caps import Cap, Span, Total
from pepe.supervisor.store.ledger import Column, Selection, Sums
from pepe.supervisor.usage import export, money, periods
from pepe.supervisor.usage.daily import DailySums, merged
from pepe.supervisor.usage.periods import Granularity
from pepe.supervisor.usage.reports import STATEMENT, Key, Reports
from pepe.supervisor.usage.terms import Terms, after_reset

_NAMED_SERIES = 4
_MONTHS_OFFERED = 24


@dataclass(frozen=True)
class Caps:
    """`spent` is what counts toward the budget, if there is one."""

    terms: Terms
    spent: Total | None
    messages: Total


class Month:
    """The month and the project that a request names."""

    def __init__(self, visit: Visit) -> None:
        self._visit, self._ledger, self._now = visit, visit.services.accounts.ledger, periods.now()
        self.reports = Reports(self._ledger, visit.config)
        self.zone, self.currency = self.reports.zone, self.reports.config.document.currency
        present, named = periods.month_of(self._now, self.zone), visit.query.get("month")
        self.span = periods.month_named(named, self.zone) if named else present
        self.current, self.name = self.span == present, self.label(self.span[0])
        self.days = periods.days_of(self.span, self.zone)
        try:
            self.selection = self.reports.select(project) if (project := visit.query.get("project")) else Selection()
        except UsageError as error:
            raise NotFound(str(error)) from None

    def label(self, at: int) -> str:
        return periods.label(at, self.zone, Granularity.MONTH)

    def day(self, at: int) -> str:
        return periods.label(at, self.zone, Granularity.DAY)

    def sums(self, span: Span, by: tuple[Column, ...]) -> Mapping[Key, Sums]:
        return self._visit.memory.part(DailySums).of(self._ledger, self.selection, span, by)

    def caps(self, project_id: str, sums: Sums) -> Caps | None:
        """None for a project that was removed."""
        config, accounts = self.reports.config, self._visit.services.accounts
        if (project := config.find_project(project_id)) is None or project.id != project_id:
            return None
        terms = Terms(config, project, self.span[0])
        spent = accounts.counted(terms, Cap.BUDGET, sums.billable_cost) if terms.has_budget else None
        return Caps(terms, spent, accounts.counted(terms, Cap.MESSAGES))

    def offered(self) -> dict[str, str]:
        """This month, the latest that have calls, and the one on show."""
        ends, names = periods.month_of(self._now, self.zone)[0], set[str]()
        while len(names) < _MONTHS_OFFERED and (latest := self._ledger.latest_before(Selection(), ends)) is not None:
            names.add(self.label(latest))
            ends = periods.month_of(latest, self.zone)[0]
        names |= {self._visit.query.get("month", "")} - {""}
        return {"": "This month", **{name: name for name in sorted(names, reverse=True)}}

    def plot(self, parts: Sequence[Sequence[int]], series: Sequence[str], caps: Caps | None = None) -> Plot:
        reset = caps.spent.span[0] if caps and caps.spent and caps.spent.span != self.span else None
        days, running = [], 0
        for (starts, ends), amounts in zip(self.days, parts, strict=True):
            running += sum(amounts)
            if resets := reset is not None and starts <= reset < ends:
                running = Sums.total(self.sums((reset or starts, ends), STATEMENT).values()).billable_cost
            begun = starts <= self._now or any(amounts)
            days.append(Day(self.day(starts), amounts, running if begun else None, resets))
        return Plot(days, series, caps.terms.limits.budget if caps else None)


def usage(visit: Visit) -> Response:
    month = Month(visit)
    project_id = month.selection.project_id
    days = [month.sums(day, STATEMENT if project_id else ("project_id",)) for day in month.days]
    daily = [Sums.total(day.values()) for day in days]
    total, projects = Sums.total(daily), choices.projects(visit.config, "All")
    if project_id:
        projects[project_id] = month.reports.name("project", project_id)
    return visit.page(
        "usage/project.html" if project_id else "usage/all.html",
        month=month,
        money=money,
        total=total,
        daily=daily,
        doubts=export.doubts(total),
        projects=projects,
        **(_of_project(visit, month, project_id, days, daily) if project_id else _of_all(visit, month, days)),
    )


def _of_all(visit: Visit, month: Month, days: Sequence[Mapping[Key, Sums]]) -> dict[str, Any]:
    sums = {project.id: Sums() for project in month.reports.config.projects}
    sums |= {str(key[0]): found for key, found in merged(days).items()}
    names = {id_: month.reports.name("project", id_) for id_ in sums}
    ranked = sorted(sums, key=lambda id_: (-sums[id_].billable_cost, -sums[id_].calls, names[id_].lower()))
    spending = [id_ for id_ in ranked if sums[id_].billable_cost]
    series = [(names[id_], [id_]) for id_ in spending]
    if len(series) > _NAMED_SERIES + 1:
        series[_NAMED_SERIES:] = [(f"{len(series) - _NAMED_SERIES} others", spending[_NAMED_SERIES:])]
    parts = [[sum(day[id_,].billable_cost for id_ in ids if (id_,) in day) for _, ids in series] for day in days]
    page = paged(visit, ranked)
    return {
        "plot": month.plot(parts, [name for name, _ in series]),
        "page": page,
        "rows": [(id_, names[id_], sums[id_], month.caps(id_, sums[id_])) for id_ in page.items],
    }


def _of_project(
    visit: Visit, month: Month, project_id: str, days: Sequence[Mapping[Key, Sums]], daily: Sequence[Sums]
) -> dict[str, Any]:
    caps = month.caps(project_id, Sums.total(daily))
    lines = month.reports.statement_of(month.selection, month.span, merged(days).items())
    return {
        "project_id": project_id,
        "caps": caps,
        "plot": month.plot([[sums.billable_cost] for sums in daily], [], caps),
        "page": paged(visit, sorted(lines, key=lambda line: -line.sums.billable_cost)),
    }


def download(visit: Visit) -> Response:
    month, kinds = Month(visit), {"csv": "text/csv", "md": "text/markdown"}
    if (kind := visit.query.get("format", "")) not in kinds or month.selection.project_id is None:
        raise UsageError("A statement needs a project, and the format csv or md.")
    format_, name = export.Format(kind), month.reports.name("project", month.selection.project_id)
    text = export.as_text(
        format_, month.reports.statement(month.selection, month.span), month.reports, name, month.name
    )
    saved = f"usage-{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')}-{month.name}.{kind}"
    headers = {"Content-Disposition": f'attachment; filename="{saved}"'}
    return Response(text.encode(format_.encoding), headers=headers, media_type=kinds[kind])


async def reset(visit: Visit) -> Response:
    config = visit.config
    project = choices.project_with(config, visit.param("id"))
    if (cap := next((cap for cap in Cap if cap == visit.param("cap")), None)) is None:
        raise NotFound("There is no such cap.")
    before = await visit.services.accounts.reset(config, project, cap)
    return visit.done(url("usage", project=project.id), after_reset(config, project, cap, before))


ROUTES = (get("/usage", usage), get("/usage/export", download), post("/usage/{id}/reset/{cap}", reset))
