import copy
import json
import re
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.demo.scripted_model import Raw, ScriptedModel, chunk, sse
from pepe.supervisor.models.dialect import Dialect
from pepe.supervisor.models.history import Wording
from pepe.supervisor.models.tokens import Tally, estimate

pytestmark = pytest.mark.anyio


def on_the_wire(history, origin, dialect):
    return Wording().on_the_wire(history, origin, dialect)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*ids, arguments="{}", name="f"):
    return said(
        "assistant", None, tool_calls=[{"id": i, "function": {"name": name, "arguments": arguments}} for i in ids]
    )


def result(call_id, content="out"):
    return said("tool", content, tool_call_id=call_id)


async def sent(caller, *messages):
    server = caller.provider("ok")
    await caller.ask(messages)
    return server.requests[0]["messages"]


async def test_roles_come_in_the_order_that_templates_demand(caller):
    messages = await sent(
        caller,
        said("system", "one"),
        said("system", "two"),
        said("user", "summary", _note=True, name="x"),
        said("assistant", " "),
        said("user", "question \ud800"),
        said("assistant", "Let me see."),
        calling("x"),
        result("x"),
        said("system", "late"),
    )
    assert [(message["role"], message["content"]) for message in messages] == [
        ("system", "one\n\ntwo"),
        ("user", "summary\n\nquestion \ufffd"),
        ("assistant", "Let me see."),
        ("tool", "out"),
        ("assistant", "I have the results."),
        ("user", "<system-reminder>\nlate\n</system-reminder>"),
    ]
    assert messages[1].keys() == {"role", "content"}


async def test_every_call_gets_its_own_result_and_no_result_stands_alone(caller):
    messages = await sent(
        caller,
        result("orphan"),
        said("user", "go"),
        calling("x", "x", "lost"),
        result("x", "first"),
        said("user", "interruption"),
        result("x", "second"),
        calling("x"),
        result("x", "third"),
        result("x", "surplus"),
    )
    ids = [made["id"] for message in messages for made in message.get("tool_calls", ())]
    results = [(message["tool_call_id"], message["content"][:25]) for message in messages if message["role"] == "tool"]
    assert results == list(zip(ids, ["first", "second", "This call was interrupted", "third"], strict=True))
    assert (ids[0], ids[2], len(set(ids))) == ("x", "lost", 4)


async def test_an_image_survives_a_merge(caller):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    messages = await sent(caller, said("user", "look"), said("user", [{**image, "_path": "a.png"}]))
    assert messages == [said("user", [{"type": "text", "text": "look"}, image])]


ids = st.sampled_from(["x", "y", "terminal:0", "", None, "A" * 70, 7])
texts = st.sampled_from(["", " ", "text", None, 5, [{"type": "text", "text": "part"}]])
arguments = st.sampled_from(["", None, "{}", '{"a', "[1]", '{"a": NaN}', {"a": 1}])
histories = st.lists(
    st.builds(said, st.sampled_from(["system", "user", "assistant", "other"]), texts, _provider=texts)
    | st.builds(result, ids, texts)
    | st.builds(calling, ids, ids, arguments=arguments, name=st.sampled_from(["f", "a.b<|c|>", None])),
    max_size=12,
)


@given(st.lists(st.sampled_from(["a", " b ", "", " "]), max_size=5), histories, st.booleans())
def test_a_plain_start_is_written_as_any_other(texts, rest, needs_reasoning):
    start = [said(("user", "assistant")[at % 2], text, _own=1) for at, text in enumerate(texts)]
    history, dialect = [said("system", "be"), *start, *rest], Dialect(needs_reasoning=needs_reasoning)
    with mock.patch("pepe.supervisor.models.history._plain_start", return_value=[]):
        expected = on_the_wire(history, "here", dialect)
    assert on_the_wire(history, "here", dialect) == expected


dialects = st.builds(Dialect, short_ids=st.booleans(), needs_reasoning=st.booleans(), needs_signatures=st.booleans())


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from([None, None, -1, -2, 1]), histories, st.none() | dialects), max_size=4))
def test_a_request_is_the_same_whatever_was_sent_before_it(steps):
    wording, tally, history, dialect, sent = Wording(), Tally(), [], Dialect(), []
    for kept, added, other in steps:
        history, dialect = history[:kept] + added, other or dialect
        sent.append((wording.on_the_wire(history, "here", dialect), on_the_wire(history, "here", dialect)))
        assert tally.estimate(history) == estimate(history)
    assert all(continued == fresh for continued, fresh in sent)


