import pytest

from pepe.protocol.errors import PepeError
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.jobs import Edit
from support.scheduling import NOON, Clockwork

pytestmark = pytest.mark.anyio


@pytest.fixture
async def clock(rig):
    rig.script("one", "two")
    yield (made := Clockwork(rig.services))
    await made.cancel()


async def test_an_edit_keeps_the_history_and_repeats_no_time_even_if_the_clock_was_set_back(clock):
    job = await clock.add()
    await clock.tick(60)
    changed = await jobs.edit(clock.services, job, Edit(schedule="1,5 * * * *"), NOON)
    assert changed.next_at == NOON + 300
    for seconds in (60, 120, 300):
        await clock.tick(seconds)
    assert [(row.due_at - NOON, row.report.text) for row in clock.rows(job)] == [(60, "one"), (300, "two")]


async def test_a_time_that_is_due_outlives_a_rename_and_a_disabled_schedule_stays_so(clock):
    job = await jobs.edit(clock.services, await clock.add(), Edit(name="new"), NOON + 70)
    assert job.next_at == NOON + 60
    await jobs.disable(clock.services, job)
    assert (await jobs.edit(clock.services, job, Edit(schedule="@daily"))).next_at is None


async def test_a_next_time_from_the_old_timetable_is_not_stored(clock):
    job = await clock.add()
    changed = await jobs.edit(clock.services, job, Edit(schedule="1 * * * *"), NOON)
    assert changed.next_at == job.next_at
    await clock.store.claim(job, NOON + 60, NOON + 120, [])
    assert clock.store.job(job.id) == changed
    await jobs.disable(clock.services, job)
    await clock.store.enable(job, NOON + 120)
    assert clock.store.job(job.id).next_at is None


async def test_an_edit_of_what_was_changed_or_removed_meanwhile_is_refused(clock):
    job = await clock.add()
    changed = await jobs.allow(clock.services, job, ["bash"])
    with pytest.raises(PepeError, match="meanwhile"):
        await jobs.edit(clock.services, job, Edit(text="other"))
    assert clock.store.job(job.id) == changed
    await jobs.remove(clock.services, job)
    with pytest.raises(PepeError, match="meanwhile"):
        await jobs.edit(clock.services, changed, Edit(text="other"))
    assert clock.store.jobs() == []
