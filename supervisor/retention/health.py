"""What `pepe doctor` says of sizes and free space. This blocks."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pepe.protocol.limits import MIB
from pepe.supervisor.config.server_schema import RetentionEntry
from pepe.supervisor.retention import files
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.reserve import FLOOR_BYTES


def in_mib(size: int) -> str:
    return f"{size / MIB:,.1f} MiB"


def findings(services: Services, settings: RetentionEntry) -> Iterator[tuple[Literal["ok", "warning", "problem"], str]]:
    home, space = services.file.home, services.space
    database, traces, free = 0, space.trace_bytes(), space.reserve.free_bytes()
    for suffix in ("", "-wal"):
        with suppress(OSError):
            database += home.database.with_name(home.database.name + suffix).stat().st_size
    logs, reusable = sum(status.st_size for _, status in files.logs(home)), space.reusable_bytes()
    sizes = f"{in_mib(database)} ({in_mib(traces)} of traces, {in_mib(reusable)} reusable)"
    yield "ok", f"the database takes {sizes}, and logs {in_mib(logs)}. {in_mib(free)} of the disk is free"
    room, growth = free + reusable, settings.traces_mb * MIB - traces
    if room < FLOOR_BYTES:
        yield "problem", "the disk is full, so `pepe serve` refuses turns. Free some space, or see `pepe prune --help`"
    elif growth > room - FLOOR_BYTES:
        yield (
            "warning",
            f"traces can fill the disk before they reach retention.traces_mb, {settings.traces_mb}. Lower it",
        )
    if growth < 0:
        remedy = "`pepe serve` and `pepe prune` delete the oldest; raise it to keep them"
        yield "warning", f"traces take more than retention.traces_mb, {settings.traces_mb}. {remedy}"
