import asyncio
import hashlib
import os
import re
import signal

import pytest
from playwright.async_api import expect

from pepe.protocol.slots import HARNESS, MEMORY, SLOTS
from pepe.protocol.wire import Phase
from pepe.supervisor.dashboard.pages import runtime_checkup
from pepe.supervisor.dashboard.pages.runtime_plot import plot
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.slots import pins
from pepe.supervisor.store.health import Tally
from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio

MOODY = """
import os, time
slot = "memory"
def search(agent_name, query, opts):
    if query == "crash":
        os._exit(7)
    if query == "hang":
        time.sleep(600)
    if query != "fine":
        raise ValueError(query)
    return []
"""
LOOP = 'slot = "harness"\ndef run(agent, messages, opts):\n    return "mine", messages\n'
MEMORY_PAGE = "runtime/slots/memory"


async def search(rig, *queries):
    for query in queries:
        await rig.slot("memory", {"query": query})
    await rig.stored()


def part(page, name):
    """The text of one live part."""
    html = re.search(rf'<\w+ id="{name}".*?</section>', page.html, re.DOTALL)[0]
    return " ".join(re.sub("<[^>]*>", " ", html).split())


def written(rig):
    return rig.services.file.current().document


async def until(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.02)


async def examined(panel):
    page = await panel.submit(await panel.open(), "runtime/doctor")
    async with asyncio.timeout(30):
        while "Checking" in page.text:
            page = await panel.open()
    return page


@pytest.mark.slow
async def test_a_crash_in_a_turn_appears_on_the_open_page(rig, served, tab):
    rig.plugin("moody", MOODY, pin="memory")
    rig.agent(tools=["memory_search"])
    rig.script(call("memory_search", query="crash"), "Still here.")
    await tab.evaluate("window.neverReloaded = true")
    await expect(tab.locator("#workers")).to_contain_text("idle")
    await expect(tab.locator("#protection")).to_contain_text("host: no sandbox")
    await expect(tab.locator("#slots")).not_to_contain_text("crash")
    assert (await served.ask()).json()["choices"][0]["message"]["content"] == "Still here."
    await expect(tab.locator("#overview")).to_contain_text("moody failed in project default (crash)")
    await expect(tab.locator("#slots")).to_contain_text(re.compile("Last error +crash .*7"))
    await expect(tab.locator('#slot-memory [data-label="Fallbacks"]')).to_have_text("1")
    await expect(tab.locator('#workers [data-label="Restarts"]')).to_have_text("1")
    assert await tab.evaluate("window.neverReloaded")


async def test_an_empty_installation_lists_every_slot_and_starts_nothing(rig, panel):
    page = await panel.open()
    assert all(f"/dashboard/runtime/slots/{name}" in page.links for name in SLOTS)
    assert "No worker is running" in page.text
    assert "pool" not in vars(rig.services.plugins)


@pytest.mark.slow
async def test_looking_never_loads_a_plugin(rig, panel):
    rig.plugin("broken", "raise SystemExit")
    rig.configure(slots={"heartbeat_interval": "broken"})
    for path in ("", "runtime/slots/heartbeat_interval"):
        assert "broken" in (await panel.open(path)).text
    assert rig.services.catalog.records.described("broken") is None
    page = await examined(panel)
    assert "Needs attention broken cannot answer the heartbeat_interval slot" in part(page, "overview")
    assert "broken does not load" in part(page, "doctor")


@pytest.mark.slow
async def test_the_doctor_runs_only_when_asked_and_again_on_request(rig, panel, tmp_path, monkeypatch):
    runs, examine = [], runtime_checkup.examine
    monkeypatch.setattr(runtime_checkup, "examine", lambda services: runs.append(1) or examine(services))
    assert "data-due" in (await panel.open()).html
    page = await examined(panel)
    assert "All is well" not in page.text
    assert "no model is configured" in part(page, "doctor")
    assert "workers are confined by Landlock" in part(page, "protection")
    assert "data-due" not in page.html
    rig.script(api_key=f"file:{tmp_path}/none")
    assert "may be out of date" in part(await panel.open(), "doctor")
    assert len(runs) == 1
    assert "The doctor found 1 problem" in (await examined(panel)).text


@pytest.mark.slow
async def test_the_sandbox_is_that_of_the_scope_and_of_an_unattended_server(rig, panel):
    rig.services.sandbox.attended = False
    rig.configure(projects={"acme": {"sandbox": {"backend": "auto"}}})
    assert "host: no sandbox" in part(await examined(panel), "protection")
    page = await panel.open(f"?scope=project:{rig.services.file.current().project('acme').id}")
    assert "No command can run in the sandbox" in page.text


