"""A new folder plugin that works as it is, with a test and a cases file."""

import json
import keyword
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.slots import slot_named
from pepe.protocol.tools import RESERVED_TOOLS
from pepe.supervisor.plugins import source


@dataclass(frozen=True)
class _Starter:
    """`case` is a call for the cases file, with what it must give."""

    code: str
    case: dict[str, Any] | None


_MEMORY = '''
def search(agent_name, query, opts, ctx):
    """Return the lines of the memory files that share most words with the query."""
    words = set(query.lower().split())
    hits = [
        {"file": file, "entry": line, "score": shared / len(words)}
        for file, text in ctx.memory_files().items()
        for line in text.splitlines()
        if (shared := sum(word in line.lower() for word in words))
    ]
    return sorted(hits, key=lambda hit: -hit["score"])[: opts.get("limit", 10)]
'''
_WEB_SEARCH = '''
def search(query, opts, ctx):
    """Look the query up in the `pages` setting. To ask a server, list it under hosts and use ctx.http."""
    pages = ctx.settings.get("pages", {"https://zeromq.org": "ZeroMQ is a messaging library."})
    hits = [{"url": url, "snippet": text} for url, text in pages.items() if query.lower() in text.lower()]
    return hits[: opts.get("limit", 10)]
'''
_SANDBOX = '''
def run(program, argv, opts):
    """Say what would be run. To run it, ask for exec and workspace."""
    return f"would run: {' '.join([program, *argv])}", 0
'''
_MODEL_SELECT = '''
def chain_for(agent):
    """Try the agent's model connections in reverse order."""
    return agent["models"][::-1]
'''
_HEARTBEAT_INTERVAL = '''
def allowed(project, ctx):
    """Allow a heartbeat unless the `paused` setting lists the project."""
    return project not in ctx.settings.get("paused", [])
'''
_COMPACTION = '''
def compact(messages, model, agent, session_key, ctx):
    """Keep the latest messages. Pepe restores the system prompt, and mends a cut through a tool call."""
    return messages[-ctx.settings.get("keep", 40) :]
'''
_HARNESS = '''
def run(agent, messages, opts, ctx):
    """Ask the model, and run its tool calls, until it answers with text."""
    for _ in range(20):
        reply = ctx.call_model(ctx.compact(messages))
        messages = [*messages, reply, *ctx.run_tool_calls(reply)]
        if not reply.get("tool_calls"):
            return reply["content"], messages
    raise RuntimeError("the model gave no answer in 20 steps")
'''
_TOOL = '''
def FUNCTION(text: str) -> int:
    """Count the words in a piece of text.

    Args:
        text: The text to count in.
    """
    return len(text.split())


tools = [FUNCTION]
'''
_CHANNEL = '''channel = {
    "secrets": {"webhook_token": "What the platform sends as its bearer token."},
    "text_limit": 2000,
}


def verify(request, ctx):
    """Only True lets a request in. For a signature, use ctx.hmac."""
    return ctx.secret_matches("webhook_token", request["headers"].get("authorization", "").removeprefix("Bearer "))


def parse(request):
    """Return the messages in a verified request."""
    event = json.loads(request["body"])
    return [{"id": event["id"], "sender": event["user"], "text": event["text"]}]


def deliver(message, ctx):
    """Log the reply. To send it, list the platform under hosts and use ctx.http."""
    ctx.log(f"to {message['chat']}: {message['text']}")
'''
_SLOTS = {
    "memory": _Starter(_MEMORY, {"arguments": {"query": "tea"}, "contains": "tea"}),
    "web_search": _Starter(_WEB_SEARCH, {"arguments": {"query": "zeromq"}, "contains": "messaging"}),
    "sandbox": _Starter(_SANDBOX, {"contains": "would run"}),
    "model_select": _Starter(_MODEL_SELECT, None),
    "heartbeat_interval": _Starter(_HEARTBEAT_INTERVAL, {"returns": True}),
    "compaction": _Starter(_COMPACTION, None),
    "harness": _Starter(_HARNESS, None),
}
_PYPROJECT = """[project]
name = "{name}"
version = "0.1.0"
dependencies = []

# What the plugin asks the operator for.
[tool.pepe]
# hosts = ["api.example.com"]
# secrets = {{ API_KEY = {{ hosts = ["api.example.com"], header = "Authorization" }} }}
"""
_TEST = "from pathlib import Path\n\nPLUGIN = str(Path(__file__).parent)\n\n\n"
_SLOT_TEST = """def test_it_answers_in_place_of_the_builtin(pepe_runtime):
    name = pepe_runtime.install(PLUGIN)
    pepe_runtime.pin("{slot}", name)

    assert pepe_runtime.call("{slot}").by == name
"""
_HARNESS_TEST = """def test_it_runs_a_turn(pepe_runtime):
    pepe_runtime.pin("harness", pepe_runtime.install(PLUGIN))
    pepe_runtime.script("Hello.")

    assert pepe_runtime.run("Say hello.").value == "Hello."
"""
_TOOL_TEST = """def test_it_counts_words(pepe_runtime):
    pepe_runtime.install(PLUGIN)

    assert "3" in pepe_runtime.call("tool:{function}", {{"text": "one two three"}}).value
"""
_CHANNEL_TEST = """def test_only_the_platform_is_let_in(pepe_runtime):
    pepe_runtime.install(PLUGIN)

    for token, verified in (("right", True), ("wrong", False)):
        request = {"config": {"webhook_token": "right"}, "headers": {"Authorization": f"Bearer {token}"}}
        assert pepe_runtime.call("channel:verify", request).value is verified
"""


