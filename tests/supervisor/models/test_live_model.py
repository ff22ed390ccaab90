"""Against a real model server. See docs/models.md."""

import os

import pytest

from pepe.protocol.tools import ToolSpec
from pepe.supervisor.models.errors import ModelError

BASE_URL = os.environ.get("PEPE_TEST_BASE_URL")
MODEL = os.environ.get("PEPE_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
KEY = "${PEPE_TEST_API_KEY}" if os.environ.get("PEPE_TEST_API_KEY") else ""
QUESTION = "What is the capital of France?"

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.live_model,
    pytest.mark.skipif(not BASE_URL, reason="PEPE_TEST_BASE_URL names no model server"),
    pytest.mark.timeout(600),
]


@pytest.fixture
def live(caller):
    caller.connect(BASE_URL, model=MODEL, api_key=KEY, max_tokens=32, temperature=0.0)
    return caller


async def test_an_answer_streams_with_its_usage(live):
    reply = await live.ask([{"role": "user", "content": QUESTION}])
    assert "Paris" in reply.text
    assert "".join(event.text for event in live.seen("assistant_delta")) == reply.text
    assert reply.input_tokens
    assert live.seen("retry") == []


async def test_the_output_limit_is_reported(live):
    reply = await live.ask([{"role": "user", "content": "Tell me a long story."}], max_tokens=4)
    assert reply.truncated


async def test_history_with_tools_is_accepted(live):
    call = {"id": "x", "function": {"name": "look_up", "arguments": ""}}
    history = [
        {"role": "user", "content": "Look it up."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "x", "content": "Paris"},
        {"role": "user", "content": QUESTION},
    ]
    reply = await live.ask(history, tools=[ToolSpec("look_up", "Look it up.", {"type": "object", "properties": {}})])
    assert "Paris" in reply.text or reply.calls


async def test_a_wrong_path_fails_at_once(caller):
    caller.connect(f"{BASE_URL}/nowhere", model=MODEL, api_key=KEY)
    with pytest.raises(ModelError, match="HTTP 404"):
        await caller.ask()
    assert caller.events == []


def test_setup_then_run(pepe):
    pepe("setup", "--base-url", BASE_URL, "--api-key", KEY, "--model", MODEL, "--sandbox", "host")
    pepe("model", "add", "custom", "--max-tokens", "32", "--temperature", "0")
    assert "Paris" in pepe("run", QUESTION).stdout
