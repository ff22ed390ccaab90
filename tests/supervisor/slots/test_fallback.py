"""Every way that a plugin can fail, in every isolated slot and in a tool, with real workers."""

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.plugins import catalog
from support.rig import PATIENT
from support.waiting import alive, until
from support.web import instant_answers

pytestmark = pytest.mark.anyio

PRELUDE = """
import ctypes, os, signal, sys
from pathlib import Path

def spin():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        pass

def answer(good):
    Path("pid").write_text(str(os.getpid()))
    fault = Path("fault").read_text() if Path("fault").exists() else ""
    if fault == "exception":
        raise ValueError("the plugin's own complaint")
    if fault == "exit":
        os._exit(3)
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "spin":
        spin()
    if fault == "flood":
        os.write(1, b"x" * 20_000_000)
    return {"shape": object() if good == "from the plugin" else 42, "oversized": "x" * 17_000_000}.get(fault, good)
"""
HELLO = [{"role": "user", "content": "hello"}]
# By slot: the plugin's function, the call's arguments, and what the plugin and the builtin each answer.
SLOTS = {
    "memory": (
        'def search(agent_name, query, opts): return answer([{"file": "p", "entry": "plugin"}])',
        {"query": "tea"},
        lambda value: value[0]["entry"],
        ("plugin", "green tea"),
    ),
    "web_search": (
        'def search(query, opts): return answer([{"snippet": "plugin"}])',
        {"query": "tea"},
        lambda value: value[0]["snippet"],
        ("plugin", "a drink"),
    ),
    "sandbox": (
        'def run(program, argv, opts): return answer(("plugin", 0))',
        {"program": "echo", "argv": ["builtin"]},
        tuple,
        (("plugin", 0), ("builtin\n", 0)),
    ),
    "model_select": ('def chain_for(agent): return answer(["other"])', {}, list, (["other"], ["main"])),
    "heartbeat_interval": ("def allowed(project): return answer(False)", {}, bool, (False, True)),
    "compaction": (
        "def compact(messages, model, agent, session_key): return answer(messages[-1:])",
        {"messages": HELLO * 3},
        len,
        (1, 3),
    ),
}
TOOL = 'def work() -> str: return answer("from the plugin")\ntools = [work]'
REASONS = {
    "exception": "exception",
    "exit": "crash",
    "segfault": "crash",
    "spin": "timeout",
    "shape": "malformed",
    "oversized": "oversized",
    "flood": "flood",
    "import error": "load_error",
    "import hang": "starting",
}
AT_IMPORT = {"import error": "raise ImportError('no such library')", "import hang": "spin()"}


@pytest.fixture(scope="module")
def search_url():
    with instant_answers({"AbstractText": "a drink"}) as url:
        yield url


@pytest.fixture
def rig(rig, search_url):
    rig.script()
    rig.script(name="other")
    rig.configure(instant_answer_url=search_url, default_model="main")
    (rig.workspace / "MEMORY.md").write_text("green tea\n")
    return rig


def set_fault(rig, name, code, fault):
    if fault in AT_IMPORT:
        rig.plugin(name, f"{PRELUDE}\n{AT_IMPORT[fault]}\n{code}")
    else:
        (rig.data_dir(name) / "fault").write_text(fault)
    if fault in ("spin", "import hang"):
        catalog.PATIENCE_SECONDS = 0.3  # the rig puts it back
        rig.configure(slot_timeouts_ms=dict.fromkeys(SLOTS, 300), tool_timeouts_ms={"work": 300})


def clear_fault(rig, name, code, fault):
    if fault in AT_IMPORT:
        rig.plugin(name, f"{PRELUDE}\n{code}")
    catalog.PATIENCE_SECONDS = 30
    (rig.data_dir(name) / "fault").unlink(missing_ok=True)
    rig.configure(slot_timeouts_ms=PATIENT, tool_timeouts_ms={"work": None})


async def check_record(rig, name, target, fault):
    await rig.stored()
    [failure] = (item for item in rig.services.plugins.health.records.failures(name) if item.target == target)
    assert failure.reason == REASONS[fault]
    if fault in ("exception", "segfault", "import error"):
        assert f'{name}.py", line' in failure.traceback
    if fault in ("exit", "segfault", "spin", "flood"):
        pid = int((rig.data_dir(name) / "pid").read_text())
        await until(lambda: not alive(pid))


@pytest.mark.parametrize("fault", REASONS)
@pytest.mark.parametrize("slot", SLOTS)
async def test_a_failing_occupant_gives_way_to_the_builtin_and_comes_back(rig, slot, fault):
    function, arguments, essence, (from_plugin, from_builtin) = SLOTS[slot]
    code = f"slot = {slot!r}\n{function}"
    rig.plugin("shaky", f"{PRELUDE}\n{code}", pin=slot)

    async def ask():
        answered = await rig.slot(slot, arguments)
        return answered.plugin, essence(answered.value)

    assert await ask() == ("shaky", from_plugin)
    set_fault(rig, "shaky", code, fault)
    assert await ask() == (None, from_builtin)
    assert [(event.slot, event.plugin, event.reason) for event in rig.of("fallback")] == [
        (slot, "shaky", REASONS[fault])
    ]
    await check_record(rig, "shaky", slot, fault)
    clear_fault(rig, "shaky", code, fault)
    assert await ask() == ("shaky", from_plugin)


@pytest.mark.parametrize("fault", REASONS)
async def test_a_failing_tool_gives_an_error_result_and_comes_back(rig, fault):
    rig.plugin("shaky", f"{PRELUDE}\n{TOOL}")
    rig.agent(tools=["work"], auto_approve=["work"])

    async def ask():
        rig.script(call("work"), "finished")
        assert (await rig.run()).content == "finished"
        assert rig.model.requests[-1]["messages"][-1]["content"] == rig.results[-1]
        return rig.of("tool_result")[-1]

    assert "from the plugin" in (await ask()).output
    set_fault(rig, "shaky", TOOL, fault)
    result = await ask()
    assert result.error
    assert f"work failed ({REASONS[fault]})" in result.output
    await check_record(rig, "shaky", "tool:work", fault)
    clear_fault(rig, "shaky", TOOL, fault)
    assert "from the plugin" in (await ask()).output


@pytest.mark.parametrize("fault", REASONS)
async def test_a_turn_is_answered_while_every_occupant_fails(rig, fault):
    used = ("memory", "web_search", "sandbox", "model_select", "compaction")
    for slot in used:
        code = f"slot = {slot!r}\n{SLOTS[slot][0]}"
        rig.plugin(slot, f"{PRELUDE}\n{code}", pin=slot)
        set_fault(rig, slot, code, fault)
    rig.script(
        [call("memory_search", query="tea"), call("web_search", query="tea"), call("bash", command="echo hi")], "ok"
    )

    assert (await rig.run(allow=["bash"])).content == "ok"

    memory, web, command = rig.results
    assert "green tea" in memory
    assert "a drink" in web
    assert command == "hi\n"
    stored = rig.services.traces.events(rig.of("run_started")[0].run_id)
    assert {event["slot"] for event in stored if event["type"] == "fallback"} == set(used)
