import json

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.plugins import observers
from support.waiting import until

pytestmark = pytest.mark.anyio

RECORDING = """
import json, os, time
events = {events}
def on_event(event, ctx):
    while os.path.exists("hold"):
        time.sleep(0.01)
    if event.get("name") == "crash":
        os._exit(1)
    with open("seen", "a") as file:
        file.write(json.dumps({{**event, "for": ctx.agent["name"]}}) + "\\n")
"""


@pytest.fixture
def seen(rig):
    async def seen(project=None):
        path = rig.data_dir("watcher", project) / "seen"
        await until(lambda: path.exists() and '"done"' in path.read_text() and path.read_text().endswith("\n"))
        return [json.loads(line) for line in path.read_text().splitlines()]

    return seen


def install(rig, *events):
    rig.plugin("watcher", RECORDING.format(events=list(events)))
    rig.grant("watcher", timeout_ms=60_000)
    rig.agent(observers=["watcher"])


async def test_an_observer_gets_the_events_that_it_lists_in_order_with_secrets_masked(rig, seen):
    install(rig, "tool_call", "done")
    rig.script(call("list_dir"), "the key is sk-0123456789", api_key="sk-0123456789")
    result = await rig.run()
    first, last = await seen()
    assert (first["type"], first["name"], first["for"]) == ("tool_call", "list_dir", "assistant")
    assert (last["content"], last["run_id"]) == ("the key is [secret]", result.run_id)


async def test_a_projects_observer_sees_its_agents_unless_they_opt_out(rig, seen):
    install(rig, "done")
    rig.agent(observers=None)
    rig.configure(
        projects={"acme": {"default_observers": ["watcher"]}}, agents={"acme/a": {}, "acme/b": {"observers": []}}
    )
    rig.script("1", "2", "3")
    for agent in ("assistant", "acme/b", "acme/a"):
        await rig.run(agent=agent)
    assert [event["for"] for event in await seen("acme")] == ["acme/a"]
    assert not (rig.data_dir("watcher") / "seen").exists()


async def test_a_turn_ends_while_its_observer_is_stuck(rig, seen):
    install(rig, "*")
    (rig.data_dir("watcher") / "hold").touch()
    rig.script("A")
    assert (await rig.run()).content == "A"
    (rig.data_dir("watcher") / "hold").unlink()
    assert [event["type"] for event in await seen()] == ["run_started", "usage", "assistant", "done"]


async def test_a_crash_costs_one_event_and_is_recorded(rig, seen):
    install(rig, "tool_call", "done")
    rig.script([call("crash"), call("list_dir")], "A")
    await rig.run()
    assert [event.get("name") for event in await seen()] == ["list_dir", None]
    await rig.stored()
    assert rig.services.plugins.health.records.failures("watcher")[0].reason == "crash"
    assert not rig.of("plugin_failed")


async def test_events_that_an_observer_cannot_keep_up_with_are_dropped_and_counted(rig, monkeypatch):
    monkeypatch.setattr(observers, "QUEUED_EVENTS", 3)
    monkeypatch.setattr(observers, "FAREWELL_SECONDS", 0)
    install(rig, "*")
    (rig.data_dir("watcher") / "hold").touch()
    rig.script(call("list_dir"), "A")
    await rig.run()
    await rig.services.observers.close()
    await rig.stored()
    assert "missed up to 7 events" in rig.services.plugins.health.records.failures("watcher")[0].detail


async def test_an_observers_model_call_is_metered_in_the_trace_and_not_observed(rig):
    code = "events = ['usage']\ndef on_event(event, ctx): ctx.complete([{'role': 'user', 'content': 'Q'}])"
    rig.plugin("watcher", code)
    rig.grant("watcher", model=True, timeout_ms=60_000)
    rig.agent(observers=["watcher"])
    rig.script("A", "B", "C")
    result = await rig.run()
    await rig.services.observers.drain(None)
    await rig.stored()
    stored = [event["type"] for event in rig.services.traces.events(result.run_id)]
    assert stored.count("usage") == len(rig.model.requests) == 2
