import asyncio
import os
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from pepe.protocol.limits import MIB
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.doctor import Level, _storage
from pepe.supervisor.retention import pruning, upkeep
from pepe.supervisor.retention.pruning import DAY, Postponed, Pruned, prune
from pepe.supervisor.sessions import lock
from pepe.supervisor.store import space
from pepe.supervisor.store.database import LOG_BYTES
from pepe.supervisor.store.migrations import MIGRATIONS
from pepe.supervisor.store.reserve import RESERVE_BYTES
from pepe.supervisor.store.traces import Trace
from pepe.supervisor.tools.spill import spill
from support.storage import sql
from support.waiting import until

pytestmark = pytest.mark.anyio


async def trace(services, name, days_ago, kib=1, *, events=1, finished=True):
    traces = services.traces
    written = traces.begin(Trace(name, "p", "a", "assistant", "api", None, "go", time.time() - days_ago * DAY))
    for position in range(events):
        written = traces.add(name, position, 0, {"type": "assistant", "text": "x" * 1024 * kib})
    await (traces.finish(name, 1, "ok", None) if finished else written)


def kept(rig):
    return [name for (name,) in sql(rig.home, "SELECT id FROM traces ORDER BY started_at, id")]


async def pruned(rig, *, dry_run=False, **settings):
    rig.configure(retention=settings)
    return await prune(rig.services, rig.services.file.current().document.retention, dry_run=dry_run)


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


async def test_traces_go_by_age_with_their_events_and_the_ledger_stays(rig):
    rig.script("an answer")
    await rig.run()
    sql(rig.home, "UPDATE traces SET started_at = 0")
    await trace(rig.services, "young", 29)
    assert (await pruned(rig, traces_days=30)).traces.count == 1
    assert sql(rig.home, "SELECT DISTINCT trace_id FROM trace_events") == [("young",)]
    assert sql(rig.home, "SELECT count(*) FROM ledger") == [(1,)]


