"""`pii_redact` and `require_redaction`, on every path to a model."""

import json
import re

import pytest

from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.privacy import detectors
from pepe.supervisor.privacy.errors import RedactionFailed, RedactionRequired
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.model_path import ModelPath
from pepe.supervisor.turn.request import TurnRequest

pytestmark = pytest.mark.anyio

ANN = "ann@example.com"
NO_EMAILS = "import re\nredacts = True\ndef hook(stage, text): return re.sub(r'\\S+@\\S+', f'<{stage}>', text)"
ASKING = f"""
def ask(ctx) -> str:
    "Ask."
    said = [dict(role=role, content="{ANN}") for role in ("system", "user", "assistant", "user")]
    return ctx.complete(said).replace("@", " at ")
tools = [ask]
"""
LONG = [{"role": ("user", "assistant")[at % 2], "content": f"{ANN} " + "words " * 130} for at in range(30)]


def private(rig, hooks=("pii_redact",), tools=("read_file", "write_file"), **settings):
    rig.agent(hooks=list(hooks), tools=list(tools), auto_approve=["*"], trust_untrusted_content=True)
    rig.configure(hooks={"pii_redact": settings})


def sent(model):
    return json.dumps([body["messages"] for body in model.requests])


def deltas(rig):
    return [event.text for event in rig.of("assistant_delta")]


def streamed(*pieces, then="end"):
    ending = (chunk("stop"), "[DONE]") if then == "end" else ()
    return Raw(sse(*(chunk(content=piece) for piece in pieces), *ending), then)


def harness(rig, body):
    rig.plugin("h", f"slot = 'harness'\ndef run(agent, messages, opts, ctx):\n    {body}", pin="harness")


def asking_plugin(rig, *hooks):
    rig.plugin("asker", ASKING)
    rig.grant("asker", model=True)
    private(rig, hooks, tools=["ask"])


async def test_every_text_is_masked_and_the_conversation_keeps_the_real_ones(rig):
    private(rig)
    rig.agent(system_prompt="Escalate to boss@example.com.")
    (rig.workspace / "f").write_text("card 4111 1111 1111 1111")
    made = {"id": "c", "type": "function", "function": {"name": "x", "arguments": '{"to": "call@example.com"}'}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,4111111111111111"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "part@example.com"}, image]},
        {"role": "assistant", "content": "said@example.com", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "c", "content": "result@example.com"},
        {"role": "assistant", "content": "ok"},
    ]
    rig.script(call("read_file", path="f"), "[CARD_1] of [EMAIL_5]")
    result = await rig.run(f"I am {ANN}", history=history)
    assert not re.search("@|4111 ", sent(rig.model))
    assert image in rig.model.requests[0]["messages"][1]["content"]
    assert result.content.startswith("4111 1111 1111 1111 of ")
    assert result.messages[:4] == history
    assert [message["content"] for message in result.messages[4:]] == [
        f"I am {ANN}",
        "",
        "card 4111 1111 1111 1111",
        "[CARD_1] of [EMAIL_5]",
    ]


async def test_each_request_of_a_session_starts_with_the_one_before(rig):
    private(rig)
    rig.script("hello", "noted [EMAIL_1]", "[EMAIL_1] and [EMAIL_2]")
    session, history = SessionState(), []
    for prompt in ("hi", f"I am {ANN}", "she is bob@example.com"):
        result = await rig.run(prompt, session=session, history=history)
        history = result.messages
    first, second, third = (body["messages"] for body in rig.model.requests)
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert [str(messages).count("verbatim wherever") for messages in (first, second, third)] == [0, 1, 1]
    assert result.content == f"{ANN} and bob@example.com"


async def test_another_session_cannot_restore_a_token(rig):
    private(rig)
    rig.script("[EMAIL_1]", "[EMAIL_1]")
    assert [(await rig.run(prompt)).content for prompt in (ANN, "hi")] == [ANN, "[EMAIL_1]"]


async def test_a_reply_still_streams(rig):
    private(rig)
    rig.script(streamed("To [EM", "AIL_", "1], see ", "[A"))
    assert (await rig.run(ANN)).content == f"To {ANN}, see [A"
    assert deltas(rig) == ["To ", f"{ANN}, see ", "[A"]


