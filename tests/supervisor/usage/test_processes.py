"""Several supervisors on one home."""

import asyncio
import sys

import pytest

from pepe.supervisor.demo.scripted_model import Raw
from pepe.supervisor.usage import periods
from support.usage import ONE, PRICES, caps, costing, sql, standing
from support.waiting import until

pytestmark = pytest.mark.anyio

CROWD = """
import asyncio, sys
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

async def main():
    async with supervisor(ConfigFile(Home.from_environment())) as services:
        print("ready", flush=True)
        sys.stdin.readline()
        requests = [TurnRequest("go", project=name, from_customer=True) for name in ("default", "acme") * 10]
        ends = await asyncio.gather(*(run_turn(services, request) for request in requests), return_exceptions=True)
        print(*(type(end).__name__ for end in ends))

asyncio.run(main())
"""


@pytest.mark.slow
async def test_both_caps_hold_across_processes(rig):
    rig.script(*[costing(1)] * 60, **PRICES)
    rig.configure(projects={"default": {"budget": 4.5}, "acme": {"message_limit": 7}})
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    crowd = [await asyncio.create_subprocess_exec(sys.executable, "-c", CROWD, **pipes) for _ in range(3)]
    for process in crowd:
        await process.stdout.readline()
    said = await asyncio.gather(*(process.communicate(b"go\n") for process in crowd))
    ends = [end for output, _ in said for end in output.decode().split()]
    assert (ends[::2].count("TurnResult"), ends[1::2].count("TurnResult"), ends.count("CapReached")) == (5, 7, 48)
    assert (standing(rig).spent.amount, standing(rig, "acme").messages.amount) == (5 * ONE, 7)
    assert len(rig.model.requests) == 12


@pytest.mark.slow
async def test_the_hold_of_a_killed_process_lapses(rig, pepe, monkeypatch):
    rig.script(Raw([], then="hang"), "mine", **PRICES)
    caps(rig, budget=0.5)
    other = pepe.start("run", "go")
    await until(lambda: rig.model.requests)
    other.kill()
    turn = asyncio.create_task(rig.run())
    await until(lambda: [event for event in rig.of("notice") if "Waiting" in event.text])
    assert len(rig.model.requests) == 1
    [hold] = sql(rig.home, "SELECT expires FROM holds")
    monkeypatch.setattr(periods, "now", lambda: hold["expires"])
    assert (await turn).content == "mine"
