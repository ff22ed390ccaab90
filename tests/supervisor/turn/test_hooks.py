import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.privacy.errors import RedactionFailed
from support.rig import untimed

pytestmark = pytest.mark.anyio

TAGGING = "def hook(stage, text): return f'{text}+{__name__[-1]}.{stage}'"
FAULTS = {"exception": "raise ValueError", "crash": "import os; os._exit(1)", "malformed": "return 5"}


def enable(rig, *, trusted=True, **plugins):
    for name, code in plugins.items():
        rig.plugin(name, code)
        rig.configure(plugins={name: {"trusted_output": trusted}})
    rig.agent(hooks=list(plugins), system_prompt="P", tools=["read_file", "write_file"], auto_approve=["*"])
    (rig.workspace / "f").write_text("R")


async def test_each_stage_passes_each_hook_in_order(rig):
    enable(rig, a=TAGGING, b=TAGGING)
    rig.script(call("read_file", path="f"), "the answer")
    result = await rig.run("Q")
    system, user, _, tool = (message["content"] for message in rig.model.requests[1]["messages"])
    assert system.endswith("+a.system+b.system")
    assert (untimed(user), tool) == ("Q+a.inbound+b.inbound", "R+a.tool_result+b.tool_result")
    assert (
        [result.content] == [event.text for event in rig.of("assistant_delta")] == ["the answer+a.outbound+b.outbound"]
    )
    assert result.messages[-1]["content"] == "the answer"
    assert [event.changed for event in rig.of("hook")] == [True] * 8


async def test_a_hook_sees_a_long_result_before_it_is_cut_or_saved(rig):
    enable(rig, a="def hook(stage, text): return text.replace('private', 'x')")
    rig.agent(tools=["bash"])
    rig.script(call("bash", command="yes private padding | head -9000"), "done")
    await rig.run()
    [saved] = (rig.workspace / "results").iterdir()
    assert "priv" not in rig.results[0] + saved.read_text()


@pytest.mark.parametrize(
    ("trusted", "body", "taints"), [(True, "text + '!'", 0), (False, "text + '!'", 1), (False, "None", 0)]
)
async def test_only_a_change_by_an_unmarked_hook_taints(rig, trusted, body, taints):
    enable(rig, trusted=trusted, a=f"def hook(stage, text): return {body}")
    rig.script(call("write_file", path="made", content=""), "done")
    await rig.run()
    assert (len(rig.of("tainted")), (rig.workspace / "made").exists()) == (taints, not taints)


async def test_transform_context_shapes_one_call_and_not_the_conversation(rig):
    enable(rig, a="def transform_context(messages): return [*messages, {'role': 'user', 'content': 'added'}]")
    rig.script(call("read_file", path="f"), "two words")
    result = await rig.run("Q")
    assert [str(body["messages"]).count("added") for body in rig.model.requests] == [1, 1]
    assert "added" not in str(result.messages)
    assert len(rig.of("assistant_delta")) == 2


async def test_a_summary_passes_transform_context_too(rig):
    body = "return [{**m, 'content': m['content'].replace('private', 'x')} for m in messages]"
    enable(rig, a=f"def transform_context(messages): {body}")
    rig.script(*["a summary"] * 9, context_window=8000)
    await rig.run(history=[{"role": ("user", "assistant")[at % 2], "content": "private " * 100} for at in range(30)])
    assert rig.of("compaction")
    assert "private" not in str(rig.model.requests)


@pytest.mark.parametrize("reason", FAULTS)
@pytest.mark.parametrize("function", ["hook(stage, text)", "transform_context(messages)"])
async def test_a_failed_hook_is_skipped_and_recorded(rig, function, reason):
    enable(rig, a=f"def {function}: {FAULTS[reason]}", b=TAGGING)
    rig.script("A")
    assert (await rig.run("Q")).content == "A+b.outbound"
    assert {(event.plugin, event.reason) for event in rig.of("plugin_failed")} == {("a", reason)}
    await rig.stored()
    assert rig.services.plugins.health.records.failures("a")[0].reason == reason


@pytest.mark.parametrize(("stage", "requests"), [("system", 0), ("inbound", 0), ("tool_result", 1), ("outbound", 2)])
async def test_a_failed_redaction_hook_stops_the_turn_before_the_text_goes_anywhere(rig, stage, requests):
    enable(rig, a=f"redacts = True\ndef hook(stage, text):\n    if stage == {stage!r}: {FAULTS['crash']}")
    rig.script(call("read_file", path="f"), "the answer")
    with pytest.raises(RedactionFailed, match=f"at the stage {stage}"):
        await rig.run()
    assert len(rig.model.requests) == requests
    assert not rig.of("assistant_delta") + rig.of("assistant")
    assert len(rig.of("tool_call")) == len(rig.results)
    assert ("R" in rig.results) is (stage == "outbound")


async def test_a_hook_that_hangs_is_killed_at_its_timeout(rig):
    enable(rig, a="def transform_context(messages):\n    while True: pass")
    rig.grant("a", timeout_ms=200)
    rig.script("A")
    assert (await rig.run()).content == "A"
    assert rig.of("plugin_failed")[0].reason in ("timeout", "starting")


@pytest.mark.parametrize(("code", "cause"), [(None, "not installed"), ("def f(): pass\ntools = [f]", "neither")])
async def test_a_turn_is_refused_when_what_it_names_is_no_hook(rig, code, cause):
    enable(rig, a=code or "")
    if code is None:
        (rig.home.plugins / "a.py").unlink()
    with pytest.raises(ConfigError, match=cause):
        await rig.run()


async def test_a_hook_that_does_not_load_is_skipped(rig):
    enable(rig, a="import nowhere")
    rig.script("A")
    assert (await rig.run()).content == "A"
    assert rig.of("plugin_failed")[0].reason == "load_error"


@pytest.mark.parametrize(("before", "after"), [("redacts = True", ""), ("", "redacts = True")])
async def test_a_hook_that_does_not_load_stops_the_turn_if_it_did_or_would_redact(rig, before, after):
    enable(rig, a=f"{before}\n{TAGGING}")
    rig.script("A")
    await rig.run()
    rig.plugin("a", f"import nowhere\n{after}")
    with pytest.raises(RedactionFailed, match="does not load"):
        await rig.run()


async def test_a_failed_redaction_hook_does_not_leak_the_text_in_its_exception(rig):
    enable(rig, a="redacts = True\ndef hook(stage, text):\n    if stage == 'outbound': raise KeyError(text)")
    rig.script("ann@example.com")
    with pytest.raises(RedactionFailed):
        await rig.run()
    assert "ann@" not in str(rig.events)


async def test_a_harness_is_hooked_at_both_ends(rig):
    enable(rig, a=TAGGING)
    body = "opts['on_event'](('assistant_delta', 'raw')); return messages[-1]['content'], messages"
    rig.plugin("h", f"slot = 'harness'\ndef run(agent, messages, opts): {body}", pin="harness")
    assert (await rig.run("Q")).content == "Q+a.inbound+a.outbound"
    assert not rig.of("assistant_delta")
