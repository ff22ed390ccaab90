"""Forgetting what is stored about a channel and those who wrote to it."""

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.outbox import State
from pepe.supervisor.store.written import Written

_PEOPLE = ("channel_contacts", "channel_strangers")
_BATCH = 1000


class ChannelRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last_heard(self) -> dict[str, float]:
        """By the id of each channel that has records. One with only a cursor has 0."""
        parts = [f"SELECT channel_id, MAX(at) AS at FROM {table} GROUP BY channel_id" for table in _PEOPLE]
        every = " UNION ALL ".join([*parts, "SELECT channel_id, 0 FROM channel_polls"])
        return dict(self._database.read(f"SELECT channel_id, MAX(at) FROM ({every}) AS heard GROUP BY channel_id"))

    def has_people(self, before: float) -> bool:
        return any(self._database.read(f"SELECT 1 FROM {table} WHERE at < ? LIMIT 1", before) for table in _PEOPLE)

    def forget_people(self, before: float) -> Written:
        """Some of those who last wrote before then. Its result is how many."""

        def change(transaction: Transaction) -> int:
            sql = "DELETE FROM {0} WHERE ({1}) IN (SELECT {1} FROM {0} WHERE at < ? LIMIT ?)"
            keyed = zip(_PEOPLE, ("channel_id, conversation", "channel_id, sender"), strict=True)
            return sum(transaction.execute(sql.format(*pair), (before, _BATCH)).rowcount for pair in keyed)

        return self._database.submit(change)

    def forget(self, channel_id: str) -> Written:
        """Messages lose their content and keep their rows, since someone may be waiting for their outcome."""

        def change(transaction: Transaction) -> None:
            for table in (*_PEOPLE, "channel_polls"):
                transaction.execute(f"DELETE FROM {table} WHERE channel_id = ?", (channel_id,))
            sql = "UPDATE channel_inbox SET message = NULL, reply = NULL WHERE channel_id = ?"
            transaction.execute(sql, (channel_id,))
            idle, values = "channel_id = ? AND state = ? AND owner IS NULL", (channel_id, State.QUEUED)
            sql = f"DELETE FROM channel_outbox_contents WHERE id IN (SELECT id FROM channel_outbox WHERE {idle})"
            transaction.execute(sql, values)
            sql = f"UPDATE channel_outbox SET state = ?, error = ? WHERE {idle}"
            transaction.execute(sql, (State.FAILED, "Its channel was removed.", *values))

        return self._database.submit(change)