async def test_past_the_size_the_oldest_go_and_the_file_shrinks(rig, monkeypatch):
    ((empty,),) = rig.services.database.read("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    monkeypatch.setattr(space, "_PAGE", 3)
    for number in range(10):
        await trace(rig.services, str(number), 1, 300)
    sql(rig.home, "UPDATE traces SET started_at = 5")
    foreseen = await pruned(rig, traces_mb=1, dry_run=True)
    assert len(kept(rig)) == 10
    assert await pruned(rig) == foreseen
    assert kept(rig) == ["7", "8", "9"]
    assert rig.home.database.stat().st_size - empty < 1.1 * MIB
    assert await pruned(rig) == Pruned()


async def test_no_change_takes_much_more_than_a_batch_even_of_one_large_trace(rig, monkeypatch):
    await trace(rig.services, "large", 9, 100, events=40)
    for number in range(30):
        await trace(rig.services, str(number), 8, 100)
    left, checkpoint = [70], rig.services.space.checkpoint

    def counting():
        left.append(sql(rig.home, "SELECT count(*) FROM trace_events")[0][0])
        return checkpoint()

    monkeypatch.setattr(rig.services.space, "checkpoint", counting)
    await pruned(rig, traces_days=1)
    assert (left[-1], kept(rig)) == (0, [])
    assert max(map(int.__sub__, left, left[1:])) * 100 * 1024 <= pruning.BATCH_BYTES


async def test_a_running_trace_stays_here_or_elsewhere_but_not_one_whose_process_died_long_ago(rig):
    release = threading.Event()
    rig.script(lambda body: release.wait() and "an answer")
    turn = asyncio.create_task(rig.run())
    await until(lambda: rig.model.requests and kept(rig))
    sql(rig.home, "UPDATE traces SET started_at = 0")
    async with supervisor(ConfigFile(rig.home)) as other:
        await trace(other, "elsewhere", 2, 2000, finished=False)
        await trace(other, "dead", 8, finished=False)
    await pruned(rig, traces_days=1, traces_mb=1)
    release.set()
    assert kept(rig) == [(await turn).run_id, "elsewhere"]


async def test_a_released_home_opens_whole_and_its_freed_pages_are_reused(home):
    home.make(home.database.parent)
    with closing(sqlite3.connect(home.database)) as old:
        old.executescript(f"PRAGMA journal_mode = WAL; {';'.join(MIGRATIONS[0])}; PRAGMA user_version = 1")
        old.execute("INSERT INTO traces VALUES ('old', 'p', 'a', 'a', 'cli', NULL, 'go', 1, 1, 'ok', NULL)")
        old.execute("INSERT INTO sessions VALUES ('s', 'p', 'a', 'k', NULL, '{}', 1)")
        old.commit()
    async with supervisor(ConfigFile(home)) as services:
        settings, sizes = services.file.current().document.retention, []
        assert await prune(services, settings) == Pruned()
        assert sql(home, "SELECT id FROM traces UNION SELECT id FROM sessions") == [("old",), ("s",)]
        for round_ in range(3):
            await trace(services, str(round_), 2, 500, events=4)
            await prune(services, settings.model_copy(update={"traces_days": 1}))
            sizes.append(home.database.stat().st_size)
    assert sizes[0] == sizes[2] > MIB


async def test_pruning_gives_way_to_a_long_reader_and_the_log_shrinks_after_it(rig, monkeypatch):
    monkeypatch.setattr(space, "_LONGEST_BACKLOG", 100)
    log = rig.home.database.with_name("pepe.db-wal")
    with closing(sqlite3.connect(rig.home.database, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM traces").fetchall()
        for number in range(10):
            await trace(rig.services, str(number), 2, 1000)
        with pytest.raises(Postponed):
            await pruned(rig, traces_days=1)
        assert (len(kept(rig)), log.stat().st_size > LOG_BYTES) == (9, True)
    await pruned(rig)
    assert (kept(rig), log.stat().st_size <= LOG_BYTES) == ([], True)


async def test_idle_sessions_go_only_when_asked_and_never_one_in_use(rig):
    rig.script(*["an answer"] * 5)
    for key in ("idle", "locked", "queued", "fresh"):
        await rig.send(key=key)
    idle, locked, queued = [await rig.session(key) for key in ("idle", "locked", "queued")]
    sql(rig.home, "UPDATE sessions SET updated_at = 1 WHERE session_key <> 'fresh'")
    await rig.services.sessions.enqueue(queued.session.id, "q", "follow_up", {"text": "more"})
    assert (await pruned(rig)).sessions == 0
    async with lock.held(rig.home, locked.session):
        assert (await pruned(rig, sessions_days=30)).sessions == 1
    assert sql(rig.home, "SELECT session_key FROM sessions ORDER BY 1") == [("fresh",), ("locked",), ("queued",)]
    assert not lock.path_of(rig.home, idle.session).exists()
    assert not await rig.services.space.remove_session(queued.session.id, 2)
    await rig.send("anew", key="idle")
    assert len(rig.model.requests[-1]["messages"]) == 2


async def test_old_lock_files_and_lapsed_holds_go_but_no_live_one(rig):
    free, held = [(await rig.session(key)).session for key in "ab"]
    sql(rig.home, f"INSERT INTO holds VALUES ('p', 'lapsed', 1, 1), ('p', 'live', 1, {int(time.time() * 1e6)})")
    async with lock.held(rig.home, held):
        lock.path_of(rig.home, free).touch()
        for session in (free, held):
            age(lock.path_of(rig.home, session), 1)
        await pruned(rig)
        assert list(rig.home.locks.glob("session-*")) == [lock.path_of(rig.home, held)]
    assert sql(rig.home, "SELECT id FROM holds") == [("live",)]


async def test_logs_go_by_age_and_by_size_oldest_first(rig):
    folder = rig.home.make(rig.home.plugin_log("a").parent)
    for days, name in enumerate(("a.log", "a.log.1", "b.log", "c.log", "notes.txt")):
        (folder / name).write_bytes(bytes(MIB))
        age(folder / name, days * 10)
    assert (await pruned(rig, logs_days=25)).logs.count == 1
    assert (await pruned(rig, logs_mb=2)).logs.bytes == MIB
    assert sorted(os.listdir(folder)) == ["a.log", "a.log.1", "notes.txt"]


async def test_old_spilled_results_go_and_nothing_through_a_link(rig, tmp_path):
    spill(rig.workspace, "x" * 1000, 400, str)
    results, old = rig.workspace / "results", f"result-{int((time.time() - 9 * DAY) * 1e9):x}abcd.txt"
    for name in (old, "result-mine.txt"):
        (results / name).write_text("text")
    assert (await pruned(rig, results_days=7)).results.count == 1
    assert len(os.listdir(results)) == 2
    (outside := results.rename(tmp_path / "outside") / old).write_text("text")
    results.symlink_to(outside.parent)
    await pruned(rig)
    assert outside.exists()


async def test_upkeep_follows_the_config_outlives_a_failure_and_returns_its_reserve(rig, monkeypatch, caplog):
    monkeypatch.setattr(upkeep, "EVERY_SECONDS", 0.01)
    await trace(rig.services, "old", 9)
    sql(rig.home, "CREATE TRIGGER stuck BEFORE DELETE ON traces BEGIN SELECT RAISE(FAIL, 'stuck'); END")
    async with upkeep.upkeep(rig.services):
        assert rig.services.space.reserve.size() == RESERVE_BYTES
        rig.configure(retention={"traces_days": 1})
        await until(lambda: "storage needs attention" in caplog.messages)
        sql(rig.home, "DROP TRIGGER stuck")
        await until(lambda: not kept(rig))
    assert rig.services.space.reserve.size() is None


@pytest.mark.parametrize(
    ("free_mb", "traces_mb", "level", "said"),
    [
        (20_000, 10_240, Level.OK, "2.0 MiB of traces"),
        (500, 10_240, Level.WARNING, "can fill the disk"),
        (500, 1, Level.WARNING, "delete the oldest"),
        (5, 100, Level.PROBLEM, "the disk is full"),
    ],
)
async def test_doctor_tells_sizes_and_what_will_come_of_them(rig, monkeypatch, free_mb, traces_mb, level, said):
    await trace(rig.services, "one", 1, 2048)
    rig.configure(retention={"traces_mb": traces_mb})
    monkeypatch.setattr(rig.services.space.reserve, "free_bytes", lambda: free_mb * MIB)
    found = [finding async for finding in _storage(rig.services, rig.services.file.current())]
    assert (found[-1][0], said in found[-1][1]) == (level, True)