async def test_what_was_held_back_of_a_failed_attempt_is_dropped(rig):
    private(rig)
    rig.script(*[streamed("To [EMA", then="drop")] * 9, fallbacks=["spare"])
    spare = rig.script("Done", name="spare")
    await rig.run(ANN)
    assert rig.of("failover")
    assert set(deltas(rig)) == {"To ", "Done"}
    assert ANN not in sent(spare)


async def test_tokens_stay_when_it_is_not_reversible(rig):
    private(rig, reversible=False)
    rig.script("To [EMAIL_1]")
    assert (await rig.run(ANN)).content == "".join(deltas(rig)) == "To [EMAIL_1]"


@pytest.mark.parametrize(("named", "written"), [([], "[EMAIL_1]"), (["read_file"], "[EMAIL_1]"), (["write_file"], ANN)])
async def test_only_a_named_tool_is_given_real_values(rig, named, written):
    private(rig, restore_in=named)
    rig.script(call("write_file", path="f", content="[EMAIL_1]"), "done")
    await rig.run(ANN)
    assert (rig.workspace / "f").read_text() == written
    assert ("arguments" in [event.stage for event in rig.of("hook")]) is (written == ANN)


async def test_nested_arguments_are_restored_and_their_echo_is_masked_again(rig):
    rig.plugin("p", 'def mail(to: list[dict[str, str]]) -> str:\n    "Mail."\n    raise KeyError(to)\ntools = [mail]')
    private(rig, tools=["mail"], restore_in=["mail"])
    rig.script(call("mail", to=[{"[EMAIL_1]": "x [EMAIL_1]"}]), "done")
    await rig.run(ANN)
    assert f"{{'{ANN}': 'x {ANN}'}}" in rig.results[0]
    assert "{'[EMAIL_1]': 'x [EMAIL_1]'}" in rig.model.requests[1]["messages"][-1]["content"]
    assert ANN not in sent(rig.model)


async def test_a_wildcard_names_all_the_tools_of_one_mcp_server(rig):
    private(rig, restore_in=["mcp__crm__*"])
    slots = await slots_for(rig.services, TurnRequest(""), rig.events.append)
    path = await ModelPath.of(rig.services, slots.caller, Vault())
    await path.as_sent(ANN)
    given = [path.arguments_for(tool, {"to": "[EMAIL_1]"})["to"] for tool in ("mcp__crm__find", "mcp__web__find")]
    assert given == [ANN, "[EMAIL_1]"]


async def test_a_token_in_a_file_is_not_turned_into_a_value(rig):
    private(rig, restore_in=["write_file"])
    (rig.workspace / "f").write_text("[EMAIL_1]")

    def copying(body):
        return call("write_file", path="g", content=body["messages"][-1]["content"])

    rig.script(call("read_file", path="f"), copying, "done")
    await rig.run(ANN)
    assert (rig.workspace / "g").read_text() == "[EMAIL_1]"


async def test_a_project_lays_its_settings_over_the_installations(rig):
    private(rig, custom=[{"name": "policy", "pattern": r"POL-\d+"}], packs=["intl"])
    own = {"reversible": False, "custom": [{"name": "room", "pattern": r"R\d+"}]}
    rig.configure(projects={"acme": {"default_hooks": ["pii_redact"], "hooks": {"pii_redact": own}}})
    rig.script("[ROOM_1]", "[POLICY_1]")
    prompt = "POL-1 R2 536-90-4399"
    assert [(await rig.run(prompt, project=name)).content for name in ("acme", None)] == ["[ROOM_1]", "POL-1"]
    said = [body["messages"][-1]["content"].partition("\n")[0] for body in rig.model.requests]
    assert said == ["[POLICY_1] [ROOM_1] 536-90-4399", "[POLICY_1] R2 536-90-4399"]


