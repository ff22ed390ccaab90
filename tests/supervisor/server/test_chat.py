"""Replies and errors, as the official client reads them."""

import asyncio
import errno
import random

import openai
import pytest

from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.protocol.events import Assistant, AssistantDelta, Retry
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.server.chat.text import Content
from pepe.supervisor.server.failures import refusal_for
from pepe.supervisor.store.database import DiskFull, StoreError
from support.clients import GO, content_of, frames

pytestmark = pytest.mark.anyio

LIST = call("list_dir")
REFUSED = Status(400, {"error": {"message": "see https://provider.example/keys in /srv/x"}})
both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
async def sdk(served):
    http = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False)
    async with openai.AsyncOpenAI(
        base_url=f"{served.url}/v1", api_key=served.token, max_retries=0, http_client=http
    ) as client:
        yield client


def broken_off(text):
    return Raw(sse(chunk(content=text)), then="drop")


def with_spare(rig, first, second):
    rig.script(*second, name="spare")
    rig.script(*first, fallbacks=["spare"])
    rig.configure(default_model="main")


async def test_a_reply_has_openai_s_shape_and_names_its_trace(rig, sdk):
    rig.script("Olá \u2028 🙂")

    raw = await sdk.chat.completions.with_raw_response.create(model="assistant", messages=GO)

    reply = openai.types.chat.ChatCompletion.model_validate_json(raw.http_response.text, strict=True)
    [trace] = rig.services.traces.latest(5)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("Olá \u2028 🙂", "stop")
    assert (reply.id, raw.request_id, trace.source) == (f"chatcmpl-{trace.id}", trace.id, "api")


async def test_the_stream_helpers_of_both_clients_put_the_reply_together(rig, served, sdk):
    rig.script("one two three", "four five")
    asked = {"model": "assistant", "messages": GO, "stream_options": {"include_usage": True}}

    def blocking():
        http = openai.DefaultHttpxClient(trust_env=False, verify=False)
        with (
            openai.OpenAI(base_url=f"{served.url}/v1", api_key=served.token, http_client=http) as client,
            client.chat.completions.stream(**asked) as stream,
        ):
            return stream.get_final_completion()

    async with sdk.chat.completions.stream(**asked) as stream:
        deltas = [event.delta async for event in stream if event.type == "content.delta"]
        final = await stream.get_final_completion()

    assert "".join(deltas) == final.choices[0].message.content == "one two three"
    assert final.usage.total_tokens == final.usage.prompt_tokens + final.usage.completion_tokens > 0
    assert (await asyncio.to_thread(blocking)).choices[0].message.content == "four five"


async def test_models_are_agents_and_their_ids_can_hold_a_slash(rig, served, sdk):
    rig.script("hi")
    rig.configure(projects={"acme": {}}, agents={"assistant": {}, "acme/help": {}})

    assert {model.id async for model in sdk.models.list()} == {"assistant", "acme/help"}
    assert (await sdk.models.retrieve("acme/help")).id == "acme/help"
    assert (await served.client.get("/v1/models/acme/help")).json()["id"] == "acme/help"
    assert (await sdk.chat.completions.create(model="acme/help", messages=GO)).model == "acme/help"
    with pytest.raises(openai.NotFoundError):
        await sdk.models.retrieve("acme/none")


async def test_usage_covers_every_call_of_the_turn_and_of_the_agents_that_it_messages(rig, served):
    def counted(tokens, **delta):
        usage = {"prompt_tokens": tokens, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 2}}
        return Raw(sse(chunk("stop", **delta), {"choices": [], "usage": usage}, "[DONE]"))

    def sending(tokens, to):
        function = {"name": "send_to_agent", "arguments": f'{{"to": "{to}", "message": "hi"}}'}
        return counted(tokens, tool_calls=[{"index": 0, "id": "a", "function": function}])

    rig.script(sending(1000, "b"), sending(2000, "c"), *(counted(n, content="ok") for n in (4000, 8000, 16000)))
    tools = {"tools": ["send_to_agent"]}
    rig.configure(agents={"assistant": {**tools, "can_message": ["b"]}, "b": {**tools, "can_message": ["c"]}, "c": {}})

    assert (await served.ask()).json()["usage"] == {
        "prompt_tokens": 31000,
        "completion_tokens": 5,
        "total_tokens": 31005,
        "prompt_tokens_details": {"cached_tokens": 10},
    }


