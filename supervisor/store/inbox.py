"""Messages that a channel has accepted. Once one is answered its content goes, and its id stays for a while."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from pepe.supervisor.store import contacts, outbox
from pepe.supervisor.store.contacts import Contact
from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.outbox import Letter
from pepe.supervisor.store.written import Written

_WAITING = "FROM channel_inbox WHERE message IS NOT NULL"


class Taken(StrEnum):
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    FULL = "full"


@dataclass(frozen=True)
class Offer:
    """An `urgent` one, such as a stop, has some room past the limits.

    What is yet to be sent to its `chat` counts as waiting: commands are answered faster than answers can be sent.
    """

    id: str
    conversation: str
    message: str
    contact: Contact | None = None
    urgent: bool = False
    chat: str | None = None


@dataclass(frozen=True)
class Waiting:
    """`attempts` is how often work on it has begun."""

    number: int
    id: str
    channel_id: str
    attempts: int
    message: str


@dataclass(frozen=True)
class Poll:
    cursor: str | None = None
    trouble: str | None = None


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def accept(
        self, channel_id: str, offers: Sequence[Offer], *, most: int, most_a_conversation: int, poll: Poll | None = None
    ) -> list[Taken]:
        """With `poll`, its cursor is stored in the same transaction."""

        def take(transaction: Transaction, offer: Offer) -> Taken:
            if transaction.execute("SELECT 1 FROM channel_inbox WHERE id = ?", (offer.id,)).fetchone():
                return Taken.DUPLICATE
            count, spare = f"SELECT COUNT(*) {_WAITING} AND channel_id = ?", most_a_conversation * offer.urgent
            (own,) = transaction.execute(f"{count} AND conversation = ?", (channel_id, offer.conversation)).fetchone()
            (waiting,) = transaction.execute(count, (channel_id,)).fetchone()
            unsent = outbox.queued_for(transaction, channel_id, offer.chat) if offer.chat else 0
            if max(own, unsent) >= most_a_conversation + spare or waiting >= most + spare:
                return Taken.FULL
            transaction.execute(
                "INSERT INTO channel_inbox (id, channel_id, conversation, at, attempts, message) "
                "VALUES (?, ?, ?, ?, 0, ?)",
                (offer.id, channel_id, offer.conversation, time.time(), offer.message),
            )
            if offer.contact:
                contacts.note(transaction, offer.contact)
            return Taken.ACCEPTED

        def change(transaction: Transaction) -> list[Taken]:
            if poll:
                sql = "INSERT INTO channel_polls VALUES (?, ?, ?) ON CONFLICT (channel_id) DO UPDATE SET"
                changed = "cursor = excluded.cursor, trouble = excluded.trouble"
                transaction.execute(f"{sql} {changed}", (channel_id, poll.cursor, poll.trouble))
            return [take(transaction, offer) for offer in offers]

        taken: list[Taken] = await self._database.submit(change)
        return taken

    def poll(self, channel_id: str) -> Poll:
        rows = self._database.read("SELECT cursor, trouble FROM channel_polls WHERE channel_id = ?", channel_id)
        return Poll(*rows[0]) if rows else Poll()

    def waiting_after(self, number: int, limit: int) -> list[Waiting]:
        sql = f"SELECT number, id, channel_id, attempts, message {_WAITING} AND number > ? ORDER BY number LIMIT ?"
        return [Waiting(*row) for row in self._database.read(sql, number, limit)]

    def count(self, channel_id: str) -> int:
        return int(self._database.read(f"SELECT COUNT(*) {_WAITING} AND channel_id = ?", channel_id)[0][0])

    def received_at(self, message_id: str) -> float:
        return float(self._database.read("SELECT at FROM channel_inbox WHERE id = ?", message_id)[0][0])

    def reply(self, message_id: str) -> str | None:
        """None until it is answered."""
        sql = "SELECT COALESCE(reply, '') FROM channel_inbox WHERE id = ? AND message IS NULL"
        return next((reply for (reply,) in self._database.read(sql, message_id)), None)

    async def begin(self, message_id: str, attempts: int) -> None:
        sql = "UPDATE channel_inbox SET attempts = ? WHERE id = ?"
        await self._database.write(sql, attempts, message_id)

    def finish(self, replies: Mapping[str, str | None], letters: Sequence[Letter]) -> Written:
        """In one transaction, so a message is answered once. A reply is kept only for a sender who fetches it."""

        def change(transaction: Transaction) -> None:
            sql = "UPDATE channel_inbox SET message = NULL, reply = ? WHERE id = ? AND message IS NOT NULL"
            transaction.executemany(sql, [(reply, message_id) for message_id, reply in replies.items()])
            outbox.add(transaction, letters)

        return self._database.submit(change)

    def forget_answered(self, before: float, limit: int) -> Written:
        old = "SELECT number FROM channel_inbox WHERE at < ? AND message IS NULL LIMIT ?"
        return self._database.write(f"DELETE FROM channel_inbox WHERE number IN ({old})", before, limit)
