import asyncio
import os
import re
import signal
import subprocess
import sys

import pytest

from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.server import upkeep
from support.metrics import Scraped
from support.rig import ROOT
from support.waiting import until

pytestmark = pytest.mark.anyio

CRASHING = """
    import os
    slot = "memory"
    def search(agent_name, query, opts):
        return os._exit(1) if query == "crash" else []
"""


@pytest.fixture(autouse=True)
def _quick_looks(monkeypatch):
    monkeypatch.setattr(upkeep, "LOOK_SECONDS", 0.02)


async def scrape(served, token=None):
    return Scraped(await served.client.get("/metrics", headers=token and {"Authorization": f"Bearer {token}"}))


async def once(served, condition):
    async with asyncio.timeout(30):
        while not condition(seen := await scrape(served)):
            pass
    return seen


async def test_a_turn_counts_with_its_tokens_tools_and_builtin_slots(rig, served):
    rig.agent(tools=["memory_search", "bash"])
    rig.script([call("memory_search", query="x"), call("bash", command="ls"), call("made_up_7")], "done")

    usage = (await served.ask()).json()["usage"]

    seen, owner = await scrape(served), {"project": "default", "agent": "assistant"}
    assert seen("pepe_turns_total", **owner, source="api", outcome="ok") == seen("pepe_turns_total") == 1
    assert seen("pepe_tokens_total", **owner, model="main", type="input") == usage["prompt_tokens"] > 0
    assert seen("pepe_tokens_total", type="output") == usage["completion_tokens"] > 0
    for tool, outcome in (("memory_search", "ok"), ("bash", "denied"), ("unknown", "error")):
        assert seen("pepe_tool_calls_total", tool=tool, outcome=outcome) == 1
    for slot in ("memory", "harness"):
        assert seen("pepe_slot_calls_total", slot=slot, occupant="builtin", outcome="ok") == 1
        assert seen("pepe_slot_call_duration_seconds_count", slot=slot) == 1
    assert seen("pepe_model_calls_total", outcome="ok") == seen("pepe_model_call_duration_seconds_count") == 2
    assert 0 < seen("pepe_turn_first_token_seconds_sum") <= seen("pepe_turn_duration_seconds_sum")
    assert seen("pepe_http_requests_total", method="POST", route="/v1/chat/completions", status="200") == 1
    assert seen("process_resident_memory_bytes") > 0 < seen("process_open_fds")
    await once(served, lambda seen: seen("pepe_event_loop_lag_seconds_count"))


async def test_hops_failovers_errors_and_cancellations_count(rig, served):
    rig.configure(agents={"assistant": {"tools": ["send_to_agent"], "can_message": ["peer"]}, "peer": {}})
    rig.configure(default_agent="assistant", default_model="main")
    hang = Raw(sse(chunk(content="so")), then="hang")
    rig.script(call("send_to_agent", to="peer", message="hi"), "ho", "done", hang, Status(503), fallbacks=["spare"])
    rig.script(Status(400, "no"), name="spare")

    await rig.run()
    hanging = asyncio.create_task(rig.run())
    await once(served, lambda seen: seen("pepe_turn_first_token_seconds_count", agent="assistant") == 2)
    assert (await scrape(served))("pepe_turns_running") == 1
    hanging.cancel()
    await asyncio.wait([hanging])
    assert (await served.ask()).status_code >= 400

    seen = await scrape(served)
    assert [seen("pepe_turns_total", outcome=outcome) for outcome in ("ok", "cancelled", "error")] == [2, 1, 1]
    assert seen("pepe_turns_total", agent="peer") == seen("pepe_model_failovers_total", model="main") == 1
    assert seen("pepe_model_calls_total", outcome="cancelled") == 1
    assert seen("pepe_turns_running") == 0


