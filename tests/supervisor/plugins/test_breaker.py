import asyncio
import dataclasses
import time

import pytest

from pepe.supervisor.slots.pins import reset_breakers
from support.waiting import until

pytestmark = pytest.mark.anyio

CODE = """
import os, time
slot = "memory"
def search(agent_name, query, opts):
    with open("calls", "a") as file:
        file.write(".")
    while query == "hold" and os.path.exists("hold"):
        time.sleep(0.01)
    if query == "bad":
        raise ValueError("the real cause")
    return []
def complain() -> str:
    raise ValueError("an ordinary error")
tools = [complain]
"""


@pytest.fixture
def ask(rig):
    rig.plugin("shaky", CODE, pin="memory")

    async def ask(*queries, **request):
        return [(await rig.slot("memory", {"query": query}, **request)).plugin for query in queries]

    return ask


async def change_state(rig, **changes):
    await rig.stored()
    records, project = rig.services.plugins.health.records, rig.services.file.current().project().id
    state = records.breaker("shaky", project)
    await records.save_breaker("shaky", project, dataclasses.replace(state, **changes))
    return state


async def test_three_failures_in_a_row_open_it(rig, ask):
    assert await ask("bad", "bad", "bad", "good") == [None] * 4
    assert (rig.data_dir("shaky") / "calls").read_text() == "..."
    assert rig.of("fallback")[-1].reason == "breaker_open"
    status = await rig.status("memory")
    assert (status.breaker_open_in, status.failures) == (["default"], 4)
    assert "the real cause" in status.last_failure.detail


async def test_an_answer_starts_the_count_again(ask):
    assert await ask("bad", "bad", "good", "bad", "bad", "good") == [None, None, "shaky"] * 2


async def test_it_holds_for_one_project(rig, ask):
    rig.configure(projects={"acme": {}})
    await ask("bad", "bad", "bad")
    assert await ask("good", project="acme") == ["shaky"]


async def test_after_the_pause_one_call_probes_and_closes_it(rig, ask):
    await ask("bad", "bad", "bad")
    await change_state(rig, open_until=0)
    (rig.data_dir("shaky") / "hold").touch()
    probe = asyncio.create_task(ask("hold"))
    await until(lambda: (rig.data_dir("shaky") / "calls").read_text() == "....")
    assert await ask("good") == [None]
    (rig.data_dir("shaky") / "hold").unlink()
    assert await probe == await ask("good") == ["shaky"]


async def test_a_failed_probe_doubles_the_pause(rig, ask):
    await ask("bad", "bad", "bad")
    await change_state(rig, open_until=0)
    before = time.time()
    await ask("bad")
    assert (await change_state(rig)).open_until >= before + 60


@pytest.mark.parametrize("how", ["reset", "edit", "settings"])
async def test_it_closes_when_the_operator_acts(rig, ask, how):
    await ask("bad", "bad", "bad")
    if how == "reset":
        assert await reset_breakers(rig.services, "memory", None, None) == 1
    elif how == "edit":
        rig.plugin("shaky", CODE + "# mended")
    else:
        rig.configure(plugins={"shaky": {"settings": {"mended": True}}})
    assert await ask("good") == ["shaky"]


async def test_a_tools_own_exceptions_do_not_count(rig, ask):
    for _ in range(4):
        assert "an ordinary error" in (await rig.tool("complain")).output
    assert await ask("good") == ["shaky"]


async def test_busy_does_not_count(rig, ask):
    rig.configure(workers={"max_per_plugin": 1}, agents={"patient": {}, "hasty": {"slot_timeouts_ms": {"memory": 20}}})
    (rig.data_dir("shaky") / "hold").touch()
    holder = asyncio.create_task(ask("hold", agent="patient"))
    await until((rig.data_dir("shaky") / "calls").exists)
    await ask(*["good"] * 4, agent="hasty")
    assert [event.reason for event in rig.of("fallback")] == ["busy"] * 4
    (rig.data_dir("shaky") / "hold").unlink()
    assert await holder == ["shaky"]


async def test_a_slow_start_does_not_count_and_is_left_to_finish(rig, ask):
    setup = 'def setup(ctx):\n    open("starts", "a").write(".")\n    while os.path.exists("hold"): time.sleep(0.01)'
    rig.plugin("shaky", CODE + setup)
    rig.configure(agents={"patient": {}, "hasty": {"slot_timeouts_ms": {"memory": 20}}})
    (rig.data_dir("shaky") / "hold").touch()
    await ask(*["good"] * 4, agent="hasty")
    assert [event.reason for event in rig.of("fallback")] == ["starting"] * 4
    (rig.data_dir("shaky") / "hold").unlink()
    assert await ask("good", agent="patient") == ["shaky"]
    assert (rig.data_dir("shaky") / "starts").read_text() == "."
