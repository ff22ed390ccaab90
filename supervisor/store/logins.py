"""The dashboard's one-time links and logged-in browsers. Only hashes are stored."""

import time
from enum import StrEnum

from pepe.supervisor.store.database import Database, Transaction
from pepe.supervisor.store.written import Written


class Kind(StrEnum):
    LINK = "link"
    BROWSER = "browser"


class Logins:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, kind: Kind, digest: str, seconds: float) -> Written:
        def change(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM dashboard_logins WHERE expires_at < ?", (time.time(),))
            transaction.execute("INSERT INTO dashboard_logins VALUES (?, ?, ?)", (digest, kind, time.time() + seconds))

        return self._database.submit(change)

    def holds(self, kind: Kind, digest: str) -> bool:
        sql = "SELECT 1 FROM dashboard_logins WHERE hash = ? AND kind = ? AND expires_at > ?"
        return bool(self._database.read(sql, digest, kind, time.time()))

    def take(self, kind: Kind, digest: str) -> Written:
        """Its result is true for one caller at most."""
        sql = "DELETE FROM dashboard_logins WHERE hash = ? AND kind = ? AND expires_at > ?"
        return self._database.write(sql, digest, kind, time.time())

    def clear(self) -> Written:
        return self._database.write("DELETE FROM dashboard_logins")
