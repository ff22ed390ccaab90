import pytest

from pepe.supervisor.config.view import Scope
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule import history, jobs
from support.scheduling import Clockwork

pytestmark = pytest.mark.anyio

CREATE = {"action": "create", "name": "news", "schedule": "0 8 * * *", "prompt": "go"}


async def by_chat(rig, *calls, outside=(), **request):
    rig.events.clear()
    rig.script([call("schedule_task", **arguments) for arguments in calls], "done", "done")
    await rig.run(allow=["schedule_task"], outside=outside, **request)
    return rig.results


async def test_an_agent_keeps_its_own_schedules(rig):
    actions = ({"action": action, "id": "news"} for action in ("run", "history", "disable", "enable", "list", "remove"))
    made, ran, past, _, _, listed, _ = await by_chat(rig, CREATE, *actions)
    assert made.count("08:00 UTC") == 3
    assert "No `pepe serve` is running" in made
    assert ran == past
    assert "  ok  " in ran
    assert "'news'" in listed
    assert jobs.listed(rig.services, Scope()) == []


async def test_it_carries_no_approval_and_reaches_no_strange_target(rig):
    results = await by_chat(rig, CREATE | {"allow": ["bash"]}, CREATE | {"deliver": "telegram:123456789"})
    assert "allow" in results[0]
    assert "no telegram channel" in results[1]
    assert jobs.listed(rig.services, Scope()) == []


async def test_it_cannot_touch_the_operators_schedules_or_approvals_or_see_anothers(rig):
    rig.configure(agents={"assistant": {}, "other": {}})
    clock = Clockwork(rig.services)
    approved = await jobs.allow(rig.services, await clock.add(by_chat=True), ["bash"])
    before = [approved, await clock.add(), await clock.add(agent="other", by_chat=True)]
    calls = [{"action": action, "id": job.id} for job in before for action in ("run", "enable", "disable", "remove")]
    results = await by_chat(rig, *calls)
    assert all("Only the operator" in text for text in results[:8])
    assert all("There is no schedule" in text for text in results[8:])
    assert [clock.store.job(job.id) for job in before] == before


async def test_taint_goes_into_a_schedule_and_comes_out_with_its_results(rig):
    rig.agent(auto_approve=["write_file"])
    await by_chat(rig, CREATE, outside=[Outside("web_search")])
    rig.script(call("write_file", path="out.txt", content="x"), "done")
    row = await history.run_now(rig.services, jobs.find(rig.services, Scope(), "news"))
    assert row.status == "incomplete"
    assert not (rig.workspace / "out.txt").exists()
    for action in ("history", "list"):
        await by_chat(rig, {"action": action, "id": "news"})
        assert [event.source for event in rig.of("tainted")] == ["web_search"]
