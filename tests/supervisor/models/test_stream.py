import asyncio
import itertools
import json

import pytest

from pepe.protocol.events import Usage
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.models import reminders
from pepe.supervisor.models.errors import ModelError

pytestmark = pytest.mark.anyio

TOOL = ToolSpec("bash", "Run a command.", {"type": "object", "properties": {}})
HELLO, STOP = chunk(content="hello"), chunk("stop")
USAGE = {"prompt_tokens": 11, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}


async def test_text_streams_and_is_metered(caller):
    server = caller.provider("one two three", "quiet")
    reply = await caller.ask()
    assert [event.text for event in caller.seen("assistant_delta")] == ["one ", "two ", "three"]
    assert reply.message == {"role": "assistant", "content": "one two three"}
    assert [(event.input_tokens, event.estimated) for event in caller.seen("usage")] == [(reply.input_tokens, False)]
    assert server.requests[0].keys() == {"model", "messages", "stream", "stream_options"}

    assert (await caller.ask(stream_text=False)).text == "quiet"
    assert [event.type for event in caller.events] == ["usage"]


async def test_tools_and_limits_are_sent_when_asked_for(caller):
    server = caller.provider(["Looking.", call("bash", command="ls")], "x", temperature=1.0, max_tokens=500)
    reply = await caller.ask(tools=[TOOL], temperature=0, max_tokens=800)
    await caller.ask(max_tokens=50)
    assert (reply.text, reply.calls[0].arguments) == ("Looking.", '{"command": "ls"}')
    assert server.requests[0]["tools"] == [TOOL.to_json()]
    assert [(body["temperature"], body["max_tokens"]) for body in server.requests] == [(0, 500), (1, 50)]


WHOLE = {
    "no [DONE]": Raw(sse(HELLO, STOP)),
    "no finish reason": Raw(sse(HELLO, "[DONE]")),
    "empty finish reasons": Raw(sse(chunk("", content="hel"), chunk("", content="lo"), "[DONE]")),
    "dropped after the finish": Raw(sse(HELLO, STOP), then="drop"),
    "left open after [DONE]": Raw(sse(HELLO, "[DONE]"), then="hang"),
    "comments and pings": Raw([b": PROCESSING\n\n", b"event: ping\ndata: {}\n\n", *sse("alive", HELLO, STOP)]),
    "no blank lines": Raw([event[:-1] for event in sse(HELLO, "[DONE]")]),
    "nulls": Raw(sse({"choices": None, "error": None}, chunk(content=None, tool_calls=None), HELLO, STOP)),
    "wrong types": Raw(sse({"choices": [3], "usage": "x"}, chunk(content=5, tool_calls={}), HELLO, STOP)),
    "content in parts": Raw(sse(chunk("stop", content=[{"type": "thinking"}, {"type": "text", "text": "hello"}]))),
    "a refusal": Raw(sse(chunk("stop", refusal="hello"))),
    "not streamed": Status(200, {"choices": [{"message": {"content": "hello"}}]}),
    "mislabelled": Raw(sse(HELLO, STOP), headers={"Content-Type": "application/json"}),
}


@pytest.mark.parametrize("step", WHOLE.values(), ids=WHOLE)
async def test_a_whole_answer_is_read_in_any_of_its_shapes(caller, step):
    caller.provider(step)
    assert (await caller.ask()).text == "hello"


HALF_A_CALL = chunk(tool_calls=[{"id": "x", "function": {"name": "bash", "arguments": "{}"}}])
BROKEN = {
    "ends early": Raw(sse(HELLO)),
    "ends after a call": Raw(sse(HALF_A_CALL)),
    "drops": Raw(sse(HELLO), then="drop"),
    "ends within a frame": Raw([*sse(HELLO), b'data: {"choi']),
    "has a broken frame": Raw(sse(HELLO, '{"choices": [', STOP, "[DONE]")),
    "has no body": Raw([]),
    "error frame": Raw(sse(HELLO, {"error": {"code": 502, "message": "upstream"}, "choices": []}, "[DONE]")),
    "error in escapes": Raw(sse(HELLO, r'{"err\u006fr": "lost"}', STOP, "[DONE]")),
    "error in other escapes": Raw(sse(HELLO, r'{"erro\u0072": "lost"}', STOP, "[DONE]")),
    "error finish": Raw(sse(HELLO, chunk("error"), "[DONE]")),
    "error after the finish": Raw(sse(HELLO, STOP, {"error": "lost"})),
    "error event": Raw([*sse(HELLO), b'event: error\ndata: {"message": "overloaded"}\n\n', *sse("[DONE]")]),
    "empty": Raw(sse(STOP, "[DONE]")),
    "blank": " \n",
}


@pytest.mark.parametrize("step", BROKEN.values(), ids=BROKEN)
async def test_nothing_is_kept_of_a_broken_answer(caller, step):
    caller.provider(step, "again")
    reply = await caller.ask()
    assert reply.message == {"role": "assistant", "content": "again"}
    assert len(caller.seen("retry")) == 1


