import asyncio
import hashlib
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pepe.supervisor.store import database
from pepe.supervisor.store.database import Database, StoreError
from pepe.supervisor.store.migrations import MIGRATIONS

pytestmark = pytest.mark.anyio

PIN = "INSERT INTO harness_pins VALUES (?, ?)"


def test_a_released_migration_is_never_edited():
    """A change of the schema is a new migration, with a new hash here."""
    texts = (" ".join(" ".join(migration).split()) for migration in MIGRATIONS)
    hashes = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
    assert hashes == [
        "31ddf55750e841d1",
        "5ebf5e672dec0f34",
        "3a1a0e027411aae4",
        "bd2ecb42b31b532e",
        "3d12a969d5e3e469",
    ]


async def test_a_later_migration_keeps_the_data_and_an_older_pepe_then_refuses(tmp_path, monkeypatch):
    first = Database(tmp_path / "db")
    first.write(PIN, "p", "hash")
    await first.close()
    with monkeypatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", (*MIGRATIONS, ("ALTER TABLE harness_pins ADD COLUMN more TEXT",)))
        later = Database(tmp_path / "db")
        assert later.read("SELECT * FROM harness_pins") == [("p", "hash", None)]
        await later.close()
    with pytest.raises(StoreError, match="Upgrade Pepe"):
        Database(tmp_path / "db")
    assert stat.S_IMODE((tmp_path / "db").stat().st_mode) == 0o600


async def test_one_bad_write_does_not_take_its_neighbours(tmp_path):
    store = Database(tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = [store.write(PIN, name, "hash") for name in "abbc"]
        assert store.read("SELECT * FROM harness_pins") == []
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [isinstance(outcome, StoreError) for outcome in outcomes] == [False, False, True, False]
    assert len(store.read("SELECT * FROM harness_pins")) == 3
    await store.close()


async def test_a_write_that_would_stay_for_company_goes_as_soon_as_someone_waits(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LINGER_SECONDS", 3600)
    store = Database(tmp_path / "db")
    first, second = (store.write(PIN, name, "hash", awaited=False) for name in "ab")
    assert await first == await second == await first == 1
    await store.close()


async def test_a_cancelled_wait_stops_neither_the_write_nor_another_wait(tmp_path):
    store = Database(tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        written = store.write(PIN, "a", "hash")
        written.future().cancel()
        waiting = written.future()
    assert await waiting == 1
    await store.close()


async def test_a_failure_is_noted_before_it_is_raised_and_for_whoever_asks_later(tmp_path):
    store, noted = Database(tmp_path / "db"), []
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        good, bad = (store.write(PIN, "a", "hash") for _ in range(2))
        good.if_failed(noted.append)
        bad.if_failed(noted.append)
    with pytest.raises(StoreError) as raised:
        await bad
    assert noted == [raised.value]
    good.if_failed(noted.append)
    bad.if_failed(noted.append)
    assert noted == [raised.value] * 2
    await store.close()


async def test_callbacks_run_before_a_wait_ends_also_for_a_write_that_is_long_done(tmp_path):
    store, called = Database(tmp_path / "db"), []
    await (written := store.write(PIN, "a", "hash"))
    (again := written.future()).add_done_callback(called.append)
    await asyncio.shield(again)
    assert called == [again]
    await store.close()


async def test_the_writer_outlives_a_loop_that_closed_while_it_waited(tmp_path):
    async def give_up():
        store.write(PIN, "a", "hash").future()

    store = Database(tmp_path / "db")
    with closing(sqlite3.connect(tmp_path / "db")) as other:
        other.execute("BEGIN IMMEDIATE")
        await asyncio.to_thread(asyncio.run, give_up())
    await store.write(PIN, "b", "hash")
    assert await store.write("DELETE FROM harness_pins") == 2
    await store.close()


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match="not a database"):
        Database(tmp_path / "db")
    assert (tmp_path / "db").read_text() == "my notes " * 100


async def test_a_turn_whose_trace_cannot_be_stored_fails(rig):
    rig.script("an answer")
    with closing(sqlite3.connect(rig.home.database)) as other:
        other.execute("CREATE TRIGGER no_room BEFORE INSERT ON trace_events BEGIN SELECT RAISE(FAIL, 'disk full'); END")
    with pytest.raises(StoreError, match="disk full"):
        await rig.run()
    assert rig.events[-1].type == "error"


async def test_threads_that_read_one_after_another_share_a_connection(tmp_path):
    store, connected = Database(tmp_path / "db"), []
    connect = store._connect
    store._connect = lambda: connected.append(None) or connect()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        assert [thread.submit(store.read, "SELECT 1").result() for thread in (first, second)] == [[(1,)]] * 2
    await store.close()
    assert len(connected) == 1
