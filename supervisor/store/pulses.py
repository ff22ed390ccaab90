"""When each channel's heartbeat was last due."""

from pepe.supervisor.store.database import Database


class Pulses:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last(self, channel_id: str) -> float | None:
        rows = self._database.read("SELECT at FROM channel_pulses WHERE channel_id = ?", channel_id)
        return next((at for (at,) in rows), None)

    async def note(self, channel_id: str, at: float) -> None:
        sql = "INSERT INTO channel_pulses VALUES (?, ?) ON CONFLICT (channel_id) DO UPDATE SET at = excluded.at"
        await self._database.write(sql, channel_id, at)
