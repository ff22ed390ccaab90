"""Other tests rely on the scripted model to refuse what a provider would."""

import httpx
import pytest

from pepe.supervisor.demo.scripted_model import ScriptedModel

USER = {"role": "user", "content": "hi"}
RESULT = {"role": "tool", "tool_call_id": "x", "content": "out"}


def calling(arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "f", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"messages": [USER, calling(), RESULT]}, "the script ran out"),
        ({"messages": [USER, calling()]}, "has no result"),
        ({"messages": [USER, calling(), USER, RESULT]}, "has no result"),
        ({"messages": [USER, RESULT]}, "no open tool call"),
        ({"messages": [USER, calling(""), RESULT]}, "not JSON"),
        ({"messages": [USER, {"role": "assistant", "content": ""}]}, "empty assistant message"),
        ({"messages": [{"role": "system", "content": "x"}] * 2}, "only the first"),
        ({"messages": [{**USER, "_note": True}]}, "unknown key _note"),
        ({"messages": [USER], "tools": []}, "empty list"),
        ({}, "no messages"),
    ],
)
def test_it_answers_400_and_says_why(body, problem):
    with ScriptedModel([]) as model:
        response = httpx.post(f"{model.base_url}/chat/completions", json=body, verify=False)
    assert response.status_code == 400
    assert problem in response.text
    assert model.requests == [body]