async def test_a_goal_is_pursued_and_usage_covers_its_judge_and_the_workers(rig, served):
    rig.agent(auto_approve=["*"])
    calls = [call("goal", action="set", objective="A poem", max_attempts=1), call("delegate", tasks=["a", "b"])]
    rig.script(calls, "found", "found", "draft", '{"met": false}')

    reply = (await served.ask()).json()

    [choice] = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("draft\n\n(stopped: goal not met)", "length")
    events = [event for trace in rig.services.traces.latest(5) for event in rig.services.traces.events(trace.id)]
    tokens = [event["input_tokens"] for event in events if event["type"] == "usage"]
    assert (len(tokens), sum(tokens)) == (5, reply["usage"]["prompt_tokens"])


@both_ways
async def test_text_before_tool_calls_is_part_of_the_content(rig, served, stream):
    rig.script(["Looking.", LIST], ["\n", LIST], " \n", "Found it.")
    rig.agent(tools=["list_dir"])

    assert content_of(await served.ask(stream=stream)) == "Looking.\n\nFound it."


async def test_a_hook_s_text_is_all_that_is_sent(rig, served):
    rig.script("the secret", "the secret")
    rig.plugin("hide", "def hook(stage, text): return text.replace('secret', 'gap')")
    rig.agent(hooks=["hide"])

    assert [content_of(await served.ask(stream=stream)) for stream in (False, True)] == ["the gap"] * 2


@pytest.mark.parametrize(
    ("deltas", "content"),
    [([], "final"), (["fi"], "final"), (["fi", "nal\n"], "final\n"), (["wait"], "wait\n\nfinal")],
)
async def test_a_harness_s_answer_comes_once_whatever_it_streamed(rig, served, deltas, content):
    rig.script()
    code = f"""
        slot = "harness"
        def run(agent, messages, opts):
            for text in {deltas}:
                opts["on_event"](("assistant_delta", text))
            return "final", messages
    """
    rig.plugin("own", code, pin="harness")

    assert [content_of(await served.ask(stream=stream)) for stream in (False, True)] == [content] * 2


@pytest.mark.parametrize(("stream", "void"), [(False, "Wrong"), (True, "The ans")])
async def test_text_that_a_failover_voids_is_left_out_or_not_repeated(rig, served, stream, void):
    with_spare(rig, [broken_off(void)], ["The answer is 4."])

    assert content_of(await served.ask(stream=stream)) == "The answer is 4."


async def test_a_stream_whose_sent_text_is_void_ends_in_an_error_that_the_client_raises(rig, sdk):
    with_spare(rig, [broken_off("Wrong")], ["The answer is 4."])
    stream = await sdk.chat.completions.create(model="assistant", messages=GO, stream=True)
    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "Wrong"]

    with pytest.raises(openai.APIError) as raised:
        await anext(stream)

    assert raised.value.code == "stream_interrupted"


def test_what_is_streamed_equals_the_whole_or_is_known_to_be_broken():
    chance, outcomes = random.Random(6), set()
    for _ in range(3000):
        shown, said = [], []
        live, whole = Content(shown.append), Content()
        for _ in range(chance.randint(1, 3)):
            events = []
            for _ in range(chance.randint(1, 3)):
                pieces = chance.choices(["a", "aa", " ", "\n\n", "b", ""], k=chance.randint(0, 3))
                events += [Retry("m", "", 0), *map(AssistantDelta, pieces)]
            said.append("".join(pieces))
            for event in (*events, Assistant(said[-1])):
                live.follow(event)
                whole.follow(event)
        outcomes.add(live.broken)
        assert whole.whole == "\n\n".join(filter(str.strip, said))
        assert live.broken or "".join(shown) == whole.whole
    assert outcomes == {False, True}


async def test_a_reply_that_a_limit_cut_short_says_so(rig, served):
    rig.script(Raw(sse(chunk("length", content="Once"), "[DONE]")), LIST)
    rig.agent(tools=["list_dir"], max_iterations=1)

    assert (await served.ask()).json()["choices"][0]["finish_reason"] == "length"
    assert frames((await served.ask(stream=True)).text)[-1]["choices"][0]["finish_reason"] == "length"


