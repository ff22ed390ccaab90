import asyncio
import os

import pytest

from pepe.protocol.errors import PepeError
from pepe.protocol.slots import HARNESS
from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.privacy.errors import RedactionFailed, RedactionRequired
from pepe.supervisor.slots.pins import pin
from pepe.supervisor.tools.registry import all_tools
from pepe.supervisor.usage.accounts import CapReached
from support.usage import PRICES, costing
from support.waiting import until

pytestmark = pytest.mark.anyio


def harness(rig, body, *, head=""):
    """The home is in the code, since equal code is imported once in a process."""
    code = f'# {rig.home.root}\nimport os, sys, time\n{head}\nslot = "harness"\ndef run(agent, messages, opts, ctx):\n'
    return rig.plugin("h", code + "".join(f"    {line}\n" for line in body.splitlines()), pin="harness")


async def test_a_harness_can_drive_the_model_and_tools_through_the_gate(rig):
    body = """\
while True:
    messages.append(ctx.call_model(ctx.compact(messages)))
    if not messages[-1].get("tool_calls"):
        ctx.trace(f"{len(ctx.tools())} tools")
        return messages[-1]["content"], messages
    messages += ctx.run_tool_calls(messages[-1])"""
    harness(rig, body)
    rig.agent(tools=["list_dir", "bash"])
    rig.script([call("list_dir"), call("bash", command="touch ran")], "finished")
    result = await rig.run()
    assert (result.content, len(result.messages)) == ("finished", 5)
    assert [event.name for event in rig.of("tool_denied")] == ["bash"]
    assert [event.text for event in (*rig.of("assistant"), *rig.of("notice"))] == ["finished", "2 tools"]
    assert not (rig.workspace / "ran").exists()


async def test_a_message_that_a_harness_changes_in_place_is_sent_as_it_then_is(rig):
    body = """\
messages += [{"role": "assistant", "content": "first"}, {"role": "user", "content": "go on"}]
ctx.call_model(messages)
messages[1]["content"] = "reworded"
return ctx.call_model(messages)["content"], messages"""
    harness(rig, body)
    rig.script("a", "b")
    messages = [{"role": "user", "content": "original"}, {"role": "assistant", "content": "noted"}]
    await rig.run(history=messages)
    assert [request["messages"][1]["content"] for request in rig.model.requests] == ["original", "reworded"]


async def test_a_connection_that_a_harness_names_is_asked_alone_and_without_model_select(rig):
    rig.plugin("m", "slot = 'model_select'\ndef chain_for(agent): return ['main']", pin="model_select")
    asks = 'ctx.call_model(messages, model="small")["content"] + ctx.complete(messages, model="small")'
    harness(rig, f"return {asks}, messages")
    main, small = rig.script("never"), rig.script("a", "b", name="small")
    assert (await rig.run()).content == "ab"
    assert len(rig.of("usage")) == 2
    assert [event.slot for event in rig.of("slot_answered")] == ["harness"]
    assert ["tools" in request for request in small.requests] == [True, False]
    assert not main.requests


async def test_results_and_compaction_fit_the_connection_that_a_harness_names(rig):
    (rig.workspace / "long.txt").write_text("word " * 7000)
    asks = """
asked = ctx.call_model(messages, model="small")
(result,) = ctx.run_tool_calls(asked)
long = [messages[0], *[{"role": role, "content": "word " * 400} for role in ["user", "assistant"] * 10], messages[-1]]
sizes = [len(result["content"]) < 4096, ctx.compact(long) == long, len(str(ctx.compact(long, model="small"))) < 16_000]
return str(sizes), messages
"""
    harness(rig, asks)
    main = rig.script("never", context_window=200_000)
    rig.script(call("read_file", path="long.txt"), *["A summary."] * 20, name="small", context_window=4096)
    rig.agent(tools=["read_file"])
    assert (await rig.run()).content == "[True, True, True]"
    assert not main.requests