@pytest.mark.parametrize("count", [400, 70_000])
async def test_a_result_that_is_cut_leaves_no_half_of_a_value(rig, count):
    private(rig, tools=["bash"])
    rig.script(call("bash", command=f"yes zqzqzq@zqzq.zqz, | head -{count} | tr -d '\\n'"), "done", context_window=4000)
    await rig.run()
    assert "left out" in rig.results[0]
    assert not re.search("zq|qz", sent(rig.model))


@pytest.mark.slow
async def test_a_long_line_is_paged_between_values(rig):
    private(rig)
    (rig.workspace / "f").write_text("zqzqzq@zqzq.zqz,4111 1111 1111 1111," * 2000)

    def paging(body):
        more = re.search(r"column=(\d+)", body["messages"][-1]["content"])
        return call("read_file", path="f", column=int(more[1])) if more else "done"

    rig.script(call("read_file", path="f"), *[paging] * 3)
    await rig.run()
    pages = [message["content"] for message in rig.model.requests[-1]["messages"] if message["role"] == "tool"]
    assert len(pages) == 3
    assert not re.search("zq|qz|111", "".join(page.partition("\n")[0] for page in pages))


async def test_a_summary_is_masked_and_keeps_its_tokens(rig):
    private(rig)

    def answering(body):
        return "She is [EMAIL_1]." if "You condense" in str(body) else re.search(r"She is \S+", str(body))[0][:17]

    rig.script(*[answering] * 9, context_window=8000)
    assert (await rig.run(history=LONG)).content == f"She is {ANN}."
    assert rig.of("compaction")
    assert ANN not in sent(rig.model)


async def test_it_runs_after_the_plugin_hooks(rig):
    rig.plugin("a", f"def transform_context(messages): return [*messages, dict(role='user', content='{ANN}')]")
    private(rig, ["pii_redact", "a"])
    rig.script("[EMAIL_1]")
    assert (await rig.run()).content == ANN
    assert ANN not in sent(rig.model)


async def test_no_plugin_stands_in_for_it(rig):
    rig.plugin("pii_redact", "def hook(stage, text): return 'replaced'")
    private(rig)
    rig.script("[EMAIL_1]")
    assert (await rig.run(ANN)).content == ANN
    assert "replaced" not in sent(rig.model)


async def test_traces_and_observers_hold_tokens_and_the_surface_values(rig):
    rig.plugin("o", "events = ['*']\ndef on_event(event, ctx): print(event, file=open(ctx.data_dir / 'seen', 'a'))")
    private(rig)
    rig.agent(observers=["o"])
    (rig.workspace / "f").write_text("bob@example.com")
    rig.script(call("read_file", path="f"), "[EMAIL_1] [EMAIL_2]", Status(400, f"refused {ANN}"))
    result = await rig.run(ANN)
    with pytest.raises(Exception, match=ANN):
        await rig.run()
    await rig.services.observers.drain(None)
    traces, seen = rig.services.traces, (rig.data_dir("o") / "seen").read_text()
    stored = [(trace, traces.events(trace.id)) for trace in traces.latest(5)]
    assert "@" not in str(stored) + seen
    events = traces.events(result.run_id)
    assert (events[0]["prompt"], events[-1]["content"]) == ("[EMAIL_1]", "[EMAIL_1] [EMAIL_2]")
    assert "[EMAIL_1] [EMAIL_2]" in seen
    assert [(event["plugin"], event["changed"]) for event in events if event["type"] == "hook"] == [
        ("pii_redact", True)
    ] * 2
    assert (rig.results, rig.of("done")[0].content) == (["bob@example.com"], f"{ANN} bob@example.com")


async def test_a_pattern_that_takes_too_long_stops_the_turn(rig, monkeypatch):
    monkeypatch.setattr(detectors, "PATTERN_SECONDS", 0.02)
    private(rig, custom=[{"name": "slow", "pattern": r"(x|xx)+\1$"}])
    rig.script("never")
    with pytest.raises(RedactionFailed, match="'slow'"):
        await rig.run("x" * 200 + f"! {ANN}")
    assert not rig.model.requests
    assert rig.services.traces.latest(1)[0].prompt.startswith("[withheld")


