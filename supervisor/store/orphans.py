"""The records of agents that are no longer in the config, and since when each such agent has been missed."""

from collections.abc import Collection, Mapping

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

_TABLES = ("graphs", "flows", "watches")


class Orphans:
    def __init__(self, database: Database) -> None:
        self._database = database

    def owners(self) -> list[tuple[str, str]]:
        """The project's and the agent's id, for each agent that has such records."""
        return self._database.read(" UNION ".join(f"SELECT project_id, agent_id FROM {table}" for table in _TABLES))

    def missed(self) -> dict[str, float]:
        return dict(self._database.read("SELECT agent_id, since FROM missed_agents"))

    def count(self, agent_ids: Collection[str]) -> dict[str, int]:
        """By table."""
        sql = "SELECT agent_id, COUNT(*) FROM {} GROUP BY agent_id"
        return {
            table: sum(count for owner, count in self._database.read(sql.format(table)) if owner in agent_ids)
            for table in _TABLES
        }

    def settle(self, missed: Mapping[str, float], given_up: Collection[str]) -> Written:
        """Note who is missed, in place of those that were, and delete the records of `given_up`."""

        def change(transaction: Transaction) -> None:
            for table in _TABLES:
                transaction.executemany(f"DELETE FROM {table} WHERE agent_id = ?", [(id_,) for id_ in given_up])
            transaction.execute("DELETE FROM missed_agents")
            transaction.executemany("INSERT INTO missed_agents (agent_id, since) VALUES (?, ?)", list(missed.items()))

        return self._database.submit(change)
