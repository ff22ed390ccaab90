"""Who has written to a channel: where each conversation is, and who was last turned away."""

import time
from dataclasses import astuple, dataclass

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

MOST_STRANGERS = 20
_COLUMNS = "channel_id, conversation, chat, sender, direct, at, route"


@dataclass(frozen=True)
class Contact:
    """As of the conversation's last message. `route` is JSON."""

    channel_id: str
    conversation: str
    chat: str
    sender: str
    direct: bool
    at: float
    route: str


@dataclass(frozen=True)
class Stranger:
    sender: str
    name: str
    chat: str
    at: float


def note(transaction: Transaction, contact: Contact) -> None:
    changed = ", ".join(f"{column} = excluded.{column}" for column in _COLUMNS.split(", ")[2:])
    sql = f"INSERT INTO channel_contacts ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
    transaction.execute(f"{sql} ON CONFLICT (channel_id, conversation) DO UPDATE SET {changed}", astuple(contact))


class Contacts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def in_chat(self, channel_id: str, chat: str) -> Contact | None:
        return self._latest("channel_id = ? AND chat = ?", channel_id, chat)

    def direct(self, channel_id: str, sender: str) -> Contact | None:
        return self._latest("channel_id = ? AND sender = ? AND direct = 1", channel_id, sender)

    def strangers(self, channel_id: str) -> list[Stranger]:
        """Newest first."""
        sql = "SELECT sender, name, chat, at FROM channel_strangers WHERE channel_id = ? ORDER BY at DESC"
        return [Stranger(*row) for row in self._database.read(sql, channel_id)]

    def turned_away(self, channel_id: str, sender: str, name: str, chat: str) -> Written:
        """Its result is whether they are new among the latest."""

        def change(transaction: Transaction) -> bool:
            ours = "FROM channel_strangers WHERE channel_id = ?"
            known = transaction.execute(f"DELETE {ours} AND sender = ?", (channel_id, sender)).rowcount
            row = channel_id, sender, name, chat, time.time()
            transaction.execute("INSERT INTO channel_strangers VALUES (?, ?, ?, ?, ?)", row)
            kept = f"SELECT sender {ours} ORDER BY at DESC LIMIT {MOST_STRANGERS}"
            transaction.execute(f"DELETE {ours} AND sender NOT IN ({kept})", (channel_id, channel_id))
            return not known

        return self._database.submit(change)

    def _latest(self, where: str, *values: str) -> Contact | None:
        sql = f"SELECT {_COLUMNS} FROM channel_contacts WHERE {where} ORDER BY at DESC LIMIT 1"
        return next((Contact(*row) for row in self._database.read(sql, *values)), None)