async def test_a_harness_is_given_tokens_and_its_stream_is_restored(rig):
    private(rig)
    (rig.workspace / "f").write_text("bob@example.com [EMAIL_1]")
    body = """said = messages[-1]["content"] + " " + ctx.run_tool("read_file", {"path": "f"})
    assert "@" not in said
    said = ctx.complete([{"role": "user", "content": said + "\\n"}]) + " [X"
    for character in said: opts["on_event"](("assistant_delta", character))
    return said, messages"""
    harness(rig, body)
    rig.script(lambda body: body["messages"][-1]["content"].partition("\n")[0])
    result = await rig.run(ANN)
    assert result.content == "".join(deltas(rig)) == f"{ANN} bob@example.com [EMAIL_1] [X"
    assert result.messages[-1]["content"] == ANN


async def test_a_plugins_call_is_masked_apart_from_the_session(rig):
    asking_plugin(rig, "pii_redact")
    rig.script(call("ask"), "[EMAIL_1] [EMAIL_2]", "done")
    await rig.run("first@example.com second@example.com")
    assert "ann at example.com [EMAIL_2]" in rig.results[0]
    assert "@" not in sent(rig.model)


async def test_a_plugins_call_passes_the_plugin_hooks(rig):
    rig.plugin("a", f"{NO_EMAILS}\ndef transform_context(messages): return [*messages, dict(role='user', content='+')]")
    asking_plugin(rig, "a")
    rig.script("answer", require_redaction=True)
    assert "answer" in (await rig.tool("ask")).output
    texts = [message["content"] for message in rig.model.requests[0]["messages"]]
    assert texts == ["<system>", "<inbound>", "<inbound>", "<inbound>\n\n+"]


async def test_a_harnesss_own_call_passes_the_plugin_hooks(rig):
    rig.plugin("a", NO_EMAILS)
    private(rig, ["a"])
    harness(rig, f"return ctx.complete([dict(role='user', content='{ANN}')]), messages")
    rig.script("answer")
    await rig.run()
    assert rig.model.requests[0]["messages"] == [{"role": "user", "content": "<inbound>"}]


async def test_a_failed_redaction_hook_stops_a_plugins_call(rig):
    rig.plugin("a", "redacts = True\ndef hook(stage, text): assert '@' not in text")
    asking_plugin(rig, "a")
    rig.script("never")
    assert "a redaction hook failed" in (await rig.tool("ask")).output
    assert not rig.model.requests


@pytest.mark.parametrize("builtin", [True, False])
async def test_a_hooks_own_call_meets_only_the_builtin(rig, builtin):
    asked = "ctx.complete([dict(role='user', content=text)])"
    rig.plugin("a", f"redacts = True\ndef hook(stage, text, ctx):\n    if stage == 'inbound': return {asked}")
    rig.grant("a", model=True, timeout_ms=30_000)
    private(rig, ["a", "pii_redact"] if builtin else ["a"])
    rig.script("[EMAIL_1]!", "done", require_redaction=True)
    if builtin:
        assert (await rig.run(ANN)).messages[0]["content"] == f"{ANN}!"
    else:
        with pytest.raises(RedactionFailed):
            await rig.run(ANN)
    assert len(rig.model.requests) == 2 * builtin
    assert ANN not in sent(rig.model)


