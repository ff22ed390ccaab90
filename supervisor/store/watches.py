"""Stored watches. Every change is a compare-and-swap on the row's revision."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from pepe.supervisor.store.database import Database, Transaction

_COLUMNS = "id, project_id, agent_id, created_at, terms, revision, state"


class Status(StrEnum):
    PENDING = "pending"
    PAUSED = "paused"
    DONE = "done"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


OPEN = (Status.PENDING, Status.PAUSED)


@dataclass(frozen=True)
class Terms:
    """What was asked for. It has a `probe_command` or a `check_prompt`; with a `compose_prompt` the agent notifies.

    `by_chat` marks one that an agent set up, and `outside` is what that run had read.
    """

    description: str
    probe_command: str | None = None
    probe_contains: str | None = None
    check_prompt: str | None = None
    message: str | None = None
    compose_prompt: str | None = None
    interval_s: int | None = None
    deliver: str = "log"
    allow: tuple[str, ...] = ()
    network: bool = False
    by_chat: bool = False
    outside: tuple[str, ...] = ()


@dataclass(frozen=True)
class State:
    """`text` is the last thing that the watch had to say, and is owed for as long as there is a `deliver_at`.

    `troubles` counts the latest checks in a row that could not be made. `holder` is the process that is at work on it.
    """

    check_at: float
    status: Status = Status.PENDING
    checks: int = 0
    checked_at: float | None = None
    last_result: str | None = None
    run_id: str | None = None
    troubles: int = 0
    warned: bool = False
    text: str | None = None
    deliver_at: float | None = None
    delivery_attempts: int = 0
    delivery_error: str | None = None
    holder: str | None = None
    held_at: float | None = None

    @property
    def next_at(self) -> float | None:
        times = (self.check_at if self.status is Status.PENDING else None, self.deliver_at)
        return min((at for at in times if at is not None), default=None)

    @property
    def active(self) -> bool:
        return self.status in OPEN or self.deliver_at is not None


@dataclass(frozen=True)
class Watch:
    id: str
    project_id: str
    agent_id: str
    created_at: float
    terms: Terms
    state: State
    revision: int = 1


class Watches:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, watch: Watch, *, most_active: int, most_ended: int) -> bool:
        """False if the project is full. Its oldest watches that have ended make way."""
        state, project = watch.state, watch.project_id
        terms, written = json.dumps(vars(watch.terms)), json.dumps(vars(state))
        values = (watch.id, project, watch.agent_id, watch.created_at, terms, watch.revision, written, state.next_at)

        def change(transaction: Transaction) -> bool:
            count = "SELECT COUNT(*) FROM watches WHERE project_id = ? AND active = 1"
            if transaction.execute(count, (project,)).fetchone()[0] >= most_active:
                return False
            ended = "FROM watches WHERE project_id = ? AND active = 0"
            kept = f"SELECT id {ended} ORDER BY created_at DESC LIMIT ?"
            transaction.execute(f"DELETE {ended} AND id NOT IN ({kept})", (project, project, most_ended))
            transaction.execute(f"INSERT INTO watches ({_COLUMNS}, next_at, active) VALUES ({'?, ' * 8}1)", values)
            return True

        return bool(await self._database.submit(change))

    async def change(self, watch_id: str, how: Callable[[State], State | None]) -> Watch | None:
        """The watch as changed, or None if `how` declines. If another got there first, `how` is asked again."""
        sql = "UPDATE watches SET state = ?, next_at = ?, active = ?, revision = ? WHERE id = ? AND revision = ?"
        while (watch := self.get(watch_id)) and (state := how(watch.state)):
            values = (json.dumps(vars(state)), state.next_at, int(state.active), watch.revision + 1)
            if await self._database.write(sql, *values, watch_id, watch.revision):
                return replace(watch, state=state, revision=watch.revision + 1)
        return None

    def get(self, watch_id: str) -> Watch | None:
        return next(iter(self._select("id = ?", watch_id)), None)

    def due(self, now: float) -> list[Watch]:
        return self._select("next_at <= ? ORDER BY next_at", now)

    def listed(self, project_id: str | None = None) -> list[Watch]:
        if project_id is None:
            return self._select("1 = 1 ORDER BY created_at")
        return self._select("project_id = ? ORDER BY created_at", project_id)

    def page(self, most: int, skipped: int) -> list[Watch]:
        """The active ones first, and of each kind the newest."""
        return self._select("1 = 1 ORDER BY active DESC, created_at DESC LIMIT ? OFFSET ?", most, skipped)

    def _select(self, where: str, *values: Any) -> list[Watch]:
        return [_watch(*row) for row in self._database.read(f"SELECT {_COLUMNS} FROM watches WHERE {where}", *values)]


def _watch(watch_id: str, project_id: str, agent_id: str, at: float, terms: str, revision: int, state: str) -> Watch:
    asked, now = json.loads(terms), json.loads(state)
    asked |= {key: tuple(asked[key]) for key in ("allow", "outside")}
    now["status"] = Status(now["status"])
    return Watch(watch_id, project_id, agent_id, at, Terms(**asked), State(**now), revision)
