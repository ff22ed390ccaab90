"""What is known of each installed plugin."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

_PLUGIN_COLUMNS = {
    "breakers": "plugin",
    "call_tallies": "occupant",
    "last_failures": "plugin",
    "plugin_descriptions": "plugin",
    "tool_owners": "plugin",
    "memory_indexes": "plugin",
}


@dataclass(frozen=True)
class Described:
    """With an `error`, this revision did not load, and `description` is that of the last one that did."""

    revision: str
    description: dict[str, Any] | None
    error: str | None


class PluginRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def described(self, plugin: str) -> Described | None:
        sql = "SELECT revision, description, error FROM plugin_descriptions WHERE plugin = ?"
        for revision, description, error in self._database.read(sql, plugin):
            return Described(revision, json.loads(description) if description else None, error)
        return None

    def save_described(self, plugin: str, described: Described) -> Written:
        sql = """INSERT INTO plugin_descriptions VALUES (?, ?, ?, ?) ON CONFLICT (plugin) DO UPDATE
            SET revision = excluded.revision, description = excluded.description, error = excluded.error"""
        description = json.dumps(described.description) if described.description else None
        return self._database.write(sql, plugin, described.revision, description, described.error)

    def tool_owner(self, tool: str) -> str | None:
        rows = self._database.read("SELECT plugin FROM tool_owners WHERE tool = ?", tool)
        return next((plugin for (plugin,) in rows), None)

    def tool_owners(self) -> dict[str, str]:
        return dict(self._database.read("SELECT tool, plugin FROM tool_owners"))

    def move_tools(self, released: Collection[tuple[str, str]], claimed: Collection[tuple[str, str]]) -> Written:
        """Each pair is a tool and a plugin. A claim on a tool that has an owner changes nothing."""

        def change(transaction: Transaction) -> None:
            transaction.executemany("DELETE FROM tool_owners WHERE tool = ? AND plugin = ?", released)
            transaction.executemany("INSERT INTO tool_owners VALUES (?, ?) ON CONFLICT DO NOTHING", claimed)

        return self._database.submit(change)

    def harness_hash(self, plugin: str) -> str | None:
        rows = self._database.read("SELECT sha256 FROM harness_pins WHERE plugin = ?", plugin)
        return rows[0][0] if rows else None

    def pin_harness(self, plugin: str, sha256: str, *, replace: bool) -> Written:
        action = "UPDATE SET sha256 = excluded.sha256" if replace else "NOTHING"
        sql = f"INSERT INTO harness_pins VALUES (?, ?) ON CONFLICT (plugin) DO {action}"
        return self._database.write(sql, plugin, sha256)

    def indexed(self, plugin: str, agent_id: str) -> str | None:
        sql = "SELECT digest FROM memory_indexes WHERE plugin = ? AND agent_id = ?"
        return next((digest for (digest,) in self._database.read(sql, plugin, agent_id)), None)

    def save_indexed(self, plugin: str, agent_id: str, digest: str) -> Written:
        sql = """INSERT INTO memory_indexes VALUES (?, ?, ?)
            ON CONFLICT (plugin, agent_id) DO UPDATE SET digest = excluded.digest"""
        return self._database.write(sql, plugin, agent_id, digest)

    def forget(self, plugin: str) -> Written:
        """All but a harness's hash: with that gone, other code under the same name would pass as pinned."""

        def change(transaction: Transaction) -> None:
            for table, column in _PLUGIN_COLUMNS.items():
                transaction.execute(f"DELETE FROM {table} WHERE {column} = ?", (plugin,))
            # An MCP server has a description for each project, under NAME@PROJECT. "A" follows "@".
            transaction.execute(
                "DELETE FROM plugin_descriptions WHERE plugin > ? AND plugin < ?", (f"{plugin}@", f"{plugin}A")
            )

        return self._database.submit(change)