async def test_unicode_survives_any_split(caller):
    text = "a\u2028b\u2029c\x85d語"
    data = f"data: {json.dumps(chunk(content=text), ensure_ascii=False)}\n\n".encode()
    halves = sse(chunk(content="\ud83d"), chunk(content="\ude00 \udc00 \ud800"), STOP)
    caller.provider(Raw([*(bytes([byte]) for byte in data), *halves]))
    reply = await caller.ask()
    assert reply.text == text + "😀 \ufffd \ufffd"
    assert "".join(event.text for event in caller.seen("assistant_delta")) == reply.text


@pytest.mark.parametrize(
    "frames",
    [
        (STOP, {"choices": [], "usage": USAGE}, "[DONE]"),
        (STOP, "[DONE]", {"usage": USAGE}),
        ({**STOP, "x_groq": {"usage": USAGE}},),
        ({"choices": [{"finish_reason": "stop", "usage": USAGE}]}, {"usage": {"prompt_tokens": 0}}),
    ],
)
async def test_usage_is_found_wherever_it_comes(caller, frames):
    caller.provider(Raw(sse(HELLO, *frames)))
    assert (await caller.ask()).input_tokens == 11
    assert caller.seen("usage") == [Usage("a", 11, 3, 4)]


async def test_missing_usage_is_estimated_and_not_zero(caller):
    server = caller.provider(Raw(sse(HELLO, STOP)), stream_usage=False)
    assert (await caller.ask()).input_tokens is None
    assert caller.seen("usage") == [Usage("a", 9, 10, estimated=True)]
    assert "stream_options" not in server.requests[0]


@pytest.mark.parametrize(
    ("chunks", "limit", "reason"),
    [
        ([], "idle_timeout_ms", "nothing came for 0.1 s"),
        (itertools.repeat(b": alive\n\n"), "idle_timeout_ms", "nothing came for 0.1 s"),
        (itertools.repeat(sse(HELLO)[0]), "timeout_ms", "not finished in 0.1 s"),
    ],
)
async def test_a_stall_or_an_endless_answer_goes_to_the_next_connection(caller, chunks, limit, reason):
    caller.provider(Raw(chunks, then="hang"), **{limit: 100})
    caller.provider("rescued")
    assert (await caller.ask(stream_text=False)).text == "rescued"
    assert reason in caller.seen("failover")[0].reason


async def test_a_finished_answer_does_not_fail_for_a_stream_left_open(caller, monkeypatch):
    monkeypatch.setattr("pepe.supervisor.models.stream._AFTER_FINISH_SECONDS", 0.01)
    caller.provider(Raw(sse(HELLO, STOP), then="hang"))
    assert (await caller.ask()).text == "hello"


FLOODS = {
    "text": (sse(chunk(content="x" * 65_536))[0], "over 4194304 characters"),
    "reasoning": (sse(chunk(reasoning="x" * 65_536))[0], "over 4194304 characters"),
    "arguments": (sse(chunk(tool_calls=[{"function": {"arguments": "x" * 65_536}}]))[0], "over 4194304 characters"),
    "calls": (sse(chunk(tool_calls=[{"function": {"name": "f", "arguments": "{}"}}]))[0], "more than 256 tool calls"),
    "one line": (b"x" * 65_536, "over 16 MiB"),
    "one document": (b"[" * 65_536, "over 16 MiB"),
}


@pytest.mark.parametrize(("data", "reason"), FLOODS.values(), ids=FLOODS)
async def test_a_flood_is_cut_off_and_not_asked_for_again(caller, data, reason):
    server = caller.provider(Raw(itertools.repeat(data)))
    with pytest.raises(ModelError, match=reason):
        await caller.ask()
    assert len(server.requests) == 1


async def test_cancelling_closes_the_stream(caller):
    server = caller.provider(Raw(sse(HELLO), then="hang"), "next")
    started = asyncio.Event()
    messages = [{"role": "user", "content": "hi"}]
    task = asyncio.create_task(
        caller.models.complete(caller.chain, messages, meter=caller, emit=lambda event: started.set())
    )
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.hung_up.wait, 30)
    assert (await caller.ask()).text == "next"


async def test_a_prompt_that_the_server_cut_short_is_noticed_once_a_day(caller, monkeypatch):
    cut = Raw(sse(HELLO, {**STOP, "usage": {"prompt_tokens": 4096}}))
    caller.provider("read in full", cut, cut, cut)
    notices = []
    for every in (*[reminders.EVERY_SECONDS] * 3, 0):
        monkeypatch.setattr(reminders, "EVERY_SECONDS", every)
        await caller.ask([{"role": "user", "content": "word " * 20_000}])
        notices.append(["OLLAMA_CONTEXT_LENGTH" in event.text for event in caller.seen("notice")])
    assert notices == [[], [True], [], [True]]


@pytest.mark.parametrize(
    ("text", "notices"),
    [
        ('<tool_call>{"name": "bash"}</tool_call>', 1),
        ('{"name": "bash", "arguments": {}}', 1),
        ("I would use bash for that.", 0),
    ],
)
async def test_a_call_left_in_the_text_is_noticed_and_not_made(caller, text, notices):
    caller.provider(text)
    assert (await caller.ask(tools=[TOOL])).calls == ()
    assert len(caller.seen("notice")) == notices