@pytest.mark.slow
async def test_a_plugin_that_keeps_crashing_is_listed_without_a_worker_and_reset(rig, panel):
    rig.plugin("moody", MOODY, pin="memory")
    await search(rig, "fine", "crash", "crash", "crash", "fine")
    page = await panel.open()
    assert "moody keeps failing in project default" in part(page, "overview")
    assert re.search("moody default no worker 2 open next try in .* Last error in memory crash", part(page, "workers"))
    assert "moody set by installation 30 s set by installation auto 5 4" in part(page, "slots")
    page = await panel.submit(page, "runtime/reset")
    assert "Reset 1 breaker." in page.text
    assert (await rig.slot("memory", {"query": "fine"})).plugin == "moody"


@pytest.mark.slow
async def test_a_worker_that_dies_between_calls_is_listed(rig, panel):
    rig.plugin("texts", 'def shout(text: str) -> str:\n    "Shout."\n    return text.upper()\ntools = [shout]')
    rig.agent(tools=["shout"], auto_approve=["shout"])
    await rig.tool("shout", text="hi")
    (worker,) = rig.services.plugins.workers
    os.kill(worker.pid, signal.SIGKILL)
    await until(lambda: worker.ended)
    assert "texts default no worker 0 closed Last error crash" in part(await panel.open(), "workers")


async def test_a_broken_config_is_not_well(rig, panel):
    await panel.open()
    rig.home.config.write_text("{")
    assert "Needs attention config.json is broken" in part(await panel.open(), "overview")


async def test_a_failure_that_did_not_fall_back_is_no_fallback(rig, panel):
    rig.plugin("moody", MOODY, pin="memory")
    await search(rig, "odd")
    rig.configure(slot_on_failure={"memory": "error"})
    with pytest.raises(Exception, match="not to fall back"):
        await search(rig, "odd")
    await rig.stored()
    assert "2, of which 2 failed and 1 fell back" in (await panel.open(MEMORY_PAGE)).text


async def test_a_plugins_words_stay_text_and_secrets_are_masked(rig, panel):
    rig.plugin("moody", MOODY, pin="memory")
    await search(rig, f"{HOSTILE} sk-learnt-only-later")
    rig.script(api_key="sk-learnt-only-later")
    rig.services.secrets.learn_from(rig.services.file.current())
    for path in ("", MEMORY_PAGE):
        page = await panel.open(path)
        assert HOSTILE in page.text
        assert "sk-learnt-only-later" not in page.html


async def test_a_restart_ends_a_call_without_blame_and_starts_a_new_worker(rig, panel):
    rig.plugin("moody", MOODY, pin="memory")
    plugins = rig.services.plugins
    await search(rig, "fine")
    async with asyncio.TaskGroup() as group:
        hung = group.create_task(rig.slot("memory", {"query": "hang"}))
        await until(lambda: any(worker.phase is Phase.CALLING for worker in plugins.workers))
        before, page = plugins.workers, await panel.open()
        assert re.search(r"in a call pid \d+ .*?[1-9]\d* MiB of", part(page, "workers"))
        assert "Restarted " in (await panel.submit(page, "runtime/restart")).text
    assert hung.result().plugin is None
    assert all(worker.ended for worker in before)
    assert plugins.workers
    assert plugins.health.records.breaker("moody", before[0].spec.project_id) is None


async def test_narrower_pins_show_from_above_and_are_cleared_there(rig, panel):
    rig.plugin("moody", MOODY)
    agents = {"acme/ada": {"slots": {"memory": "builtin"}}, "bob": {"slots": {"memory": "moody"}}}
    rig.configure(projects={"acme": {"default_slots": {"memory": "moody"}}}, agents=agents)
    slots = part(await panel.open(), "slots")
    assert "moody for project acme builtin for agent acme/ada moody for agent bob" in slots
    scope = f"?scope=project:{rig.services.file.current().project('acme').id}"
    slots = part(await panel.open(scope), "slots")
    assert ("moody set by project" in slots, "acme/ada" in slots, "bob" in slots) == (True, True, False)
    page = await panel.open(MEMORY_PAGE + scope)
    done = await panel.submit(page, f"clear{scope.replace(':', '%3A')}")
    assert "memory is now moody for agent acme/ada, as pinned by the project." in done.text
    rig.configure(agents={"acme/ada": {"slots": {"memory": "moody"}}})
    assert "changed meanwhile, to moody" in (await panel.submit(page, f"clear{scope.replace(':', '%3A')}")).text
    assert written(rig).agents["acme/ada"].slots == {"memory": "moody"}


