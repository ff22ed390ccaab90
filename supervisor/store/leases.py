"""Duties that one of a home's processes has at a time."""

from pepe.supervisor.store.database import Database


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database

    def holder(self, name: str) -> str | None:
        return next((owner for (owner,) in self._database.read("SELECT owner FROM leases WHERE name = ?", name)), None)

    async def take(self, name: str, owner: str, *, seen: str | None) -> bool:
        """False if its holder is no longer the one that was seen."""
        sql = "INSERT INTO leases VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET owner = ? WHERE leases.owner = ?"
        return bool(await self._database.write(sql, name, owner, owner, seen))

    async def release(self, name: str, owner: str) -> None:
        await self._database.write("DELETE FROM leases WHERE name = ? AND owner = ?", name, owner)
