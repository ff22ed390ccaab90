import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from pepe.supervisor.models.calls import CallFragments

pytestmark = pytest.mark.anyio

A, B = '{"n": 1}', '{"n": 2}'


def piece(name=None, arguments=None, **keys):
    return {**keys, "function": {"name": name, "arguments": arguments}}


def streamed(*pieces, reason="tool_calls"):
    return Raw(sse(*(chunk(tool_calls=[item]) for item in pieces), chunk(reason), "[DONE]"))


TWO_CALLS = {
    "no index": [piece("f", A, id="x"), piece("f", B, id="y")],
    "no index, then empty ids": [
        piece("f", A[:3], id="x"),
        piece("", A[3:], id="", type=""),
        piece("f", B[:3], id="y"),
        piece("", B[3:], id="", type=""),
    ],
    "interleaved by id": [piece("f", id="x"), piece("f", id="y"), piece(None, A, id="x"), piece(None, B, id="y")],
    "interleaved by index": [piece("f", index=0), piece("f", index=1), piece("", A, index=0), piece("", B, index=1)],
    "all at index 0": [piece("f", A, id="x", index=0), piece("f", B, id="y", index=0)],
    "all at index 0 with no ids": [piece("f", A, index=0), piece("f", "", index=0), piece(None, B, index=0)],
    "one id for all": [piece("f", A, id="x", index=0), piece("f", B, id="x", index=1)],
    "indexes from 1": [piece("f", A, id="x", index=1), piece("f", B, id="y", index=2)],
    "name in every fragment": [
        *(piece("f", part, id="x", index=0) for part in ("", *A, "")),
        *(piece("f", part, id="y", index=1) for part in ("", *B, "")),
    ],
    "new id in every fragment": [piece("f", id="w", index=0), piece("", A, id="x", index=0), piece("f", B, index=1)],
    "repeated whole at the end": [piece("f", A, id="x"), piece("f", B, id="y"), piece("f", B, id="y")],
    "arguments as objects": [piece("f", {"n": 1}, index=0), piece("f", {"n": 2}, index=1)],
    "an empty fragment": [piece(index=0), piece("f", A, index=0), piece("f", B, index=1), piece(index=2)],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_parallel_calls_stay_apart_however_they_are_numbered(caller, pieces):
    caller.provider(streamed(*pieces))
    reply = await caller.ask()
    assert [(made.name, made.arguments, made.problem) for made in reply.calls] == [("f", A, None), ("f", B, None)]
    assert len({made.id for made in reply.calls}) == 2
    assert [made["id"] for made in reply.message["tool_calls"]] == [made.id for made in reply.calls]


@pytest.mark.slow
@given(
    values=st.lists(st.dictionaries(st.text('a"\\{}', max_size=3), st.text('b"\\{}[]', max_size=6)), max_size=3),
    cuts=st.sets(st.integers(1, 40)),
)
def test_brackets_and_quotes_inside_strings_do_not_end_a_call(values, cuts):
    fragments = CallFragments()
    for text in map(json.dumps, values):
        for start, end in pairwise([0, *sorted(cut for cut in cuts if cut < len(text)), None]):
            fragments.add(piece("f", text[start:end], index=0))
    assert [json.loads(made.close(at_limit=False).arguments) for made in fragments.calls] == values


async def test_a_name_may_come_in_pieces(caller):
    caller.provider(streamed(piece("read_", id="x", index=0), piece("file", A, index=0)))
    assert [made.name for made in (await caller.ask()).calls] == ["read_file"]


@pytest.mark.parametrize("arguments", [None, "", " \n", "null"])
async def test_empty_arguments_are_an_empty_object(caller, arguments):
    caller.provider(streamed(piece("f", arguments, index=0), piece("g", arguments, index=0)))
    reply = await caller.ask()
    assert [(made.name, made.arguments, made.problem) for made in reply.calls] == [("f", "{}", None), ("g", "{}", None)]
    assert reply.message["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("reason", ["stop", "", None])
async def test_calls_count_whatever_the_finish_reason(caller, reason):
    caller.provider(streamed(piece("f", A), reason=reason))
    assert [made.arguments for made in (await caller.ask()).calls] == [A]


@pytest.mark.parametrize(
    ("arguments", "reason", "problem"),
    [
        ('{"content": "half of a fi', "length", "cut off"),
        ('{"content": "half of a fi', "stop", "cut off"),
        ('{"content": "a } b", ', "tool_calls", "cut off"),
        ("", "length", "cut off"),
        ("{'n': 1}", "stop", "not valid JSON"),
        (A + B, "stop", "not valid JSON"),
        ('{"n": NaN}', "stop", "not valid JSON"),
        ('{"n":' * 200 + "1" + "}" * 200, "stop", "nested more than 100"),
        ("[" * 100_000, "stop", "not valid JSON"),
        ("[1]", "stop", "one JSON object"),
        (json.dumps(A), "stop", "one JSON object"),
    ],
    ids=lambda value: value[:20],
)
async def test_bad_arguments_are_never_repaired_and_history_stays_valid(caller, arguments, reason, problem):
    caller.provider(streamed(piece("g", A, index=0), piece("f", arguments, index=1), reason=reason), "next")
    reply = await caller.ask()
    good, bad = reply.calls
    assert good.problem is None
    assert problem in bad.problem
    assert list(json.loads(bad.arguments)) == ["unreadable"]
    assert reply.truncated == (reason == "length")
    assert (await caller.ask([{"role": "user", "content": "hi"}, reply.message])).text == "next"


async def test_a_call_without_a_name_is_not_run(caller):
    caller.provider(streamed(piece(None, A, id="x")))
    assert "names no tool" in (await caller.ask()).calls[0].problem


async def test_a_lone_surrogate_in_arguments_is_replaced(caller):
    caller.provider(call("f", text="a\ud800 😀"))
    assert json.loads((await caller.ask()).calls[0].arguments) == {"text": "a\ufffd 😀"}