def test_a_step_words_only_the_end_of_the_history_again():
    wording, history = Wording(), [said("user", "go"), *[calling("x"), result("x")] * 50]
    wording.on_the_wire(history, "here", Dialect())
    history += [calling("y"), result("y")]
    for origin, calls_read in (("here", 2), ("elsewhere", 51)):
        with mock.patch("pepe.supervisor.models.history._object_text", return_value="{}") as read:
            wire = wording.on_the_wire(history, origin, Dialect())
        assert (read.call_count, wire) == (calls_read, on_the_wire(history, origin, Dialect()))


@given(histories, st.booleans())
def test_any_history_becomes_one_that_a_strict_provider_takes(history, short_ids):
    history = [*history, said("user", "now")]
    stored, dialect = copy.deepcopy(history), Dialect(short_ids=short_ids)
    wire = on_the_wire(history, "here", dialect)

    assert isinstance(ScriptedModel(["ok"]).answer({"messages": wire}, {}), Raw)
    roles = [message["role"] for message in wire if message["role"] != "system"]
    assert roles[0] == "user"
    assert not {("user", "user"), ("tool", "user"), ("assistant", "assistant")} & set(pairwise(roles))
    calls = [made for message in wire for made in message.get("tool_calls", ())]
    assert len({made["id"] for made in calls}) == len(calls)
    for made in calls:
        assert re.fullmatch("[A-Za-z0-9]{9}" if short_ids else r"[\w-]{1,40}", made["id"])
        assert re.fullmatch(r"[\w-]+", made["function"]["name"])
        json.dumps({**json.loads(made["function"]["arguments"])}, allow_nan=False)
    assert history == stored
    assert on_the_wire([*history, calling("x"), result("x")], "here", dialect)[: len(wire)] == wire


SIGNATURE = {"google": {"thought_signature": "sig"}}
THOUGHTFUL = Raw(
    sse(
        chunk(reasoning_content="thi", reasoning_details=[{"index": 0, "type": "reasoning.text", "text": "thi"}]),
        chunk(reasoning_content="nk", reasoning_details=[{"index": 0, "type": "reasoning.text", "text": "nk"}]),
        chunk(reasoning_details=[{"index": 0, "type": "reasoning.text", "signature": "end"}]),
        chunk(reasoning_details=[{"index": 0, "type": "reasoning.encrypted", "data": data} for data in "12"]),
        chunk(tool_calls=[{"id": "terminal:0", "function": {"name": "f", "arguments": "{}"}}]),
        chunk("stop", tool_calls=[{"extra_content": SIGNATURE}]),
    )
)


async def test_reasoning_signatures_and_ids_go_back_only_to_their_provider(caller):
    own, other = caller.provider(THOUGHTFUL, THOUGHTFUL, "ok"), caller.provider("ok")
    history = [said("user", "go")]
    for _ in range(2):
        reply = await caller.ask(history)
        history += [json.loads(json.dumps(reply.message)), result(reply.calls[0].id)]
    await caller.ask(history)
    await caller.ask(history, chain=caller.chain[1:])

    assert history[1].keys() == {"role", "content", "tool_calls", "_provider"}
    replayed, repeated = own.requests[2]["messages"][1::2]
    assert replayed["reasoning_content"] == "think"
    assert replayed["reasoning_details"] == [
        {"index": 0, "type": "reasoning.text", "text": "think", "signature": "end"},
        {"index": 0, "type": "reasoning.encrypted", "data": "1"},
        {"index": 0, "type": "reasoning.encrypted", "data": "2"},
    ]
    assert replayed["tool_calls"][0]["extra_content"] == SIGNATURE
    assert (replayed["tool_calls"][0]["id"], repeated["tool_calls"][0]["id"]) == ("terminal:0", reply.calls[0].id)
    assert other.requests[0]["messages"][1] == {key: history[1][key] for key in ("role", "content", "tool_calls")}


@pytest.mark.parametrize("extra", [{"reasoning_content": ""}, {"reasoning": "hm"}])
async def test_reasoning_is_replayed_under_its_own_name_even_when_empty(caller, extra):
    server = caller.provider(Raw(sse(chunk("stop", content="a", **extra))), "ok")
    await caller.ask([said("user", "go"), (await caller.ask()).message, said("user", "more")])
    assert server.requests[1]["messages"][1] == said("assistant", "a", **extra)
