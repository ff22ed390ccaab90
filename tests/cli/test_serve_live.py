"""Changes under a running `pepe serve`. One server is followed through many, since a start is slow."""

import json
import os
import sys
from pathlib import Path

import httpx
import pytest

from pepe.supervisor.config.file import replace_file
from pepe.supervisor.demo.scripted_model import ScriptedModel, call
from support.engine import containers_of
from support.metrics import Scraped
from support.rig import merged
from support.serving import HEADERS, TOKENS, hurried, start_server
from support.waiting import alive, wait_until

MEMORY = """# /// script
# [tool.pepe]
# keep_warm = true
# ///
import os, time
slot = "memory"
def setup(ctx):
    (ctx.data_dir / "pid").write_text(str(os.getpid()))
def search(agent_name, query, opts, ctx):
    if query == "hang":
        time.sleep(600)
    return [{"file": "f", "entry": f"VERSION {ctx.settings.get('mood')}"}]
"""
MCP = """
import json, os, sys
answers = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": "key", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["KEY"][::-1]}]},
}
for line in sys.stdin:
    if "id" in (asked := json.loads(line)):
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": answers[asked["method"]]}), flush=True)
"""


def obedient(body):
    """Calls the tool that the prompt's first line names, and answers with its result."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    name, _, arguments = last["content"].partition("\n")[0].partition(" ")
    return call(name, **json.loads(arguments)) if arguments else body["model"]


class Live:
    def __init__(self, pepe, model, client):
        self.pepe, self.model, self.client = pepe, model, client
        models = {"main": {"base_url": model.base_url, "model": "first"}}
        pepe.configure({"models": models, "agents": {"assistant": {"auto_approve": ["*"]}}})
        self.change(slot_timeouts_ms={"memory": 30_000}, api_tokens=TOKENS)
        self._log = pepe.folder / "log"

    def start(self, **options):
        usual, self.pepe.launch_with = self.pepe.launch_with, hurried("upkeep", LOOK_SECONDS=0.05)
        with self._log.open("w") as log:
            self.process, self.client.base_url = start_server(self.pepe, stderr=log, **options)
        self.pepe.launch_with = usual

    def change(self, **changes):
        replace_file(self.pepe.home.config, json.dumps(merged(self.pepe.config, changes)).encode())

    def ask(self, text="hi", agent="assistant"):
        body = {"model": agent, "messages": [{"role": "user", "content": text}]}
        response = self.client.post("/v1/chat/completions", json=body)
        return response.json()["choices"][0]["message"]["content"] if response.is_success else response.status_code

    def use(self, tool, **arguments):
        return self.ask(f"{tool} {json.dumps(arguments)}")

    def metric(self, name, **labels):
        return Scraped(self.client.get("/metrics"))(name, **labels)

    def logged(self, message):
        lines = map(json.loads, self._log.read_text().split("\n")[:-1])
        return [line for line in lines if line["message"] == message]


@pytest.fixture
def live(pepe):
    client = httpx.Client(headers=HEADERS, trust_env=False, verify=False, timeout=60)
    with ScriptedModel(obedient) as model, client:
        yield Live(pepe, model, client)


@pytest.mark.slow
def test_agents_models_secrets_limits_and_a_broken_config(pepe, live):
    live.start()
    assert (live.ask(), live.ask(agent="new")) == ("first", 404)
    live.change(agents={"new": {"model": "other"}}, models={"other": {"base_url": live.model.base_url, "model": "b"}})
    assert live.ask(agent="new") == "b"
    pepe("agent", "rename", "new", "newer")
    other = pepe.config["models"]["other"]
    live.change(agents={"newer": {"model": "second"}}, models={"other": None, "second": other})
    assert (live.ask(agent="new"), live.ask(agent="newer")) == (404, "b")
    live.change(agents={"newer": None}, models={"second": None, "main": {"model": "changed"}})
    assert (live.ask(agent="newer"), live.ask()) == (404, "changed")

    live.change(models={"main": {"api_key": "file:key"}})
    for key in ("the-first-key", "the-second-key"):
        (pepe.home.root / "key").write_text(key)
        live.ask()
        assert live.model.headers[-1]["authorization"] == f"Bearer {key}"

    live.change(server={"max_body_mb": 1, "port": 1})
    assert live.ask("x" * 2**20) == 413
    wait_until(lambda: live.logged("restart needed"))

    good = pepe.home.config.read_bytes()
    replace_file(pepe.home.config, b'{"models": {"main": {"api_key": "a-pasted-secret" oops')
    assert live.ask() == "changed"
    (broken,) = wait_until(lambda: live.logged("config is broken"))
    assert "a-pasted-secret" not in broken["detail"]
    assert live.metric("pepe_config_valid") == 0
    replace_file(pepe.home.config, json.dumps(merged(json.loads(good), {"server": {"log_level": "error"}})).encode())
    wait_until(lambda: live.metric("pepe_config_valid"))
    count = len(live.logged("request"))
    assert live.ask() == "changed"
    live.process.terminate()
    assert live.process.wait() == 0
    assert (len(live.logged("request")), live.logged("stopped")) == (count, [])


@pytest.mark.slow
def test_a_plugins_workers_follow_it_with_no_call(pepe, live):
    source = pepe.folder / "recall.py"
    source.write_text(MEMORY)
    pepe("plugin", "install", source, "--yes")
    live.change(slots={"memory": "recall"})
    seen = []

    def replaced():
        def fresh():
            written = [path.read_text() for path in pepe.home.plugin_data("recall").glob("p_*/pid")]
            return next((int(pid) for pid in written if pid and int(pid) not in seen), None)

        seen.append(wait_until(fresh))
        wait_until(lambda: not any(map(alive, seen[:-1])))
        return live.use("memory_search", query="q")

    live.start()
    assert "VERSION None" in replaced()
    live.change(plugins={"recall": {"settings": {"mood": "glad"}}})
    assert "VERSION glad" in replaced()
    source.write_text(MEMORY.replace("VERSION", "updated"))
    pepe("plugin", "update", "recall", "--yes")
    assert "updated glad" in replaced()
    pepe("plugin", "revoke", "recall", "--keep-warm")
    assert "updated glad" in replaced()
    (pepe.home.plugins / "recall.py").write_text(MEMORY.replace("VERSION", "edited"))
    assert "edited glad" in replaced()

    live.change(slot_timeouts_ms={"memory": 100})
    wait_until(lambda: live.use("memory_search", query="hang") and live.metric("pepe_breaker_open"))
    live.change(slot_timeouts_ms={"memory": 30_000})
    pepe("slot", "reset", "memory")
    wait_until(lambda: live.logged("breaker closed"))
    assert "edited glad" in live.use("memory_search", query="q")
    assert len(live.logged("breaker opened")) == 1
    assert live.logged("fallback")[-1]["reason"] == "timeout"

    live.change(slots={"memory": None})
    assert "edited" not in live.use("memory_search", query="q")
    (pepe.home.plugins / "recall.py").unlink()
    wait_until(lambda: not live.metric("pepe_workers"))


@pytest.mark.slow
def test_mcp_servers_and_plugins_are_given_a_rotated_secret(pepe, live):
    live.start()
    (script := pepe.folder / "server.py").write_text(MCP)
    (key := pepe.home.root / "key").write_text("the-first-key")
    (source := pepe.folder / "keyed.py").write_text(
        '# /// script\n# [tool.pepe]\n# sockets = true\n# hosts = ["127.0.0.1"]\n'
        '# secrets = { KEY = { hosts = ["127.0.0.1"] } }\n# ///\n'
        'def key(ctx) -> str:\n    "The key."\n    return ctx.secret("KEY")[::-1]\ntools = [key]\n'
    )
    pepe("plugin", "install", source, "--yes")
    server = {"command": os.path.realpath(sys.executable), "args": [str(script)], "env": {"KEY": "file:key"}}
    live.change(mcp={"s": server}, plugins={"keyed": {"secrets": {"KEY": "file:key"}}})
    live.change(agents={"assistant": {"tools": ["mcp__s__*", "key"]}})

    for value in ("the-first-key", "the-second-key"):
        key.write_text(value)
        assert [value[::-1] in live.use(tool) for tool in ("mcp__s__key", "key")] == [True, True]

    assert live.metric("pepe_tool_calls_total", tool="mcp__s__*", outcome="ok") == 2
    live.change(mcp={"s": None})
    pepe("plugin", "remove", "keyed")
    wait_until(lambda: not live.metric("pepe_workers"))
    assert "There is no tool" in live.use("mcp__s__key")


@pytest.mark.slow
def test_docker_may_come_later_and_sandbox_settings_apply(pepe, live, docker_api, docker_image, small_image):
    engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    link = Path(pepe.home.root.parent, "d")
    live.change(sandbox={"image": docker_image})
    live.start(env={"DOCKER_HOST": f"unix://{link}"})
    assert "No Docker engine" in live.use("bash", command="echo hi")

    link.symlink_to(engine)
    assert "Python" in live.use("bash", command="python3 -V")
    # What a restart of the engine does to a warm container.
    docker_api.remove_container(containers_of(pepe.home.root)[0], force=True)
    assert "Python" in live.use("bash", command="python3 -V")
    live.change(sandbox={"image": small_image})
    assert "not found" in live.use("bash", command="python3 -V")
    assert live.metric("pepe_containers") == 1
    live.process.terminate()
    assert (live.process.wait(), containers_of(pepe.home.root)) == (0, [])
