import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pepe.supervisor.demo.scripted_model import call

pytestmark = pytest.mark.anyio

TOKEN = "a-long-secret-token"


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as bound:
        yield bound


@contextmanager
def serving(listener, *options):
    command = [sys.executable, Path(__file__).with_name("sample_server.py"), str(listener.fileno()), *options]
    with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
        try:
            yield
        finally:
            process.kill()


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"


@pytest.mark.slow
async def test_a_turn_calls_a_server_with_a_secret_that_the_worker_never_holds(rig, listener, monkeypatch):
    monkeypatch.setenv("WEB_TOKEN", TOKEN)
    headers = {"Authorization": "Bearer ${WEB_TOKEN}", "X-Mode": "production"}
    rig.configure(mcp={"web": {"url": url_of(listener), "headers": headers}})
    rig.agent(tools=["mcp__web__header", "mcp__web__refuse"], auto_approve=["*"])
    asked = [call("mcp__web__header", name=name) for name in headers]
    rig.script([*asked, call("mcp__web__refuse")], "done")
    with serving(listener):
        await rig.run()
    secret, plain, refusal = rig.results
    assert TOKEN[::-1] in secret
    assert TOKEN not in secret
    assert "production" in plain
    assert refusal.startswith('Error: <untrusted source="plugin mcp.web">')
    assert len(rig.model.requests[0]["tools"]) == 2
    [worker] = rig.services.plugins.pool.workers
    assert TOKEN not in repr((worker.spec.settings, dict(worker.spec.access.secrets)))
    assert not worker.spec.access.can_act


@pytest.mark.slow
async def test_a_session_is_renewed_after_a_restart_and_a_call_is_never_sent_twice(rig, listener, tmp_path):
    rig.configure(mcp={"web": {"url": url_of(listener), "trusted_output": True}})
    note = tmp_path / "note"
    with serving(listener, "sessions"):
        assert (await rig.tool("mcp__web__add", a=1, b=2)).output == "3"
        assert "the server gave no answer" in (await rig.tool("mcp__web__crash", note=str(note))).output
    with serving(listener, "sessions"):
        assert (await rig.tool("mcp__web__add", a=2, b=2)).output == "4"
        assert note.read_text() == "called\n"
        rig.configure(tool_timeouts_ms={"mcp__web__*": 200})
        assert "failed (timeout)" in (await rig.tool("mcp__web__hang")).output


async def test_a_secret_with_no_value_is_named(rig, listener):
    rig.configure(mcp={"web": {"url": url_of(listener), "headers": {"X-Key": "${NOT_EXPORTED}"}}})
    [listing] = await rig.services.catalog.servers.listings(rig.services.file.current())
    assert listing.error.startswith("mcp.web.headers.X-Key needs the environment variable NOT_EXPORTED")
