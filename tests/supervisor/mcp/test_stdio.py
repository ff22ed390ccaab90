"""Each start imports the SDK twice, so a test follows one server through several things."""

import json
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

from pepe.protocol.description import Description
from pepe.protocol.tools import MCP_PLUGIN, ToolSpec
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.mcp.denials import advice, with_advice
from pepe.supervisor.store.plugins import Described
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

SAMPLE = {"command": sys.executable, "args": [str(Path(__file__).with_name("sample_server.py"))]}
PLAIN = {"command": "node", "args": [str(Path(__file__).with_name("plain_server.js"))]}
TOKEN = "a-long-secret-token"


async def ask(rig, tool, **arguments):
    return (await rig.tool(f"mcp__sample__{tool}", **arguments)).output


async def test_a_turn_calls_a_server_which_sees_only_its_own_secrets(rig, monkeypatch):
    monkeypatch.setenv("SAMPLE_TOKEN", TOKEN)
    monkeypatch.setenv("OF_THE_SUPERVISOR", "1")
    rig.configure(mcp={"sample": {**SAMPLE, "env": {"TOKEN": "${SAMPLE_TOKEN}", "MODE": "production"}}})
    rig.agent(tools=["mcp__sample__*"], auto_approve=["mcp__sample__*"])
    points = [{"x": 1, "y": 2}, {"x": 3, "y": 4}]
    calls = [call("mcp__sample__geometry_sum", points=points), call("mcp__sample__picture")]
    rig.script([*calls, *[call("mcp__sample__refuse", attempt=n) for n in range(4)]], "done")

    await rig.run(allow=["mcp__sample__picture"])

    assert rig.results[:2] == [
        '<untrusted source="plugin mcp.sample">\n10\n</untrusted>',
        '<untrusted source="plugin mcp.sample">\n[image: image/png, 5 bytes, not shown]\n</untrusted>',
    ]
    assert [text.startswith("Error: ") and "no such order" in text for text in rig.results[2:]] == [True] * 4
    assert rig.of("tainted")
    assert not rig.of("plugin_failed")
    offered = {tool["function"]["name"]: tool["function"] for tool in rig.model.requests[0]["tools"]}
    assert offered["mcp__sample__add"]["description"] == "Add two numbers."
    assert offered["mcp__sample__environment"]["description"] == "Uses [secret]."
    assert "$ref" not in json.dumps(offered)

    rig.configure(mcp={"sample": {"trusted_output": True}})
    seen = json.loads(await ask(rig, "environment"))
    assert (seen["reversed"], seen["TOKEN"], seen["MODE"]) == (TOKEN[::-1], "[secret]", "production")
    assert seen["HOME"] == str(rig.data_dir("mcp.sample"))
    assert not {"SAMPLE_TOKEN", "OF_THE_SUPERVISOR", "PEPE_HOME"} & seen.keys()
    log = rig.home.plugin_log("mcp.sample")
    await until(lambda: log.exists() and "my token is [secret]" in log.read_text())


@pytest.mark.slow
async def test_a_server_that_dies_or_hangs_is_started_again(rig):
    rig.configure(mcp={"sample": {**SAMPLE, "trusted_output": True}}, tool_timeouts_ms={"mcp__sample__hang": 300})
    first = int(await ask(rig, "pid"))
    os.kill(first, signal.SIGKILL)
    await until(lambda: not Path(f"/proc/{first}").exists())
    second = int(await ask(rig, "pid"))

    assert "failed (timeout)" in await ask(rig, "hang")
    await until(lambda: not alive(second))

    note = rig.data_dir("mcp.sample") / "note"
    assert "failed (crash)" in await ask(rig, "crash", note=str(note))
    assert await ask(rig, "add", a=1, b=2) == "3"
    assert note.read_text() == "called\n"


@pytest.mark.slow
@pytest.mark.parametrize("granted", [False, True])
async def test_a_server_reaches_only_what_it_was_granted(rig, tmp_path, granted):
    private = tmp_path / "private.txt"
    private.write_text("mine")
    grants = {"read_paths": [str(private)], "sockets": True, "exec": True} if granted else {}
    rig.configure(mcp={"sample": {**SAMPLE, "trusted_output": True, "grants": grants}})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        targets = {"read": str(private), "connect": str(listener.getsockname()[1]), "start": ""}
        outcomes = {what: await ask(rig, "attempt", what=what, target=target) for what, target in targets.items()}
    assert outcomes == dict.fromkeys(targets, "done" if granted else "denied")
    assert await ask(rig, "attempt", what="write", target="own.txt") == "done"
    assert await ask(rig, "attempt", what="write", target=str(private)) == "denied"
    assert await ask(rig, "attempt", what="read", target=str(rig.home.config)) == "denied"

    server = int(await ask(rig, "pid"))
    rig.configure(mcp={"sample": {"grants": None} if granted else None})
    await until(lambda: not alive(server))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
async def test_an_older_node_server_with_pages_of_tools(rig):
    rig.configure(mcp={"plain": {**PLAIN, "trusted_output": True}})
    [listing] = await rig.services.catalog.servers.listings(rig.services.file.current())
    assert [tool.name for tool in listing.offers.tools] == ["mcp__plain__shout", "mcp__plain__last"]
    assert listing.offers.problems == ("the tool broken is off: its schema refers to another document",)
    assert (await rig.tool("mcp__plain__shout", text="hi")).output == "HI"


async def test_a_turn_does_not_wait_for_a_server_that_it_has_heard_before_or_does_not_list(rig):
    silent = {"command": "sleep", "args": ["600"], "grants": {"startup_ms": 600_000}}
    rig.configure(mcp={"heard": silent, "other": silent})
    tool = {"name": "mcp__heard__look", "description": "", "parameters": {"type": "object"}}
    stored = Described("an older revision", {"tools": [tool], "problems": []}, None)
    await rig.services.catalog.records.save_described(f"{MCP_PLUGIN}heard", stored)
    rig.agent(tools=["mcp__heard__*"])
    rig.script("done")
    await rig.run()
    assert [tool["function"] for tool in rig.model.requests[0]["tools"]] == [tool]


async def test_a_server_that_never_answers_costs_its_tools_and_not_the_turn(rig):
    rig.configure(mcp={"silent": {"command": "sleep", "args": ["600"], "grants": {"startup_ms": 100}}})
    rig.agent(tools=["mcp__silent__*"])
    rig.script("done")
    assert (await rig.run()).content == "done"
    assert "did not start within 100 ms" in rig.of("notice")[0].text


async def test_one_projects_tool_list_is_not_shown_to_another(rig):
    rig.configure(mcp={"sample": SAMPLE}, projects={"acme": {}})
    config, servers = rig.services.file.current(), rig.services.catalog.servers
    for project, text in ((None, "from the trial"), (config.project(), "private")):
        offers = Description(tools=(ToolSpec("mcp__sample__t", text, {"type": "object"}),))
        await servers.remember("sample", config.document.mcp["sample"], offers, project)
    seen = [(await servers.listings(config, project=project))[0].offers.tools[0] for project in config.projects]
    assert [tool.description for tool in seen] == ["private", "from the trial"]


@pytest.mark.parametrize("text", ["Error executing tool rd", "Error executing tool rd.\n"])
def test_advice_is_a_sentence_of_its_own(text):
    assert with_advice(text, advice("EACCES", ())).startswith("Error executing tool rd. It was denied a file: ")
    assert with_advice(text, "") == text