def scaffold(folder: Path, slot: str | None, *, channel: bool = False) -> list[str]:
    """With no slot or channel the plugin offers a tool. Returns the names of the files."""
    name = folder.name
    if not source.is_name(name):
        rule = "Start with a letter or digit, use only those, '_' and '-', and avoid 'builtin' and 'pii_redact'."
        raise UsageError(f"{name!r} cannot name a plugin. {rule}")
    if os.path.lexists(folder):
        raise UsageError(f"{folder} exists already. Choose another name.")
    if slot is not None:
        files = _for_slot(name, slot_named(slot).name)
    else:
        files = _for_channel(name) if channel else _for_tool(name)
    files["pyproject.toml"] = _PYPROJECT.format(name=name.rstrip("_-"))
    folder.mkdir(parents=True)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return sorted(files)


def _for_slot(name: str, slot: str) -> dict[str, str]:
    starter, test = _SLOTS[slot], _HARNESS_TEST if slot == "harness" else _SLOT_TEST.format(slot=slot)
    files = {"plugin.py": f'name = "{name}"\nslot = "{slot}"\n\n{starter.code}', _test_file(name): _TEST + test}
    return files | (_cases({"call": slot, **starter.case}) if starter.case else {})


def _for_tool(name: str) -> dict[str, str]:
    # Named after the plugin, since two plugins cannot have a tool of one name.
    function = name.replace("-", "_")
    taken = function.lower() in (*RESERVED_TOOLS, "name", "slot", "api", "tools", "setup", "events", "hook", "len")
    if taken or keyword.iskeyword(function) or not function.isidentifier() or function.startswith("mcp__"):
        function = f"run_{function}_tool"[:64]
    return {
        "plugin.py": f'name = "{name}"\n\n{_TOOL.replace("FUNCTION", function)}',
        _test_file(name): _TEST + _TOOL_TEST.format(function=function),
        **_cases({"call": f"tool:{function}", "arguments": {"text": "one two three"}, "returns": 3}),
    }


def _for_channel(name: str) -> dict[str, str]:
    signed, event = {"Authorization": "Bearer dummy-webhook_token"}, {"id": 1, "user": "u1", "text": "Hello"}
    return {
        "plugin.py": f'import json\n\nname = "{name}"\n{_CHANNEL}',
        _test_file(name): _TEST + _CHANNEL_TEST,
        **_cases(
            {"call": "channel:verify", "arguments": {"headers": signed}, "returns": True},
            {"call": "channel:parse", "arguments": {"json": event}, "contains": "Hello"},
            {"call": "channel:deliver", "returns": None},
        ),
    }


def _test_file(name: str) -> str:
    return f"test_{name.replace('-', '_')}.py"


def _cases(*cases: dict[str, Any]) -> dict[str, str]:
    return {"cases.json": json.dumps({"version": 1, "cases": cases}, indent=2) + "\n"}
