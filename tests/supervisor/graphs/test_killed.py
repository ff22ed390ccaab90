"""`kill -9` on both sides of every write of a run, in every model call, and on both sides of every side effect."""

import asyncio
import itertools
import json
import os
import signal
import subprocess
import sys

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.graphs import recovery, runs
from support.graph_runs import TARGET, bash, imported, inbox, node, path
from support.rig import said

pytestmark = pytest.mark.anyio

# For each line it forks a process, which spares each its imports. That one starts a run and answers its question, or
# continues one, and kills itself at the given side of a write.
STARTER = """
import asyncio, itertools, json, os, signal, sys, time
import httpx, pepe.supervisor.graphs.arguments
from pepe.cli.options import config_file
from pepe.supervisor.core import supervisor
from pepe.supervisor.graphs import library, recovery, runs
from pepe.supervisor.store.graph_runs import GraphRuns

def doom(fatal):
    sides = itertools.count()
    def side():
        if next(sides) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
    def doomed(write):
        def written(*arguments):
            side()
            done = write(*arguments)
            while not done.done:
                time.sleep(0.001)
            side()
            return done
        return written
    GraphRuns.add, GraphRuns.change = doomed(GraphRuns.add), doomed(GraphRuns.change)

async def work(run_id):
    async with supervisor(config_file()) as services:
        if run_id:
            return await recovery.recover(services, run_id)
        graph = library.find(services, services.file.current().agent(), "work")
        run = await runs.start(services, graph, "", runs.Terms(allow=["bash"], deliver=sys.argv[1]))
        await runs.resume(services, run.id, "yes")

for line in sys.stdin:
    fatal, run_id = json.loads(line)
    if not (child := os.fork()):
        with open("pid", "w") as file:
            file.write(str(os.getpid()))
        doom(fatal)
        asyncio.run(work(run_id))
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def acting(effect):
    """A file named for one side of the effect makes the command kill the run's process there."""
    before, after = (f"rm {effect}-{side} 2>&- && kill -9 $(cat pid) && exit" for side in ("before", "after"))
    return f"{before}; echo {effect} >> log; {after}; true"


NODES = (
    node("draft", "agent", "verify", prompt="draft {{verify?}}"),
    node("verify", "verifier", prompt="verify {{draft}}", verdicts={"pass": "fan", "fail": "draft"}),
    node("fan", "parallel", "save", agent="assistant", tasks=["fan a", "fan b"]),
    bash("save", acting("save"), "ask"),
    node("ask", "human", "publish", ask="Publish?"),
    node("publish", "agent", prompt="publish {{draft}} {{ask}}"),
)
PATH = ["draft", "verify", "draft", "verify", "fan", "save", "ask", "publish"]
# By a prompt's first line: the step that it belongs to, and the reply.
REPLIES = {
    "draft (none yet)": (1, "one"),
    "verify one": (2, "fail"),
    "draft fail": (3, "two"),
    "verify two": (4, "pass"),
    "fan a": (5, "a"),
    "fan b": (5, "b"),
    "publish two yes": (8, call("bash", command=acting("publish"))),
    "acted": (8, "published"),
}


class Scene:
    def __init__(self, rig, starter, texts):
        self.rig, self.starter, self.texts = rig, starter, texts
        self.asked, self.fatal_prompt = [], None
        self.turns = itertools.count()

    def reply(self, body):
        prompt = "acted" if body["messages"][-1]["role"] == "tool" else said(body)[0].splitlines()[0]
        self.asked.append(prompt)
        if prompt == self.fatal_prompt:
            self.fatal_prompt = None
            os.kill(int((self.rig.workspace / "pid").read_text()), signal.SIGKILL)
        return REPLIES[prompt][1]

    async def killed(self, fatal_side=None, run_id=None):
        self.starter.stdin.write(json.dumps([fatal_side, run_id]).encode() + b"\n")
        status = int(await asyncio.to_thread(self.starter.stdout.readline))
        assert status in (0, signal.SIGKILL)
        return bool(status)

    async def finish(self):
        """As a server and a person would, and checks that nothing was repeated. Returns the decisions asked for."""
        services, log, decisions = self.rig.services, self.rig.workspace / "log", []
        run = runs.listed(services)[0]
        finished, self.asked = run.steps, []
        by_resume = next(self.turns) % 2 and run.status == "running"
        run = await (runs.resume if by_resume else recovery.recover)(services, run.id) or run
        while run.status == "waiting_human":
            answer = "yes"
            if run.waits_for == "decision":
                assert f"echo {run.node} >> log" in run.question
                answer = "skip published" if log.exists() and run.node in log.read_text() else "retry"
                decisions.append(answer)
            run = await runs.resume(services, run.id, answer)
        assert (run.status, run.output, path(self.rig, run)) == ("done", "published", PATH)
        assert log.read_text().split() == ["save", "publish"]
        # A worker's request can arrive after its process has died.
        asked = [prompt for prompt in self.asked if not prompt.startswith("fan") or finished >= 5]
        assert len(set(asked)) == len(asked)
        assert all(REPLIES[prompt][0] > finished for prompt in self.asked)
        # Only this process has the channel, so a delivery that the other got to make is on record as failed.
        assert self.texts[-1:] == ["published"] or (run.delivery == "failed" and not self.texts)
        log.unlink()
        self.texts.clear()
        return decisions


@pytest.fixture
async def scene(rig, monkeypatch):
    rig.agent(tools=["bash"])
    await imported(rig, *NODES)
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    environment = {**os.environ, "PEPE_HOME": str(rig.home.root)}
    command = [sys.executable, "-Pc", STARTER, TARGET]
    with subprocess.Popen(command, cwd=rig.workspace, env=environment, bufsize=0, **pipes) as starter:
        scene = Scene(rig, starter, inbox(monkeypatch))
        rig.script(*[scene.reply] * 1000)
        yield scene


@pytest.mark.slow
async def test_a_kill_on_either_side_of_any_write_repeats_nothing(scene):
    decisions, side = [], 1
    while await scene.killed(side):
        decisions += await scene.finish()
        side += 1
    # The start, 8 steps, 2 marks, the question, and the settling of 2 reports.
    assert side == 2 * 14
    assert decisions == ["retry", "skip published"] * 2


async def test_a_kill_inside_any_step_repeats_nothing(scene):
    for prompt in REPLIES:
        scene.fatal_prompt = prompt
        assert await scene.killed()
        assert await scene.finish() == (["skip published"] if prompt == "acted" else [])
    for effect, side in itertools.product(("save", "publish"), ("before", "after")):
        (scene.rig.workspace / f"{effect}-{side}").touch()
        assert await scene.killed()
        assert await scene.finish() == ["retry" if side == "before" else "skip published"]


@pytest.mark.slow
async def test_a_run_is_not_continued_after_its_third_death_in_one_step(scene):
    run_id = None
    for _ in range(3):
        scene.fatal_prompt = "verify one"
        assert await scene.killed(run_id=run_id)
        ((run_id, _),) = recovery.abandoned(scene.rig.services)
    assert "died 3 times at node verify" in (await recovery.recover(scene.rig.services, run_id)).question
    assert scene.asked == ["draft (none yet)", *["verify one"] * 3]
