"""Messages on their way to a platform. Once one is settled its content goes, and its id stays for a while."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written

_COLUMNS = "number, id, channel_id, chat, at, expires_at, state, owner, pieces_sent, attempts, unsure, next_at, error"


class State(StrEnum):
    QUEUED = "queued"
    SENT = "sent"
    FAILED = "failed"


@dataclass(frozen=True)
class Letter:
    """One that is yet to be stored. A second with the same `id` is not."""

    id: str
    channel_id: str
    chat: str
    message: str
    data: bytes | None
    expires_at: float


@dataclass(frozen=True)
class Posted:
    """`attempts` at the present piece have failed, and `unsure` of those may have arrived all the same."""

    number: int
    id: str
    channel_id: str
    chat: str
    at: float
    expires_at: float
    state: str
    owner: str | None
    pieces_sent: int
    attempts: int
    unsure: int
    next_at: float
    error: str | None


def add(transaction: Transaction, letters: Sequence[Letter]) -> None:
    sql = (
        f"INSERT INTO channel_outbox ({_COLUMNS.removeprefix('number, ')}) "
        "VALUES (?, ?, ?, ?, ?, ?, NULL, 0, 0, 0, 0, NULL) ON CONFLICT (id) DO NOTHING"
    )
    for letter in letters:
        values = letter.id, letter.channel_id, letter.chat, time.time(), letter.expires_at, State.QUEUED
        if transaction.execute(sql, values).rowcount:
            content = letter.id, letter.message, letter.data
            transaction.execute("INSERT INTO channel_outbox_contents VALUES (?, ?, ?)", content)


def queued_for(transaction: Transaction, channel_id: str, chat: str) -> int:
    sql = "SELECT COUNT(*) FROM channel_outbox WHERE channel_id = ? AND state = ? AND chat = ?"
    return int(transaction.execute(sql, (channel_id, State.QUEUED, chat)).fetchone()[0])


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, letters: Sequence[Letter]) -> Written:
        return self._database.submit(lambda transaction: add(transaction, letters))

    def add_again(self, letter: Letter) -> Written:
        """In place of the failed one with its id, at the end of the queue. Pieces that the chat has are left out."""

        def change(transaction: Transaction) -> None:
            failed, values = "FROM channel_outbox WHERE id = ? AND state = ?", (letter.id, State.FAILED)
            before = transaction.execute(f"SELECT channel_id, pieces_sent {failed}", values).fetchone()
            transaction.execute(f"DELETE {failed}", values)
            add(transaction, [letter])
            if before and before[0] == letter.channel_id:
                transaction.execute("UPDATE channel_outbox SET pieces_sent = ? WHERE id = ?", (before[1], letter.id))

        return self._database.submit(change)

    def get(self, letter_id: str) -> Posted | None:
        return self._first("id = ?", letter_id)

    def head(self, channel_id: str, chat: str) -> Posted | None:
        """The next to go to this chat."""
        return self._first("channel_id = ? AND state = ? AND chat = ? ORDER BY number", channel_id, State.QUEUED, chat)

    def queued_after(self, number: int, limit: int) -> list[tuple[int, str, str]]:
        """The number, the channel and the chat of each."""
        sql = "SELECT number, channel_id, chat FROM channel_outbox WHERE state = ? AND number > ? ORDER BY number"
        return self._database.read(f"{sql} LIMIT ?", State.QUEUED, number, limit)

    def content(self, letter_id: str) -> tuple[str, bytes | None] | None:
        sql = "SELECT message, data FROM channel_outbox_contents WHERE id = ?"
        return next(iter(self._database.read(sql, letter_id)), None)

    def count(self, channel_id: str, state: State) -> int:
        sql = "SELECT COUNT(*) FROM channel_outbox WHERE channel_id = ? AND state = ?"
        return int(self._database.read(sql, channel_id, state)[0][0])

    def last_trouble(self, channel_id: str, state: State) -> Posted | None:
        return self._first("channel_id = ? AND state = ? AND error IS NOT NULL ORDER BY at DESC", channel_id, state)

    async def update(self, seen: Posted, now: Posted) -> bool:
        """False if another process has changed it since it was seen."""
        sql = (
            "UPDATE channel_outbox SET state = ?, owner = ?, pieces_sent = ?, attempts = ?, unsure = ?, next_at = ?, "
            "error = ? WHERE id = ? AND state = ? AND COALESCE(owner, '') = ? AND pieces_sent = ? AND attempts = ?"
        )
        values = now.state, now.owner, now.pieces_sent, now.attempts, now.unsure, now.next_at, now.error
        guard = seen.id, seen.state, seen.owner or "", seen.pieces_sent, seen.attempts

        def change(transaction: Transaction) -> bool:
            changed = bool(transaction.execute(sql, (*values, *guard)).rowcount)
            if changed and now.state != State.QUEUED:
                transaction.execute("DELETE FROM channel_outbox_contents WHERE id = ?", (seen.id,))
            return changed

        return bool(await self._database.submit(change))

    def forget_settled(self, before: float, limit: int) -> Written:
        old = "SELECT number FROM channel_outbox WHERE at < ? AND state != ? LIMIT ?"
        return self._database.write(f"DELETE FROM channel_outbox WHERE number IN ({old})", before, State.QUEUED, limit)

    def _first(self, where: str, *values: object) -> Posted | None:
        rows = self._database.read(f"SELECT {_COLUMNS} FROM channel_outbox WHERE {where} LIMIT 1", *values)
        return Posted(*rows[0]) if rows else None