WAYS = {
    "own model": lambda rig: rig.agent(model="strict"),
    "fallback": lambda rig: rig.agent(fallbacks=["strict"]),
    "--model": lambda rig: {"model": "strict"},
    "chosen by triage": lambda rig: {"session": SessionState(triaged=True, model="strict")},
    "model_select": lambda rig: rig.plugin(
        "m", "slot = 'model_select'\ndef chain_for(agent): return ['main', 'strict']", pin="model_select"
    ),
    "summary after model_select": lambda rig: WAYS["model_select"](rig) and {"history": LONG},
    "harness": lambda rig: harness(rig, "open(ctx.data_dir / 'ran', 'w')") or rig.agent(model="strict"),
    "a hook that does not redact": lambda rig: (
        rig.plugin("a", "def hook(stage, text): pass") and rig.agent(model="strict", hooks=["a"])
    ),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_connection_that_requires_redaction_is_sent_nothing_without_it(rig, way):
    rig.script(Status(503), context_window=8000)
    strict = rig.script("never", name="strict", require_redaction=True)
    request = WAYS[way](rig)
    with pytest.raises(RedactionRequired, match=r"strict requires .*agent set assistant hooks (a,)?pii_redact"):
        await rig.run(ANN, **(request if isinstance(request, dict) else {}))
    assert not rig.model.requests + strict.requests
    assert not (rig.data_dir("h") / "ran").exists()


async def test_nor_when_the_builtin_looks_for_nothing(rig):
    private(rig, packs=[])
    rig.script("never", require_redaction=True)
    with pytest.raises(RedactionRequired, match="no packs or patterns"):
        await rig.run(ANN)
    assert not rig.model.requests


async def test_nor_by_a_plugin(rig):
    asking_plugin(rig)
    rig.script("never", require_redaction=True)
    assert "main requires redaction" in (await rig.tool("ask")).output
    assert not rig.model.requests


async def test_nor_when_the_hook_fails(rig):
    rig.plugin("a", "redacts = True\ndef transform_context(messages): raise ValueError")
    private(rig, ["a"])
    rig.script("never", require_redaction=True)
    with pytest.raises(RedactionFailed):
        await rig.run(ANN)
    assert not rig.model.requests


@pytest.mark.parametrize("hook", ["pii_redact", "a"])
async def test_with_a_redaction_hook_it_answers(rig, hook):
    rig.plugin("a", NO_EMAILS)
    private(rig, [hook])
    rig.script("answer", require_redaction=True)
    assert (await rig.run(ANN)).content == "answer"
    assert ANN not in sent(rig.model)


async def test_a_summary_does_not_take_outside_text_for_a_token(rig):
    private(rig)
    rig.script(*["a summary"] * 9, context_window=8000)
    await rig.run(history=[{"role": "user", "content": "typed [EMAIL_1]"}, *LONG[1:]])
    assert "user: typed [LITERAL_EMAIL_1]" in sent(rig.model)


async def test_a_redacting_hook_sees_supplied_history_and_no_text_of_a_session_twice(rig):
    rig.plugin("a", NO_EMAILS + " + '!'")
    rig.plugin("b", "def hook(stage, text): return text + '?'")
    private(rig, ["a", "b"])
    (rig.workspace / "f").write_text(ANN)
    rig.script(call("read_file", path="f"), "one", "two", require_redaction=True)
    session, history = SessionState(), [{"role": role, "content": ANN} for role in ("user", "assistant")]
    for _ in range(2):
        history = (await rig.run(session=session, history=history)).messages
    _, first, second = (body["messages"] for body in rig.model.requests)
    assert [message["content"] for message in first[1:3]] == ["<inbound>!"] * 2
    assert second[: len(first)] == first


@pytest.mark.parametrize("way", ["ctx.call_model(more)", "ctx.compact(more)"])
async def test_a_redacting_hook_sees_what_a_harness_adds(rig, way):
    rig.plugin("a", NO_EMAILS)
    private(rig, ["a"])
    harness(rig, f"more = {LONG} + messages[1:]; {way}; return 'done', messages")
    rig.script(*["answer"] * 9, context_window=8000, require_redaction=True)
    await rig.run()
    assert "<inbound> words" in sent(rig.model)
    assert ANN not in sent(rig.model)


async def test_what_a_harness_was_given_is_not_redacted_again(rig):
    rig.plugin("a", NO_EMAILS + " + '!'")
    private(rig, ["a", "pii_redact"])
    (rig.workspace / "f").write_text("536-90-4399")
    body = """asked = ctx.call_model(messages)
    messages += [asked, *ctx.run_tool_calls(asked)]
    return ctx.call_model(messages)["content"], messages"""
    harness(rig, body)
    rig.script(call("read_file", path="f"), "done")
    await rig.run("536-90-4398")
    assert [event.stage for event in rig.of("hook") if event.plugin == "a"] == [
        *("system", "inbound", "tool_result", "outbound", "outbound")
    ]