@pytest.mark.slow
async def test_a_pin_and_its_terms_are_set_and_unset_for_an_agent(rig, panel):
    rig.plugin("moody", MOODY)
    rig.agent()
    path = f"{MEMORY_PAGE}?scope=agent:{rig.services.file.current().agent().id}"
    page = await panel.open(path)
    assert 'placeholder="30s"' in page.html
    page = await panel.submit(page, "slot", occupant="moody", timeout="1.5s", on_failure="error")
    assert "moody set by agent 1.5 s set by agent error set by agent" in part(page, "slots")
    assert written(rig).slots == {}
    await panel.submit(await panel.open(path), "slot", occupant="", timeout="", on_failure="")
    entry = written(rig).agents["assistant"]
    assert (entry.slots, entry.slot_timeouts_ms, entry.slot_on_failure) == ({}, {}, {})


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("timeout", "soon", "is not a time"),
        ("on_failure", "eror", "Did you mean"),
        ("occupant", "loop", "claims the harness slot"),
        ("occupant", "absent", "absent"),
    ],
)
async def test_a_wrong_value_is_explained_and_nothing_is_saved(rig, panel, field, value, said):
    rig.plugin("loop", LOOP)
    before = rig.home.config.read_bytes()
    page = await panel.submit(await panel.open(MEMORY_PAGE), "slot", **{"timeout": "9s", field: value})
    assert (page.status, list(page.errors), page.value("slot", field)) == (422, [field], value)
    assert said in page.error(field)
    assert rig.home.config.read_bytes() == before


async def test_changes_made_meanwhile_survive_or_are_reported(rig, panel):
    page, before = await panel.open(MEMORY_PAGE), rig.home.config.read_bytes()
    assert "Nothing was changed." in (await panel.submit(page, "slot")).text
    assert rig.home.config.read_bytes() == before
    pins.set_term(rig.services.file, "slot_timeouts_ms", MEMORY, 7000, None, None)
    refused = await panel.submit(page, "slot", timeout="9s", on_failure="error")
    assert "changed meanwhile to “7s”" in refused.error("timeout")
    assert written(rig).slot_on_failure == {}
    await panel.submit(page, "slot", on_failure="error")
    assert (written(rig).slot_timeouts_ms["memory"], written(rig).slot_on_failure) == (7000, {"memory": "error"})


async def test_a_stale_form_does_not_bring_back_a_removed_agent(rig, panel):
    rig.configure(agents={"ada": {}, "bob": {}})
    page = await panel.open(f"{MEMORY_PAGE}?scope=agent:{rig.services.file.current().agent('bob').id}")
    with rig.services.file.edit() as draft:
        del draft.raw["agents"]["bob"]
    assert (await panel.submit(page, "slot", timeout="9s")).status == 404
    assert list(written(rig).agents) == ["ada"]


@pytest.mark.slow
async def test_a_sandbox_pin_warns_of_the_trust_that_it_gives(rig, panel):
    rig.plugin("box", 'slot = "sandbox"\ndef run(program, argv, opts):\n    return "", 0\n')
    page = await panel.submit(await panel.open("runtime/slots/sandbox"), "slot", occupant="box")
    assert "box is marked trusted_output" in page.text
    page = await panel.submit(await panel.open("runtime/slots/sandbox"), "clear")
    assert "box is no longer marked trusted_output." in page.text


@pytest.mark.slow
async def test_a_harness_is_pinned_only_as_the_code_that_was_warned_of(rig, panel):
    path, records = rig.plugin("loop", LOOP), rig.services.catalog.records
    page = await panel.submit(await panel.open("runtime/slots/harness"), "slot", occupant="loop", timeout="9s")
    assert "will run inside the supervisor, unconfined" in page.text
    path.write_text(LOOP + "# other\n")
    page = await panel.submit(page, "slot")
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    assert sha256 in page.text
    assert (written(rig).slots, written(rig).slot_timeouts_ms["harness"]) == ({}, 30_000)
    assert records.harness_hash("loop") is None
    await panel.submit(page, "slot")
    assert (written(rig).slots, written(rig).slot_timeouts_ms["harness"]) == ({HARNESS.name: "loop"}, 9000)
    assert records.harness_hash("loop") == sha256

    path.write_text(LOOP)
    page = await panel.open("runtime/slots/harness")
    assert "has changed since it was pinned" in page.text
    page = await panel.submit(page, "slot", again=True)
    assert records.harness_hash("loop") == sha256
    await panel.submit(page, "slot")
    assert records.harness_hash("loop") == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("timeout_ms", [1, 3000, 86_400_000])
def test_a_plot_holds_every_call_on_its_side_of_the_timeout(timeout_ms):
    latencies = [0, 0.01, timeout_ms / 4, timeout_ms / 4, timeout_ms * 3]
    drawn = plot(latencies, timeout_ms, 216, 20)
    assert [(bar.calls, bar.x > drawn.timeout_x) for bar in drawn.bars] == [(2, False), (2, False), (1, True)]
    assert all(0 <= bar.x <= 210 and 0 < bar.height <= 20 for bar in drawn.bars)


async def test_counts_are_of_all_projects_and_latencies_of_the_busiest(rig):
    records = rig.services.plugins.health.records
    await records.add_tallies({("m", "memory", f"p{n}"): Tally(n, 2, [n], 1) for n in range(30)})
    assert records.tally("m", "memory", None) == Tally(435, 60, list(range(29, 19, -1)), 30)
    assert records.tally("m", "memory", "p3") == Tally(3, 2, [3], 1)


@pytest.mark.slow
async def test_all_is_well_with_a_model_and_a_content_doctor(rig, panel):
    rig.script()
    assert "All is well" in (await examined(panel)).text