async def test_nobody_is_asked(rig, served):
    calls = [call("write_file", path="x", content="x"), call("ask_user", question="Which?", choices=["a", "b"])]
    model = rig.script(calls, "done")
    rig.agent(tools=["write_file", "ask_user"])

    assert content_of(await served.ask()) == "done"
    assert [message["content"][:6] for message in model.requests[1]["messages"][-2:]] == ["Error:"] * 2
    assert not (rig.workspace / "x").exists()


@both_ways
@pytest.mark.parametrize(
    ("step", "config", "kind", "status", "code"),
    [
        (REFUSED, {}, openai.InternalServerError, 502, "model_error"),
        (Status(400, "Invalid image data"), {}, openai.BadRequestError, 400, "input_rejected"),
        (Status(500, "cannot identify image file"), {}, openai.BadRequestError, 400, "input_rejected"),
        (Status(400, "maximum context length"), {}, openai.BadRequestError, 400, "context_length_exceeded"),
        ("x", {"projects": {"default": {"budget": 0}}}, openai.RateLimitError, 429, "insufficient_quota"),
        ("x", {"agents": {"assistant": {"hooks": ["gone"]}}}, openai.InternalServerError, 500, "agent_misconfigured"),
        (Raw([], "hang"), {"slot_timeouts_ms": {"harness": 1}}, openai.InternalServerError, 504, "turn_timeout"),
    ],
)
async def test_an_error_before_the_first_token_has_its_status(rig, sdk, stream, step, config, kind, status, code):
    rig.script(step)
    rig.configure(**config)

    with pytest.raises(kind) as raised:
        await sdk.chat.completions.create(model="assistant", messages=GO, stream=stream)

    error, [trace] = raised.value, rig.services.traces.latest(5)
    assert (error.status_code, error.code, error.request_id, error.body["run_id"]) == (status, code, trace.id, trace.id)
    assert not {"/", "`"} & set(error.body["message"])
    assert error.response.headers["x-should-retry"] == "false"


async def test_an_unknown_agent_is_not_the_default_one(rig, served, sdk):
    model = rig.script("hi")

    with pytest.raises(openai.NotFoundError, match="Did you mean") as raised:
        await sdk.chat.completions.create(model="asistant", messages=GO, stream=True)

    assert (raised.value.code, raised.value.param, model.requests) == ("model_not_found", "model", [])
    assert (await served.ask(model=None)).json()["model"] == "assistant"


async def test_the_client_retries_by_itself_only_while_no_tool_has_run(rig, sdk):
    down = Status(503, headers={"Retry-After": "300"})
    model = rig.script(down, LIST, down, "never")
    rig.agent(tools=["list_dir"])

    with pytest.raises(openai.InternalServerError):
        await sdk.with_options(max_retries=5).chat.completions.create(model="assistant", messages=GO)

    assert len(model.requests) == 3


async def test_an_error_after_the_first_token_is_a_frame_that_the_client_raises(rig, sdk):
    rig.script(["Looking.", LIST], REFUSED)
    rig.agent(tools=["list_dir"])
    stream = await sdk.chat.completions.create(model="assistant", messages=GO, stream=True)

    with pytest.raises(openai.APIError) as raised:
        [piece async for piece in stream]

    assert (raised.value.code, raised.value.body["run_id"]) == ("model_error", stream.response.headers["x-request-id"])


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (DiskFull("/srv/pepe.db"), 507),
        (OSError(errno.ENOSPC, "No space", "/srv/x"), 507),
        (StoreError("/srv/pepe.db"), 503),
        (ConfigError("/srv/config.json"), 500),
        (UsageError("/srv/x"), 400),
        (PepeError("/srv/x"), 500),
        (KeyError("/srv/x"), 500),
        (asyncio.CancelledError(), 503),
    ],
)
def test_no_error_s_own_words_reach_a_client(error, status):
    refusal = refusal_for(error)

    assert refusal.status == status
    assert "srv" not in str(refusal.to_json())
