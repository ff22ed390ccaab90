"""The end of a branch as rows of a page, with what only the traces hold: diffs, files, fallbacks. This blocks."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from pepe.protocol.text import one_line
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.exports.heading import Heading, heading_of
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.exports.transcript import Transcript, arguments_of, gist, steps
from pepe.supervisor.sessions.tree import Role, Shown, Tree
from pepe.supervisor.store.session_pages import Run, SessionPages
from pepe.supervisor.store.sessions import Entry, Record
from pepe.supervisor.usage.reports import Reports

ENTRIES = 60
Fields = dict[str, Any]

_LINES: dict[str, Callable[[Fields], str]] = {
    "fallback": "Fallback: {plugin} failed in the {slot} slot ({reason}), and the builtin took over.".format_map,
    "failover": "Failover from {from} to {to}: {reason}".format_map,
    "retry": "Asked {model} again: {reason}".format_map,
    "notice": "{text}".format_map,
}
_OF_A_CALL = ("tool_call", "tool_denied", "file", "file_changed")
_WRAPPER = re.compile(r"^<untrusted source=.*>\n|\n</untrusted>$", re.MULTILINE)


@dataclass
class Call:
    id: str
    name: str
    gist: str
    arguments: list[tuple[str, str]]
    result: str | None
    failed: bool
    events: list[Fields] = field(default_factory=list)

    def of(self, kind: str) -> list[Fields]:
        return [event for event in self.events if event["type"] == kind]


@dataclass
class Row:
    """`versions` are the entries that could stand in its place, itself among them. `before` and `after` are lines."""

    item: Shown
    calls: list[Call]
    versions: Sequence[int]
    run: Run | None
    ends_run: bool = False
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Window:
    """`older` is the entry before the first row. With `continued` the rows begin at the one that was asked for."""

    rows: list[Row]
    older: int | None
    continued: bool


class History:
    def __init__(self, visit: Visit, record: Record, mask: Mask) -> None:
        self.record = record
        self.pages = SessionPages(visit.services.database, record.session)
        self.heading: Heading = heading_of(record, Reports(visit.services.accounts.ledger, visit.config), mask)
        self._sessions = visit.services.sessions
        self._mask = mask

    def window(self, leaf: int | None, *, running: bool = False, since: int = 0) -> Window:
        path = self.pages.path(leaf, ENTRIES + 1, since)
        continued = any(entry.id == since for entry in path)
        if since and not continued:
            path = self.pages.path(leaf, ENTRIES + 1)
        if continued:
            first = [entry.id for entry in path].index(since)
        elif path and path[0].parent is not None:  # a call and its results stay on one page
            first = next((at for at in range(1, len(path)) if path[at].data.get("role") != "tool"), 1)
        else:
            first = 0
        parents, rows = {entry.id: entry.parent for entry in path}, []
        for step in steps(self.shown(path[first:], running=running)):
            calls = [
                Call(
                    call.id, call.name, gist(call), arguments_of(call), _output(result), bool(result and result.failed)
                )
                for call, result in step.calls
            ]
            item = step.item
            versions = self.pages.children(parents[item.id]) if item.id else []
            rows.append(Row(item, calls, versions, None if item.role is Role.SHELL else self.pages.run_at(item.at)))
        if rows:
            self._annotate(rows, path[first - 1] if first else None, leaf)
        return Window(rows, path[first].parent if rows else None, continued)

    def shown(self, path: Sequence[Entry], *, running: bool = False) -> list[Shown]:
        """Masked, and with the values that redaction took out."""
        if not path:
            return []
        record = replace(self.record, leaf=path[-1].id, state=self._state_at(path[-1].id))
        entries = {entry.id: entry for entry in (path[0]._replace(parent=None), *path[1:])}
        return Transcript(Tree(record, entries, running), self.heading, self._mask).main

    def _state_at(self, entry: int) -> Mapping[str, Any]:
        """Each time that a session starts afresh, the same tokens come to stand for other values."""
        if entry == self.record.leaf or (self.record.leaf and len(self.pages.children(None)) == 1):
            return self.record.state
        if (root := self.pages.root(entry) or entry) == self.pages.root(self.record.leaf):
            return self.record.state
        left = self.pages.left_state(root)
        return self._sessions.some(self.record.session.id, [left])[0].data if left else {}

    def _annotate(self, rows: list[Row], previous: Entry | None, leaf: int | None) -> None:
        for run, grouped in groupby(rows, lambda row: row.run):
            own = list(grouped)
            own[-1].ends_run = True
            if run is None or (own[-1].item.role is Role.USER and own[-1] is not rows[-1]):
                own[-1].ends_run = False  # what that run did next is on another branch
                continue
            began_earlier = own[0] is rows[0] and previous is not None and previous.at >= run.started_at
            after = own[0].item.at if began_earlier else 0
            until = self._next_at(leaf) if own[-1] is rows[-1] else math.inf
            self._place(own, self.pages.events(run, (*_LINES, *_OF_A_CALL), after, until))

    def _next_at(self, leaf: int | None) -> float:
        """What happened after that is on a later page."""
        later = self._sessions.some(self.record.session.id, self.pages.children(leaf)[:1])
        return later[0].at if later else math.inf

    def _place(self, rows: list[Row], events: list[Fields]) -> None:
        call: Call | None = None
        for event in events:
            row = next((row for row in reversed(rows) if row.item.at <= event["at"]), None)
            if event["type"] in _LINES:
                (row.after if row else rows[0].before).append(one_line(self._mask(_LINES[event["type"]](event)), 300))
            elif event["type"] == "tool_call":
                call = next((call for call in (row.calls if row else ()) if call.id == event["id"]), None)
            elif call:
                call.events.append({key: self._mask(it) if isinstance(it, str) else it for key, it in event.items()})


def _output(result: Shown | None) -> str | None:
    return None if result is None else _WRAPPER.sub("", result.text)
