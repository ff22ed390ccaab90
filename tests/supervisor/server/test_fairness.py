"""A project that takes all it can of the workers or the threads does not stop another."""

import asyncio
import threading

import pytest

from pepe.supervisor.privacy.redactor import Redactor
from pepe.supervisor.server import threads
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

HANGS = """
import os, time
slot = "memory"
def search(agent_name, query, opts):
    if query == "hang":
        open(f"{os.getpid()}.pid", "w").close()
        time.sleep(600)
    return [{"file": "MEMORY.md", "entry": str(os.getpid())}]
"""


async def test_plugins_that_hang_in_every_worker_they_can_get_leave_one_for_another_project(rig):
    rig.plugin("p", HANGS, pin="memory")
    rig.configure(projects={"greedy": {}}, workers={"max_total": 10, "max_per_plugin": 20})
    rig.configure(slot_timeouts_ms={"memory": 600_000})
    hung = [asyncio.create_task(rig.slot("memory", {"query": "hang"}, project="greedy")) for _ in range(14)]
    try:
        await until(lambda: len(list(rig.data_dir("p", "greedy").glob("*.pid"))) >= 9)
        async with asyncio.timeout(30):
            first = await rig.slot("memory", {"query": "tea"})
            # More of its calls must not cost the other its warm worker, either.
            hung.append(asyncio.create_task(rig.slot("memory", {"query": "hang"}, project="greedy")))
            answers = [await rig.slot("memory", {"query": "tea"}) for _ in range(3)]
        assert first.plugin == "p"
        assert answers == [first] * 3
        assert alive(int(first.value[0]["entry"]))
        assert not any(task.done() for task in hung)
    finally:
        for task in hung:
            task.cancel()
        await asyncio.wait(hung)


@pytest.mark.slow
async def test_redaction_that_takes_every_thread_it_can_get_does_not_stop_another_project(rig, served, monkeypatch):
    many, begun, finish, mask = 2 * threads.TOTAL, [], threading.Event(), Redactor.mask

    def slow(self, texts):
        begun.append(self)
        finish.wait()
        return mask(self, texts)

    def start(project):
        config = rig.services.file.current()
        turn = run_turn(rig.services, TurnRequest("Write to ann@example.com", project=project))
        return served.site.turns.start(config, config.project(project), turn)

    monkeypatch.setattr(Redactor, "mask", slow)
    rig.script(*["ok"] * (many + 1))
    rig.configure(projects={"greedy": {"default_hooks": ["pii_redact"]}})
    greedy = [start("greedy") for _ in range(many)]
    try:
        async with asyncio.timeout(30):
            await until(lambda: len(begun) >= threads.PER_TENANT)
            assert (await start(None)).content == "ok"
        assert len(begun) == threads.PER_TENANT
    finally:
        finish.set()
    assert [result.content for result in await asyncio.gather(*greedy)] == ["ok"] * many


def test_jobs_that_wait_for_a_thread_can_fail_be_cancelled_and_outlast_a_shutdown():
    pool, finish, ran = threads.Threads(), threading.Event(), []
    for _ in range(threads.PER_TENANT):
        pool.submit(finish.wait)
    cancelled, failing, last = pool.submit(ran.append, 1), pool.submit(int, "x"), pool.submit(int, "7")
    assert cancelled.cancel()
    pool.shutdown(wait=False)
    finish.set()
    pool.shutdown()
    assert (ran, type(failing.exception(0)), last.result(0)) == ([], ValueError, 7)
