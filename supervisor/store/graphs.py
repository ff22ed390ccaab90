"""The graphs that agents own. A name is unique for its agent, in any case."""

import secrets
import time
from dataclasses import dataclass

from pepe.supervisor.store.database import Database, Transaction

_SELECT = "SELECT id, agent_id, name, definition, created_at, updated_at FROM graphs"


@dataclass(frozen=True)
class GraphRow:
    id: str
    agent_id: str
    name: str
    definition: str
    created_at: float
    updated_at: float


class Graphs:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(
        self, project_id: str, agent_id: str, name: str, definition: str, overwrite: bool
    ) -> GraphRow | None:
        """None if the name is taken and may not be overwritten. A graph that is replaced keeps its id."""
        conflict = "UPDATE SET definition = excluded.definition, updated_at = excluded.updated_at"

        def change(transaction: Transaction) -> GraphRow | None:
            now, key = time.time(), name.lower()
            written = transaction.execute(
                "INSERT INTO graphs (id, project_id, agent_id, name, definition, created_at, updated_at) "
                f"VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (agent_id, name) DO {conflict if overwrite else 'NOTHING'}",
                (f"graph_{secrets.token_hex(6)}", project_id, agent_id, key, definition, now, now),
            )
            if not written.rowcount:
                return None
            return GraphRow(
                *transaction.execute(f"{_SELECT} WHERE agent_id = ? AND name = ?", (agent_id, key)).fetchone()
            )

        row: GraphRow | None = await self._database.submit(change)
        return row

    def named(self, agent_id: str, name: str) -> GraphRow | None:
        return next(iter(self._rows("WHERE agent_id = ? AND name = ?", agent_id, name.lower())), None)

    def by_id(self, graph_id: str) -> GraphRow | None:
        return next(iter(self._rows("WHERE id = ?", graph_id)), None)

    def names(self, agent_id: str) -> list[str]:
        return [name for (name,) in self._database.read("SELECT name FROM graphs WHERE agent_id = ?", agent_id)]

    def listed(self, agent_id: str | None, project_id: str | None) -> list[GraphRow]:
        if agent_id:
            return self._rows("WHERE agent_id = ? ORDER BY name", agent_id)
        return (
            self._rows("WHERE project_id = ? ORDER BY name", project_id) if project_id else self._rows("ORDER BY name")
        )

    def page(self, limit: int, offset: int) -> list[GraphRow]:
        return self._rows("ORDER BY name, agent_id LIMIT ? OFFSET ?", limit, offset)

    async def remove(self, graph_id: str) -> None:
        await self._database.write("DELETE FROM graphs WHERE id = ?", graph_id)

    def _rows(self, clause: str, *values: str | int) -> list[GraphRow]:
        return [GraphRow(*row) for row in self._database.read(f"{_SELECT} {clause}", *values)]
