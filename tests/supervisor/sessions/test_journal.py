from types import SimpleNamespace

import pytest

from pepe.supervisor.sessions import journal

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, time=lambda: clock.now)
    monkeypatch.setattr(journal, "time", clock)
    return clock


async def test_turns_within_one_second_are_listed_in_their_order(rig, clock):
    rig.script("One", "Two", "Three")
    for key in ("a", "b", "a"):
        clock.now += 0.1
        await rig.send("hello", key=key)
    assert [record.session.key for record in rig.services.sessions.latest(limit=5)] == ["a", "b"]


@pytest.mark.parametrize(("later", "dated"), [(0.5, 1000), (1, 1001), (-5, 995)])
async def test_a_sessions_time_is_never_a_second_from_its_last_write(rig, clock, later, dated):
    talk = await rig.session()
    talk.journal.add({"role": "user", "content": "hello"})
    clock.now += later
    talk.journal.add({"role": "assistant", "content": "hi"})
    await talk.journal.stored()
    stored = rig.services.sessions.record(talk.session.id)
    assert (stored.updated_at, stored.entries, stored.leaf, stored.title) == (dated, 2, 2, "hello")
