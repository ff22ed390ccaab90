import re
import subprocess
import sys
import threading

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.store.health import HealthRecords
from support.rig import ROOT

UNUSED = """
import sys

def test_nothing_is_loaded_before_the_fixture_is_used():
    assert not {"pydantic", "httpx", "pepe.supervisor.core"} & set(sys.modules)
"""
BROKEN = """
def test_a_broken_plugin(pepe_runtime):
    pepe_runtime.pin("memory", pepe_runtime.install("broken.py"))
    pepe_runtime.call("memory")
"""


@pytest.mark.slow
def test_the_manuals_tests_pass_in_a_project_of_their_own_and_a_broken_plugin_fails(tmp_path, home):
    plugin, tests = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/ci.md").read_text(), re.MULTILINE | re.DOTALL)
    broken = "slot = 'memory'\ndef search(agent_name, query, opts): 1 / 0"
    files = {"notes.py": plugin, "broken.py": broken, "test_notes.py": UNUSED + tests + BROKEN}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q", "-Werror", "-p", "no:hypothesispytest"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output, output
    assert "broken failed in memory: exception: ZeroDivisionError" in output
    assert not home.root.exists()


@pytest.mark.slow
def test_a_turn_has_the_plugins_tool_hook_observer_and_stubs(pepe_runtime, write):
    path = write("""
        events = ["done"]
        seen = []
        def on_event(event): seen.append(event["content"])
        def hook(stage, text): return text.upper() if stage == "outbound" else None
        def fetch(ctx): return ctx.http.get(ctx.settings["url"]).text
        def observed(): return seen
        tools = [fetch, observed]
    """)
    pepe_runtime.install(path, settings={"url": "http://wiki.internal/a"}, hosts=["wiki.internal"])
    with pytest.raises(AssertionError, match=r"no stub answers GET http://wiki\.internal/a"):
        pepe_runtime.call("tool:fetch")
    pepe_runtime.stub_http("http://wiki.internal/a", text="a page")
    pepe_runtime.script({"tool": "fetch"}, "read it")
    assert pepe_runtime.run("go").value == "READ IT"
    assert "a page" in pepe_runtime.model_requests[-1]["messages"][-1]["content"]
    assert len(pepe_runtime.http_requests) == 2
    assert pepe_runtime.call("tool:observed").value == '["READ IT"]'


@pytest.mark.slow
def test_faults_and_failures_in_a_turn(pepe_runtime, write):
    path = write("""
        slot = "memory"
        def index(agent_name, ctx): (ctx.data_dir / "index").write_text("indexed")
        def search(agent_name, query, opts, ctx): return [{"file": "a", "entry": (ctx.data_dir / query).read_text()}]
    """)
    pepe_runtime.pin("memory", pepe_runtime.install(path), timeout_ms=30_000)

    def search(query, **options):
        pepe_runtime.script({"tool": "memory_search", "arguments": {"query": query}})
        return [fallback.reason for fallback in pepe_runtime.run("go", **options).fallbacks]

    pepe_runtime.inject("hang", "memory")
    assert search("index") == ["timeout"]
    assert search("index") == []
    assert search("absent", check=False) == ["exception"]
    with pytest.raises(AssertionError, match="FileNotFoundError"):
        search("absent")
    pepe_runtime.inject("crash", "memory")
    with pytest.raises(AssertionError, match="did not strike"):
        pepe_runtime.run("no search")
    pepe_runtime.pin("memory", "subject", on_failure="error")
    pepe_runtime.inject("malformed", "memory")
    assert "set not to fall back" in pepe_runtime.call("memory").error
    pepe_runtime.configure(slots={"memory": "gone"}, slot_on_failure=None)
    with pytest.raises(AssertionError, match="gone failed in memory: missing"):
        pepe_runtime.call("memory")
    with pytest.raises(UsageError, match="Did you mean 'memory'"):
        pepe_runtime.inject("crash", "memroy")


@pytest.mark.slow
@pytest.mark.parametrize(("method", "argument"), [("call", "tool:ping"), ("run", "go")])
def test_a_failure_between_calls_fails_the_next_one(pepe_runtime, write, spinner, monkeypatch, method, argument):
    recorded = threading.Event()
    monkeypatch.setattr(HealthRecords, "save_failure", lambda *arguments: recorded.set())
    pepe_runtime.install(write(spinner))
    assert pepe_runtime.call("tool:ping").value == "pong"
    assert recorded.wait(60)
    pepe_runtime.run("go", check=False)
    with pytest.raises(AssertionError, match="subject failed while no call was waiting: over_limit"):
        getattr(pepe_runtime, method)(argument)
    pepe_runtime.run("it is reported once")