@pytest.mark.slow
async def test_workers_fallbacks_and_the_breaker_show(rig, served):
    rig.plugin("shaky", CRASHING, pin="memory")
    await rig.slot("memory", {"query": "fine"})
    seen = await scrape(served)
    assert seen("pepe_worker_resident_memory_bytes", plugin="shaky") > 1_000_000 * seen("pepe_workers") > 0
    assert seen("pepe_worker_restarts_total") == 0
    for worker in rig.services.plugins.workers:
        os.kill(worker.pid, signal.SIGKILL)
    await until(lambda: not rig.services.plugins.workers)
    await rig.slot("memory", {"query": "fine"})
    assert (await scrape(served))("pepe_worker_restarts_total", plugin="shaky") == 1

    rig.script(*[call("memory_search", query="crash"), "done"] * 4)
    for _ in range(4):
        await rig.run()

    seen = await scrape(served)
    assert [seen("pepe_slot_fallbacks_total", reason=reason) for reason in ("crash", "breaker_open")] == [3, 1]
    assert seen("pepe_slot_calls_total", occupant="shaky", outcome="crash") == 3
    assert seen("pepe_worker_exits_total", reason="crash") == 4
    assert seen("pepe_breaker_open", project="default", plugin="shaky") == 1
    rig.plugin("shaky", CRASHING + "    # mended")
    await once(served, lambda seen: seen("pepe_breaker_open") == 0)


async def test_a_client_cannot_add_a_series(rig, served):
    async def pester(n):
        await served.client.request(("PURGE", "MOVE", "COPY")[n], f"/nowhere/{n}")
        await served.ask(model=f"nobody{n}")
        return await scrape(served)

    await pester(0)
    before, after = await pester(1), await pester(2)

    assert [(s.name, s.labels) for s in after.samples] == [(s.name, s.labels) for s in before.samples]
    assert after("pepe_refusals_total", code="model_not_found") == after("pepe_refusals_total", code="unknown_url") == 3


async def test_a_narrowed_token_sees_only_its_own(rig, served, pepe):
    agents = {"acme/sales": {}, "acme/help": {}, "rival/spy": {}}
    rig.configure(projects={"acme": {}, "rival": {}}, agents=agents)
    rig.script("a", "b", "c")
    for agent in agents:
        await rig.run(agent=agent)
    of_project = pepe.json("token", "add", "--project", "acme")["token"]
    of_agent = pepe.json("token", "add", "--agent", "acme/sales")["token"]

    assert (await served.client.get("/metrics", headers={"Authorization": ""})).status_code == 401
    project, agent = await scrape(served, of_project), await scrape(served, of_agent)
    assert {sample.labels.get("project") for sample in project.samples} == {"acme"}
    assert project.values("agent") == {"sales", "help"}
    assert {sample.labels.get("agent") for sample in agent.samples} == {"sales"}


async def test_figures_follow_a_rename_and_go_with_a_removal(rig, served):
    rig.configure(agents={"old": {"id": "a_00000001"}})
    rig.script("a")
    await rig.run(agent="old")

    rig.configure(agents={"old": {"id": "a_00000002"}, "new": {"id": "a_00000001"}})
    assert (await scrape(served)).values("agent") == {"new"}
    rig.configure(agents={"new": None})
    assert (await scrape(served)).values("agent") == set()
    running = rig.services.plugins.health.monitor.instruments.running
    await until(lambda: not running.collect()[0].samples)


async def test_the_manual_names_every_metric_and_no_other(served):
    names = set(re.findall(r"^# TYPE (pepe_\w+)", (await scrape(served)).text, re.MULTILINE))
    page = (ROOT / "docs/monitoring.md").read_text()
    assert {name.removesuffix("_bucket") for name in re.findall(r"\bpepe_\w+", page)} == names


@pytest.mark.slow
def test_other_commands_load_none_of_it():
    code = "import sys, pepe.cli.main as m; m.build(); print([n for n in sys.modules if 'prometheus' in n])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
