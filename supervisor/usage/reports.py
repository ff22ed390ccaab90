"""Reading the ledger by period, by run and by month, under today's names."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pepe.protocol.errors import UsageError
from pepe.protocol.text import well_formed
from pepe.supervisor.config.view import Config
from pepe.supervisor.store.caps import Span
from pepe.supervisor.store.ledger import Column, Entry, Ledger, Named, Selection, Sums
from pepe.supervisor.usage import periods
from pepe.supervisor.usage.periods import Granularity

_END_OF_TIME = 2**63 - 1
STATEMENT: tuple[Column, ...] = ("agent_id", "connection", "model")

Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Line:
    """`labels` say what was summed: a period, a project and so on."""

    labels: dict[str, str | None]
    sums: Sums


@dataclass(frozen=True)
class Run:
    id: str
    calls: Sequence[Entry]

    @property
    def sums(self) -> Sums:
        return sum(map(Sums.of, self.calls), Sums())


class Reports:
    def __init__(self, ledger: Ledger, config: Config) -> None:
        self.config = config
        self.zone = periods.zone_of(config)
        self._ledger = ledger

    def select(self, project: str | None, agent: str | None = None) -> Selection:
        """By name or id, and one that was removed by its id. With neither, the default project."""
        project_id = self._project_id(project) if project else None
        if agent is None:
            return Selection(project_id or self.config.project().id)
        if agent in self._removed["agent"]:
            return Selection(project_id, agent)
        if project_id in self._removed["project"]:
            raise UsageError(f"The project {project} was removed, so give the agent's id.{self._ids('agent', agent)}")
        try:
            found = self.config.agent(agent, project)
        except UsageError as error:
            raise UsageError(f"{error}{self._ids('agent', agent.rpartition('/')[2])}") from None
        return Selection(found.project.id, found.id)

    def name(self, kind: Named, id_: str) -> str:
        """One that was removed shows its id too, so that it never passes for a namesake."""
        return self._present[kind].get(id_) or f"{self._removed[kind].get(id_, kind)} (removed, {id_})"

    def connection(self, stored: str) -> str:
        project_id, own, name = stored.rpartition("/")
        return f"{self.name('project', project_id)}/{name}" if own else name

    def owners(self, project_id: str | None, agent_id: str | None) -> dict[str, str | None]:
        return {
            "project": project_id and self.name("project", project_id),
            "project_id": project_id,
            "agent": agent_id and self.name("agent", agent_id),
            "agent_id": agent_id,
        }

    def by_period(self, selection: Selection, granularity: Granularity, limit: int) -> Iterator[Line]:
        """The latest periods that have calls, newest first, with a line for each project."""
        ends = _END_OF_TIME
        for _ in range(limit):
            if (latest := self._ledger.latest_before(selection, ends)) is None:
                return
            starts = periods.start_of(latest, self.zone, granularity)
            period = periods.label(latest, self.zone, granularity)
            yield from _in_order(
                Line({"period": period, **self.owners(project_id, selection.agent_id)}, sums)
                for (project_id,), sums in self._ledger.sums(selection, starts, ends, ["project_id"])
            )
            ends = starts

    def statement(self, selection: Selection, month: Span) -> list[Line]:
        """A line for each agent, connection and model."""
        return self.statement_of(selection, month, self._ledger.sums(selection, *month, STATEMENT))

    def statement_of(self, selection: Selection, month: Span, groups: Iterable[tuple[Key, Sums]]) -> list[Line]:
        period = periods.label(month[0], self.zone, Granularity.MONTH)
        lines = []
        for (agent_id, connection, model), sums in groups:
            called = {"connection": connection and self.connection(connection), "model": model}
            lines.append(Line({"month": period, **self.owners(selection.project_id, agent_id), **called}, sums))
        return _in_order(lines)

    def runs(self, selection: Selection, limit: int) -> list[Run]:
        return [Run(run_id, self._ledger.of_run(run_id)) for run_id in self._ledger.latest_runs(selection, limit)]

    def run(self, reference: str, selection: Selection) -> Run:
        """By its id or the start of that; `last` is the latest of the selection."""
        if reference == "last":
            found = self._ledger.latest_runs(selection, 1)
        else:
            found = self._ledger.runs_starting_with(well_formed(reference).lower())
        if len(found) != 1:
            problem = "Several runs match" if found else "No model call is on record for the run"
            raise UsageError(f"{problem} {reference!r}. See `pepe usage runs`.")
        return Run(found[0], self._ledger.of_run(found[0]))

    def _project_id(self, reference: str) -> str:
        if reference in self._removed["project"]:
            return reference
        try:
            return self.config.project(reference).id
        except UsageError as error:
            raise UsageError(f"{error}{self._ids('project', reference)}") from None

    def _ids(self, kind: Named, name: str) -> str:
        ids = [id_ for id_, last in self._removed[kind].items() if last.lower() == name.lower()]
        return f" For the removed {kind} of that name, use {' or '.join(ids)}." if ids else ""

    @cached_property
    def _present(self) -> dict[Named, dict[str, str]]:
        config = self.config
        staffed = {agent.project.id for agent in config.agents}
        agents = list(config.agents)
        for project in config.projects:
            if project.id not in staffed:
                with suppress(UsageError):
                    agents.append(config.default_agent(project))  # the stand-in
        return {
            "project": {project.id: project.name for project in config.projects},
            "agent": {agent.id: agent.name for agent in agents},
        }

    @cached_property
    def _removed(self) -> dict[Named, dict[str, str]]:
        return {
            kind: {id_: name for id_, name in self._ledger.names(kind).items() if id_ not in present}
            for kind, present in self._present.items()
        }


def _in_order(lines: Iterable[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: [(label or "").lower() for label in line.labels.values()])
