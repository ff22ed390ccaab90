import re

import pytest

from pepe.supervisor.demo.scripted_model import Raw, Status, chunk, sse
from pepe.supervisor.models.errors import ModelError

pytestmark = pytest.mark.anyio

HISTORY = [
    {"role": "user", "content": "go"},
    {"role": "assistant", "tool_calls": [{"id": "call_1", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "call_1", "content": "out"},
]
OLD_KEY = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
NEW_KEY = {"detail": [{"loc": ["body", "max_completion_tokens"], "msg": "Extra inputs are not permitted"}]}


def first_call(body):
    return body["messages"][1]["tool_calls"][0]


DEMANDS = {
    "max_completion_tokens": ({}, OLD_KEY, lambda body: body.get("max_completion_tokens") == 9),
    "max_tokens": ({"max_tokens_field": "max_completion_tokens"}, NEW_KEY, lambda body: body.get("max_tokens") == 9),
    "no stream_options": ({}, "Unknown field: stream_options", lambda body: "stream_options" not in body),
    "no temperature": (
        {"temperature": 0.2},
        "Unsupported value: 'temperature' does not support 0.2",
        lambda body: "temperature" not in body,
    ),
    "reasoning passed back": (
        {},
        "The reasoning_content in the thinking mode must be passed back to the API.",
        lambda body: body["messages"][1].get("reasoning_content"),
    ),
    "reasoning not missing": (
        {},
        "reasoning_content is missing in assistant tool call message at index 1",
        lambda body: body["messages"][1].get("reasoning_content"),
    ),
    "a signature": (
        {},
        "Function call is missing a thought_signature in functionCall parts.",
        lambda body: "skip_thought_signature_validator" in str(first_call(body)),
    ),
    "short ids": (
        {},
        "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.",
        lambda body: re.fullmatch("[A-Za-z0-9]{9}", first_call(body)["id"]),
    ),
}


@pytest.mark.parametrize(("fields", "refusal", "content"), DEMANDS.values(), ids=DEMANDS)
async def test_a_providers_demand_is_met_and_remembered(caller, fields, refusal, content):
    server = caller.server(lambda body: "ok" if content(body) else Status(400, {"message": refusal}))
    caller.connect(server.base_url, max_tokens=9, **fields)
    assert [(await caller.ask(HISTORY)).text for _ in range(2)] == ["ok", "ok"]
    assert len(server.requests) == 3


async def test_a_provider_may_refuse_its_own_reasoning(caller):
    thoughtful = Raw(sse(chunk("stop", content="a", reasoning_content="hm")))
    server = caller.provider(thoughtful, Status(400, "property 'reasoning_content' is unsupported"), "ok")
    await caller.ask([HISTORY[0], (await caller.ask()).message, HISTORY[0]])
    assert ["reasoning_content" in body["messages"][1] for body in server.requests[1:]] == [True, False]


async def test_a_swap_that_does_not_help_is_tried_once_and_forgotten(caller):
    server = caller.provider(Status(400, OLD_KEY), Status(400, OLD_KEY), "ok", max_tokens=9)
    with pytest.raises(ModelError, match="Unsupported parameter"):
        await caller.ask()
    await caller.ask()
    assert ["max_tokens" in body for body in server.requests] == [True, False, True]


async def test_a_limit_that_is_too_high_is_reported_and_not_reworded(caller):
    caller.provider(Status(400, "max_tokens is too large: 99. This model supports at most 5."), "never", max_tokens=99)
    with pytest.raises(ModelError, match="too large"):
        await caller.ask()
