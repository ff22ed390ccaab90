import json

import pytest

from pepe.supervisor.demo.scripted_model import Raw, Status, chunk, sse
from pepe.supervisor.models.errors import ContextOverflow, InputRejected, ModelError, ModelRefused

pytestmark = pytest.mark.anyio


def error(status, message, /, **more):
    return Status(status, {"error": {"message": message, **more}})


OVERFLOWS = [
    *(
        error(400, message)
        for message in (
            "Your input exceeds the context window of this model",
            "This exceeds the model's context window",
            "This model's maximum context length is 8192 tokens",
            "prompt is too long: 210000 tokens > 200000 maximum",
            "prompt too long; exceeded max context length by 12 tokens",
            "The input token count (1200000) exceeds the maximum number of tokens allowed",
            "This model's maximum prompt length is 131072",
            "Please reduce the length of the messages or completion",
            "the request exceeds the available context size",
            "The number of tokens to keep is greater than the context length",
            "input length and max_tokens exceed context limit",
            "9000 tokens in request more than max tokens allowed",
            "our own phrase (really)",
        )
    ),
    error(500, "no", code="context_overflow"),
    error(429, "Request too large for model m on tokens per minute (TPM): Limit 6000", code="rate_limit_exceeded"),
    Status(400),
    Status(413),
    Raw(sse({"error": {"code": 400, "metadata": {"raw": json.dumps({"error": {"message": "prompt is too long"}})}}})),
]


@pytest.mark.parametrize("step", OVERFLOWS)
async def test_an_overflow_is_raised_at_once(caller, step):
    caller.provider(step, overflow_phrases=["Own Phrase (really)"])
    caller.provider("never")
    with pytest.raises(ContextOverflow):
        await caller.ask()
    assert caller.events == []


TRANSIENT = [
    *(Status(status) for status in (408, 429, 500, 502, 503, 504, 529)),
    error(400, "Too many tokens per day, please reduce the length of the messages"),
    error(429, "You exceeded your current quota", status="RESOURCE_EXHAUSTED"),
    Status(200, {"error": {"code": 429, "metadata": {"raw": "busy", "provider_name": "x"}}}),
    Status(502, "<html><title>502 Bad Gateway</title></html>"),
    Status(503, "[" * 60_000),
]


@pytest.mark.parametrize("step", TRANSIENT)
async def test_a_transient_error_is_retried(caller, step):
    caller.provider(step, "recovered")
    assert (await caller.ask()).text == "recovered"


HARD = [
    (error(401, "Incorrect key"), "HTTP 401: Incorrect key. Check its API key."),
    (Status(403, "Forbidden here"), "HTTP 403: Forbidden here."),
    (Status(404, {"error": "model 'm' not found"}), "not found. Check its base_url and its model."),
    (Status(400, [{"error": {"code": 400, "message": "In an array"}}]), "HTTP 400: In an array."),
    (
        Status(422, {"message": {"detail": [{"loc": ["body", "x"], "msg": "Bad", "input": "prompt is too long"}]}}),
        "HTTP 422: body.x: Bad.",
    ),
    (Status(400, {"strange": 1}), '{"strange": 1}'),
    (error(500, "Conversation roles must alternate"), "roles must alternate"),
    (error(500, "no user query found in messages"), "OLLAMA_CONTEXT_LENGTH"),
    (Raw(sse({"error": {"code": 403, "message": "Flagged"}})), "HTTP 403: Flagged."),
    (Raw(sse({"error": {"type": "invalid_request_error", "message": "Wrong"}})), "failed: Wrong."),
    (Status(200, "<!doctype html>"), "the reply is a web page"),
    (Raw(sse(chunk("length", reasoning="hm"))), "Raise its max_tokens."),
    (Raw(sse(chunk("content_filter"))), "content filter"),
]


@pytest.mark.parametrize(("step", "message"), HARD)
async def test_a_hard_error_fails_at_once_with_the_providers_reason(caller, step, message):
    first, second = caller.provider(step), caller.provider("never")
    with pytest.raises(ModelError) as raised:
        await caller.ask()
    assert type(raised.value) is (InputRejected if "content filter" in str(raised.value) else ModelRefused)
    assert raised.value.connection == "a"
    assert message in str(raised.value)
    assert (len(first.requests), len(second.requests)) == (1, 0)


@pytest.mark.parametrize(
    "step",
    [
        error(429, "Pay", code="insufficient_quota"),
        error(429, "Pay", type="usage_limit_reached"),
        error(429, "Pay", code="terminal_quota_exhausted"),
        error(402, "Pay"),
    ],
)
async def test_spent_credit_is_not_waited_for_but_a_fallback_may_answer(caller, step):
    caller.provider(step, step)
    with pytest.raises(ModelError, match="Waiting will not help"):
        await caller.ask()
    assert caller.events == []
    caller.provider("paid")
    assert (await caller.ask()).text == "paid"


async def test_a_call_that_the_server_rejects_is_asked_for_again_with_a_hint(caller):
    failed = error(400, "Failed to call a function", code="tool_use_failed", failed_generation="prompt is too long")
    server = caller.provider(failed, failed, "done")
    caller.provider("never")
    assert (await caller.ask()).text == "done"
    hints = [body["messages"][-1]["content"].count("could not be read") for body in server.requests]
    assert hints == [0, 1, 1]


async def test_secrets_are_masked_even_where_the_reason_is_shortened(caller, monkeypatch):
    key = "sk-" + "k3y" * 30
    monkeypatch.setenv("KEY", key)
    caller.provider(error(503, f"{'x' * 360} {key}"), api_key="${KEY}")
    caller.provider(error(401, f"Incorrect key {key} \ud800"), api_key=key)
    with pytest.raises(ModelError, match=r"Incorrect key \[secret\] \ufffd") as raised:
        await caller.ask()
    assert "k3y" not in f"{raised.value} {caller.events}"
    assert raised.value.__suppress_context__
