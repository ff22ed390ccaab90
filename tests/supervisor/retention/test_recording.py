"""A full disk, as SQLite's own limit on pages makes one."""

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.store.database import DiskFull, StoreError
from support.storage import sql

pytestmark = pytest.mark.anyio

LONG = "x" * 100_000


def limit(rig, pages):
    return rig.services.traces._database.submit(
        lambda change: change.execute(f"PRAGMA max_page_count = {pages}").close()
    )


@pytest.fixture
async def _nearly_full(rig, monkeypatch):
    monkeypatch.setattr(rig.services.space.reserve, "free_bytes", lambda: 0)
    await limit(rig, 1)


@pytest.mark.usefixtures("_nearly_full")
async def test_no_model_is_asked_for_a_turn_that_is_not_on_record_and_space_mends_it(rig):
    rig.script("an answer")
    with pytest.raises(DiskFull, match="pepe prune"):
        await rig.run(LONG)
    assert rig.model.requests == []
    await limit(rig, 2**30)
    assert (await rig.run(LONG)).content == "an answer"
    assert sql(rig.home, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.usefixtures("_nearly_full")
async def test_no_tool_runs_whose_call_is_not_on_record(rig):
    rig.script(call("write_file", path="made.txt", content=LONG))
    rig.agent(tools=["write_file"], auto_approve=["write_file"])
    with pytest.raises(DiskFull):
        await rig.run()
    assert (len(rig.model.requests), (rig.workspace / "made.txt").exists()) == (1, False)


async def test_no_model_is_asked_while_an_earlier_call_is_not_in_the_ledger(rig):
    rig.script("first", "second")
    sql(rig.home, "CREATE TRIGGER no_room BEFORE INSERT ON ledger BEGIN SELECT RAISE(FAIL, 'no room'); END")
    await rig.run()
    with pytest.raises(StoreError, match="no room"):
        await rig.run()
    assert len(rig.model.requests) == 1
    sql(rig.home, "DROP TRIGGER no_room")
    await rig.run()
    assert sql(rig.home, "SELECT count(*) FROM ledger") == [(2,)]