@pytest.mark.parametrize(("model", "said"), [("'acme/own'", "acme/own"), ("['main']", "the name of a connection")])
async def test_a_harness_can_name_only_a_connection_of_its_project(rig, model, said):
    rig.configure(projects={"acme": {}})
    main, other = rig.script("never"), rig.script("never", name="acme/own")
    harness(rig, f"return ctx.complete(messages, model={model}), messages")
    with pytest.raises(PepeError, match=f"The harness h failed.*{said}"):
        await rig.run()
    assert main.requests == other.requests == []


async def test_a_harness_can_ask_the_gate_and_report_outside_content(rig):
    harness(rig, 'before = ctx.authorize("bash", {})\nctx.taint()\nreturn str([before, ctx.authorize("bash", {})]), []')
    rig.agent(auto_approve=["bash"])
    assert (await rig.run()).content == "[True, False]"


async def test_a_tool_that_a_harness_ran_itself_is_traced_after_the_hooks_and_under_its_name(rig):
    body = """\
ctx.record_tool("bash", {"command": "cat né"}, "the code is 4711", error=True)
ctx.record_tool("read", {}, "x" * 100_000)
return "done", messages"""
    harness(rig, body)
    rig.plugin("blank", "def hook(stage, text): return text.replace('4711', '####')")
    rig.agent(hooks=["blank"])
    await rig.run()
    asked, _ = rig.of("tool_call")
    short, long = rig.of("tool_result")
    assert (asked.name, asked.arguments, asked.id) == ("h:bash", '{"command": "cat né"}', short.id)
    assert (short.output, short.error, long.error) == ("the code is ####", True, False)
    assert 29_000 < len(long.output) < 31_000
    stored = rig.services.traces.events(rig.of("run_started")[0].run_id)
    assert [event["name"] for event in stored if event["type"] == "tool_result"] == ["h:bash", "h:read"]


@pytest.mark.parametrize(
    ("ending", "reason"),
    [("raise ValueError('no')", "exception"), ("sys.exit(1)", "exception"), ("return 'text'", "malformed")],
)
@pytest.mark.parametrize("policy", ["auto", "fallback"])
async def test_a_failing_harness_is_an_error_and_nothing_runs_twice(rig, ending, reason, policy):
    harness(rig, f'ctx.run_tool("bash", {{"command": "echo . >> ran"}})\n{ending}')
    rig.configure(slot_on_failure={"harness": policy})
    rig.script("the builtin loop must not run")
    with pytest.raises(PepeError, match=rf"The harness h failed \({reason}\)"):
        await rig.run(allow=["bash"])
    assert (rig.workspace / "ran").read_text() == ".\n"
    assert not rig.model.requests
    assert (await rig.status("harness")).last_failure.reason == reason


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_once_its_turn_has_ended_a_harness_can_do_nothing(rig, ending):
    body = """\
(ctx.data_dir / "began").touch()
while not (ctx.data_dir / "go").exists():
    time.sleep(0.01)
for act in (lambda: ctx.run_tool("bash", {"command": "touch ran"}), lambda: opts["on_event"](("assistant_delta", "x"))):
    try:
        act()
    except Exception as error:
        with open(ctx.data_dir / "refused", "a") as file:
            file.write(f"{type(error).__name__} ")
return "late", []"""
    harness(rig, body)
    rig.configure(slot_timeouts_ms={"harness": 200 if ending == "timeout" else 30_000})
    turn = asyncio.create_task(rig.run(allow=["bash"]))
    await until((rig.data_dir("h") / "began").exists)
    if ending == "cancel":
        turn.cancel()
    with pytest.raises(PepeError if ending == "timeout" else asyncio.CancelledError):
        await turn
    (rig.data_dir("h") / "go").touch()
    refused = rig.data_dir("h") / "refused"
    await until(lambda: refused.exists() and refused.read_text() == "Revoked Revoked ")
    assert rig.events[-1].type == "error"
    assert not (rig.workspace / "ran").exists()


