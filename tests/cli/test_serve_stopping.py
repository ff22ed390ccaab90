"""Stopping the installed command while it has turns, a worker and a container."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from support.engine import containers_of
from support.rig import untimed, write_plugin
from support.serving import start_server
from support.storage import sql
from support.waiting import alive, descendants, wait_until

PLUGIN = """
import os, time

def pid() -> int:
    "Its process."
    return os.getpid()

def hang(ctx) -> str:
    "Never answers."
    open(os.path.join(ctx.data_dir, "hanging"), "w").close()
    time.sleep(600)

tools = [pid, hang]
"""
TOOLS = ["pid", "hang", "bash"]


class Busy:
    """A server whose model does what the prompt names."""

    def __init__(self, pepe, scripted, image, drain_ms):
        self.home, self.release, self.clients = pepe.home, threading.Event(), ThreadPoolExecutor()
        write_plugin(pepe.home, "slow", PLUGIN)
        self.model = scripted(
            *[self._step] * 10,
            agents={"assistant": {"tools": TOOLS, "auto_approve": TOOLS, "trust_untrusted_content": True}},
            sandbox={"backend": "docker", "image": image},
            server={"drain_ms": drain_ms},
        )
        self.process, url = start_server(pepe)
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False)

    def _step(self, body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return " ".join(message["content"] for message in body["messages"] if message["role"] == "tool")
        return {
            "finish": lambda body: self.release.wait(60) and [call("pid"), call("bash", command="echo in a box")],
            "stream": Raw(sse(chunk(content="So far")), then="hang"),
            "plugin": call("hang"),
            "command": call("bash", command="touch sleeping; sleep 600"),
        }[untimed(last["content"])]

    def ask(self, prompt, **fields):
        body = {"model": "assistant", "messages": [{"role": "user", "content": prompt}], **fields}
        return self.clients.submit(self.http.post, "/v1/chat/completions", json=body)

    def stuck(self):
        """Returns the answers to come, and every process that the server has by then."""
        answers = [self.ask("plugin"), self.ask("command", user="ana"), self.ask("stream", stream=True)]
        # Not rglob, which fails on a folder that goes while it looks.
        wait_until(lambda: {"hanging", "sleeping"} <= {name for *_, names in os.walk(self.home.root) for name in names})
        children = descendants(self.process.pid)
        assert len(children) >= 2
        assert containers_of(self.home.root)
        return answers, children

    def ended(self):
        self.process.communicate()
        return self.process.returncode

    def outcomes(self):
        return [outcome for (outcome,) in sql(self.home, "SELECT outcome FROM traces ORDER BY outcome")]


@pytest.fixture
def busy(pepe, scripted, docker_image):
    made = []

    def busy(drain_ms):
        made.append(Busy(pepe, scripted, docker_image, drain_ms))
        return made[0]

    yield busy
    for server in made:
        server.process.kill()
        server.release.set()
        server.clients.shutdown()
        server.http.close()


@pytest.mark.slow
def test_sigterm_lets_a_turn_finish_with_its_worker_and_container_and_refuses_a_new_one(busy):
    server = busy(drain_ms=600_000)
    running = server.ask("finish")
    wait_until(lambda: server.model.requests)
    children = descendants(server.process.pid)
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: server.http.get("/health").status_code == 503)

    refused = server.ask("finish").result()
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "shutting_down")
    assert refused.headers["Retry-After"]
    server.release.set()
    answer = running.result().json()["choices"][0]["message"]["content"]
    assert ("in a box" in answer, "Error" in answer) == (True, False)
    assert (server.ended(), server.outcomes()) == (0, ["ok"])
    assert (bool(children), list(filter(alive, children)), containers_of(server.home.root)) == (True, [], [])


@pytest.mark.slow
def test_turns_past_drain_ms_are_cancelled_and_their_clients_told(busy):
    server = busy(drain_ms=50)
    (*whole, streamed), children = server.stuck()
    server.process.send_signal(signal.SIGTERM)

    for answer in whole:
        assert (answer.result().status_code, answer.result().json()["error"]["code"]) == (503, "shutting_down")
    frames = [json.loads(line[6:]) for line in streamed.result().text.splitlines() if line.startswith("data: {")]
    assert ("So far" in str(frames), frames[-1]["error"]["code"]) == (True, "shutting_down")
    assert (server.ended(), server.outcomes()) == (0, ["cancelled"] * 3)
    assert (list(filter(alive, children)), containers_of(server.home.root)) == ([], [])


def test_kill_9_leaves_no_worker_or_container_and_a_sound_database(busy):
    server = busy(drain_ms=600_000)
    answers, children = server.stuck()
    server.process.kill()

    assert all(isinstance(answer.exception(), httpx.TransportError) for answer in answers)
    wait_until(lambda: not any(map(alive, children)) and not containers_of(server.home.root))
    assert server.outcomes() == ["unfinished"] * 3
    assert sql(server.home, "PRAGMA integrity_check") == [("ok",)]
