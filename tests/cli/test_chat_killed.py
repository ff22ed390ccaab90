"""`kill -9` at random moments of `pepe chat`, again and again in one session."""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time

import pytest

from pepe.supervisor.demo.scripted_model import call

KILLS = int(os.environ.get("PEPE_TEST_KILLS", "40"))
# It forks the command for each line that it reads, which spares each run its imports.
STARTER = """
import os, sys
import pepe.cli.chat, pepe.cli.main, httpx
sys.argv = ["pepe", "chat", "--session", "k", "--allow", "bash"]
while os.read(0, 1):
    if not (child := os.fork()):
        os.dup2(os.open("../messages", os.O_RDONLY), 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        pepe.cli.main.main()
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.slow
def test_a_session_resumes_after_each_kill_and_no_call_runs_twice_or_unrecorded(pepe, scripted):
    chance, numbers, asked = random.Random(5), itertools.count(), threading.Semaphore(0)

    def step(body):
        asked.release()
        if body["messages"][0]["content"].startswith("You condense"):
            return "THE SUMMARY"
        if body["messages"][-1]["role"] == "tool":
            return "done " * 20
        return [call("bash", command=f"echo ran-{next(numbers)} | tee -a log") for _ in range(2)]

    model = scripted(*[step] * 100 * KILLS, agents={"assistant": {"tools": ["bash"]}})
    pepe.configure({**pepe.config, "models": {"main": {**pepe.config["models"]["main"], "context_window": 3000}}})
    (pepe.folder.parent / "messages").write_text("work\n" * 500)
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    environment = {**os.environ, "PEPE_HOME": str(pepe.home.root)}
    with subprocess.Popen(
        [sys.executable, "-Pc", STARTER], cwd=pepe.folder, env=environment, bufsize=0, **pipes
    ) as fork:
        for _ in range(KILLS):
            fork.stdin.write(b".")
            child = int(fork.stdout.readline())
            try:
                for _ in range(requests := chance.choice([0, 1, 1, 1, 2, 3])):
                    assert asked.acquire(timeout=60), "the session did not resume"
                time.sleep(chance.uniform(0, 0.03 if requests else 0.15))
            finally:
                os.kill(child, signal.SIGKILL)
            assert int(fork.stdout.readline()) == signal.SIGKILL, "it had ended by itself"
            while asked.acquire(blocking=False):
                pass
    assert pepe("chat", "--session", "k", "--allow", "bash", stdin="finish").stdout.startswith("done")
    _, *stored = map(json.loads, pepe("session", "export", "k", "--format", "jsonl").stdout.splitlines())
    calls = [made for entry in stored for made in entry["tool_calls"]]
    results = [entry for entry in stored if entry["role"] == "tool"]
    ran = (pepe.folder / "log").read_text().split()
    assert len(set(ran)) == len(ran)
    assert set(ran) <= set(re.findall(r"ran-\d+", str(calls)))
    assert [made["id"] for made in calls] == [result["tool_call_id"] for result in results]
    sent = {each["content"] for body in model.requests for each in body["messages"] if each["role"] == "tool"}
    assert sent <= {result["text"] for result in results}
    assert any("interrupted" in text for text in sent)
    assert "compaction" in {entry["role"] for entry in stored}