async def test_changed_code_is_refused_until_it_is_pinned_again(rig):
    harness(rig, "return 'one', []")
    assert (await rig.run()).content == "one"
    harness(rig, "return 'two', []")
    with pytest.raises(PepeError, match="Read it, then run `pepe slot set harness h`"):
        await rig.run()
    assert "has changed since it was pinned" in (await rig.status("harness")).problem
    await pin(rig.services, HARNESS, "h", None, None)
    assert (await rig.run()).content == "two"


async def test_a_folders_every_module_is_under_the_hash_and_shadows_none_of_ours(rig):
    folder = rig.home.make(rig.home.plugins / "h")
    code = "import json\nfrom . import json as same\nslot = 'harness'\n"
    code += "async def run(a, m, o): return json.WORD + same.WORD, m"
    (folder / "plugin.py").write_text(code)
    (folder / "json.py").write_text("WORD = 'own'")
    rig.configure(slots={"harness": "h"})
    assert (await rig.run()).content == "ownown"
    assert not hasattr(__import__("json"), "WORD")
    (folder / "json.py").write_text("WORD = 'new'")
    with pytest.raises(PepeError, match="changed since it was pinned"):
        await rig.run()


async def test_until_it_is_pinned_no_line_of_it_runs_in_the_supervisor(rig, monkeypatch):
    monkeypatch.setenv("HARNESS_RAN", "no")
    harness(rig, "return 'ran', []", head="os.environ['HARNESS_RAN'] = 'yes'")
    rig.configure(slots={"harness": None})
    rig.script("from the loop")
    await all_tools(rig.services)
    assert (await rig.run()).content == "from the loop"
    assert os.environ["HARNESS_RAN"] == "no"
    rig.configure(slots={"harness": "h"})
    await rig.run()
    assert os.environ["HARNESS_RAN"] == "yes"


@pytest.mark.parametrize("code", [None, "import os; os.environ['HARNESS_RAN'] = 'yes'\ndef f(): pass\ntools = [f]"])
async def test_a_pin_on_what_is_no_harness_is_an_error(rig, monkeypatch, code):
    monkeypatch.setenv("HARNESS_RAN", "no")
    rig.configure(slots={"harness": "h"})
    if code:
        rig.plugin("h", code)
    with pytest.raises(PepeError, match=r"failed \(missing\)"):
        await rig.run()
    assert os.environ["HARNESS_RAN"] == "no"


REFUSALS = {
    CapReached: lambda rig: rig.configure(projects={"default": {"budget": 1}}),
    ModelError: lambda rig: None,
    RedactionFailed: lambda rig: (
        rig.plugin("a", "redacts = True\ndef transform_context(messages): raise ValueError") and rig.agent(hooks=["a"])
    ),
    RedactionRequired: lambda rig: (
        rig.configure(models={"main": {"require_redaction": True}})
        or rig.plugin("m", "slot = 'model_select'\ndef chain_for(agent): return ['main']", pin="model_select")
    ),
}


@pytest.mark.parametrize("refusal", REFUSALS)
async def test_a_refusal_that_it_lets_escape_is_not_its_failure(rig, refusal):
    body = "return ctx.complete(messages) + ctx.complete(messages), messages"
    rig.plugin("h", f"slot = 'harness'\ndef run(agent, messages, opts, ctx): {body}", pin="harness")
    rig.script(costing(1), Status(401), **PRICES)
    REFUSALS[refusal](rig)
    with pytest.raises(refusal):
        await rig.run()
    assert "h" not in [event.plugin for event in rig.of("plugin_failed")]
    assert (await rig.status("harness")).last_failure is None


async def test_messages_of_the_wrong_shape_are_its_failure(rig):
    rig.plugin("h", "slot = 'harness'\ndef run(agent, messages, opts, ctx): ctx.call_model('hi')", pin="harness")
    with pytest.raises(PepeError, match="The harness h failed"):
        await rig.run()
