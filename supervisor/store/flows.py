"""Stored flows."""

import json
from dataclasses import dataclass
from typing import Any

from pepe.supervisor.store.database import Database, Transaction

_COLUMNS = "id, project_id, agent_id, name, steps, traces, promoted_at"


@dataclass(frozen=True)
class Step:
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Flow:
    """`traces` are the ids of the runs that proved it, which may have been pruned since."""

    id: str
    project_id: str
    agent_id: str
    name: str
    steps: tuple[Step, ...]
    traces: tuple[str, ...]
    promoted_at: float


class Flows:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(self, flow: Flow, *, overwrite: bool) -> str | None:
        """Its id, which is that of the flow it replaces, if any. None if the name is taken."""
        steps, traces = json.dumps([vars(step) for step in flow.steps]), json.dumps(flow.traces)
        replace = """UPDATE SET name = excluded.name, steps = excluded.steps, traces = excluded.traces,
            promoted_at = excluded.promoted_at"""
        sql = f"""INSERT INTO flows ({_COLUMNS}, name_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (agent_id, name_key) DO {replace if overwrite else "NOTHING"}"""
        key = flow.name.lower()

        def change(transaction: Transaction) -> str | None:
            values = (flow.id, flow.project_id, flow.agent_id, flow.name, steps, traces, flow.promoted_at, key)
            if not transaction.execute(sql, values).rowcount:
                return None
            found = transaction.execute(
                "SELECT id FROM flows WHERE agent_id = ? AND name_key = ?", (flow.agent_id, key)
            )
            return str(found.fetchone()[0])

        saved: str | None = await self._database.submit(change)
        return saved

    async def remove(self, flow_id: str) -> None:
        await self._database.write("DELETE FROM flows WHERE id = ?", flow_id)

    def get(self, flow_id: str) -> Flow | None:
        return next(iter(self._select("id = ?", flow_id)), None)

    def of_agent(self, agent_id: str) -> list[Flow]:
        return self._select("agent_id = ?", agent_id)

    def all(self) -> list[Flow]:
        return self._select("1 = 1")

    def _select(self, where: str, *values: str) -> list[Flow]:
        rows = self._database.read(f"SELECT {_COLUMNS} FROM flows WHERE {where} ORDER BY name_key", *values)
        return [_flow(*row) for row in rows]


def _flow(flow_id: str, project_id: str, agent_id: str, name: str, steps: str, traces: str, at: float) -> Flow:
    parsed = tuple(Step(**step) for step in json.loads(steps))
    return Flow(flow_id, project_id, agent_id, name, parsed, tuple(json.loads(traces)), at)
