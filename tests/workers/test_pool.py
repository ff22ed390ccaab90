import asyncio
import os
import signal
from pathlib import Path

import pytest

from support.waiting import alive, until

pytestmark = pytest.mark.anyio

CODE = """
import os, time
slot = "sandbox"
def run(program, argv, opts):
    open(f"{os.getpid()}.pid", "w").close()
    while program == "hold" and not os.path.exists("release"):
        time.sleep(0.01)
    return f"{os.getpid()} {os.getppid()}", 0
"""


@pytest.fixture
def ask(rig):
    rig.plugin("p", CODE, pin="sandbox")
    rig.configure(slot_on_failure={"sandbox": "error"})

    async def ask(program="now", **request):
        """The ids of the worker and of its launcher."""
        return tuple(map(int, (await rig.slot("sandbox", {"program": program}, **request)).value[0].split()))

    return ask


def working(rig):
    return [int(path.stem) for path in rig.data_dir("p").glob("*.pid")]


async def test_a_worker_is_reused_within_a_project_and_never_across(rig, ask):
    rig.configure(projects={"acme": {}})
    first = await ask()
    assert await ask() == first != await ask(project="acme")


async def test_calls_at_once_share_four_workers(rig, ask):
    calls = asyncio.gather(*(ask("hold") for _ in range(12)))
    await until(lambda: len(working(rig)) == 4)
    (rig.data_dir("p") / "release").touch()
    assert len(set(await calls)) == 4


@pytest.mark.slow
async def test_at_the_overall_limit_every_project_still_gets_its_turn(rig, ask):
    projects = [f"p{number}" for number in range(5)]
    rig.configure(workers={"max_total": 2}, projects={name: {} for name in projects})
    workers = await asyncio.gather(*(ask(project=project) for project in projects * 4))
    assert len(set(workers)) >= 5
    await until(lambda: sum(alive(pid) for pid, _ in set(workers)) <= 2)


async def test_an_idle_worker_is_ended(rig, ask):
    rig.configure(workers={"idle_ms": 50})
    worker, _ = await ask()
    await until(lambda: not alive(worker))
    assert (await ask())[0] != worker


async def test_cancelling_a_call_kills_its_worker_and_is_no_failure(rig, ask):
    task = asyncio.create_task(ask("hold"))
    [worker] = await until(lambda: working(rig))
    task.cancel()
    await until(lambda: not alive(worker))
    assert (await rig.status("sandbox")).failures == 0


async def test_a_call_in_progress_finishes_on_the_code_that_it_began_with(rig, ask):
    task = asyncio.create_task(ask("hold"))
    [old] = await until(lambda: working(rig))
    rig.plugin("p", CODE + "# edited")
    assert (await ask())[0] != old
    (rig.data_dir("p") / "release").touch()
    assert (await task)[0] == old
    await until(lambda: not alive(old))


async def test_a_killed_launcher_takes_its_workers_along_and_is_replaced(rig, ask):
    worker, launcher = await ask()
    handle = await rig.services.plugins.pool.launcher()
    os.kill(launcher, signal.SIGKILL)
    await until(lambda: not alive(worker) and handle.failure)
    assert (await ask())[1] != launcher
    assert not Path(handle.folder).exists()


async def test_a_worker_that_never_starts_is_killed_at_the_limit(rig):
    rig.plugin("p", "while True: pass", pin="memory")
    rig.configure(workers={"startup_ms": 200})
    assert (await rig.slot("memory", {"query": "q"})).plugin is None
    assert rig.of("fallback")[0].reason == "startup_timeout"


@pytest.mark.slow
async def test_crashes_leak_no_descriptors(rig):
    async def crash(times):
        for number in range(times):
            rig.plugin("p", f'import os\nslot = "memory"\ndef search(a, q, o): os._exit({number})', pin="memory")
            await rig.slot("memory", {"query": "q"})
        await rig.stored()

    await crash(3)
    before = len(os.listdir("/proc/self/fd"))
    await crash(30)
    await until(lambda: len(os.listdir("/proc/self/fd")) <= before + 8)
    assert [event.reason for event in rig.of("fallback")] == ["crash"] * 33
