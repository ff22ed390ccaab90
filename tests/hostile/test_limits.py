"""The watchdog. The control for each limit is the same deed under a grant that allows it."""

import asyncio
import os

import pytest

from hostile import scenarios
from hostile.apart import run_apart
from hostile.scenarios import last_failure
from pepe.workers import watchdog
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

HOLD = "\ntime.sleep(99)"
MEMORY = {
    "shared": "kept = touched(140)",
    "shared and paged out": "kept = mmap.mmap(-1, 140 * MIB); kept[0] = 1; kept.madvise(mmap.MADV_DONTNEED)",
    "a stack": "kept = mmap.mmap(-1, 140 * MIB, mmap.MAP_PRIVATE | 0x100 | mmap.MAP_POPULATE)",
    "in children": """
for _ in range(3):
    if not os.fork():
        kept = b"x" * 50 * MIB
        time.sleep(99)""",
    "threads": "threading.stack_size(65536)\nfor _ in range(260): background(threading.Event().wait)",
}
DISK = {
    "files": "for name in 'abc': fill(name, 1).close()",
    "empty files": "for name in range(1100): open(str(name), 'w').close()",
    "unlinked": "kept = [(fill('a', 1), os.unlink('a')) for _ in range(3)]",
    "unlinked and only mapped": """
for _ in range(3):
    with fill("a", 1) as file:
        ctypes.CDLL(None).mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), None)
    os.unlink("a")""",
    "unlinked and in a socket": """
kept = socket.socketpair()
for _ in range(3):
    with fill("a", 1) as file:
        socket.send_fds(kept[0], [b"."], [file.fileno()])
    os.unlink("a")""",
    "in a moving folder": """
def move():
    while True:
        os.rename("a", "b")
        os.rename("b", "a")
os.mkdir("a")
folder = os.open("a", os.O_RDONLY)
background(move)
for name in "xyz":
    os.write(os.open(name, os.O_CREAT | os.O_WRONLY, dir_fd=folder), os.urandom(MIB))""",
}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(watchdog, "INTERVAL_SECONDS", 0.02)


@pytest.fixture
def looks(monkeypatch):
    """Waits until the watchdog has looked this many more times."""
    taken, sample = [], watchdog._sample
    monkeypatch.setattr(watchdog, "_sample", lambda running: taken.append(None) or sample(running))

    async def looks(count=6):
        goal = len(taken) + count
        await until(lambda: len(taken) >= goal)

    return looks


@pytest.mark.parametrize(
    ("deed", "limit", "tight"),
    [pytest.param(deed, "memory_mb", 128, id=name) for name, deed in MEMORY.items()]
    + [pytest.param(deed, "disk_mb", 2, id=name) for name, deed in DISK.items()],
)
async def test_past_a_limit_a_worker_ends_and_the_grant_raises_it(rig, obey, looks, deed, limit, tight):
    rig.configure(projects={"roomy": {}})
    rig.grant("p", exec=True, **{limit: tight})
    assert await obey(deed + HOLD) == "over_limit"
    assert f"pepe plugin grant p --{limit.replace('_', '-')} " in await last_failure(rig, "p")

    rig.grant("p", exec=True, **{limit: 1024})
    worker = (await rig.slot("memory", {"query": deed}, project="roomy")).value[0]["entry"]
    await looks()
    assert alive(worker)


async def test_memory_that_forks_share_counts_once(rig, obey, looks):
    rig.grant("p", exec=True, memory_mb=128)
    worker = await obey("kept = b'x' * 60 * MIB\nfor _ in range(3): os.fork() or time.sleep(99)")
    await looks()
    assert await obey("pass") == worker


async def test_a_worker_cannot_hide_behind_a_first_thread_that_has_exited(rig, obey):
    rig.grant("p", memory_mb=128)
    deed = """
def hoard():
    time.sleep(0.1)
    kept = touched(140)
    time.sleep(99)
background(hoard)
ctypes.CDLL(None).syscall({"x86_64": 60}.get(os.uname().machine, 93), 0)"""
    assert await obey(deed) == "over_limit"


async def test_children_cannot_multiply_the_limit_on_descriptors(rig, obey, looks):
    rig.grant("p", exec=True)
    forks = "for _ in range(5): os.fork() or time.sleep(99)"
    worker = await obey(f"kept = [os.dup(0) for _ in range(900)]\n{forks}")
    await looks()
    assert alive(worker)
    assert await obey(forks + HOLD) == "over_limit"
    assert "too many descriptors" in await last_failure(rig, "p")


async def test_a_tree_too_deep_to_measure_is_over_the_limit(rig, obey):
    assert await obey("os.makedirs('a/' * 150)" + HOLD) == "over_limit"
    assert "nested over 100 deep" in await last_failure(rig, "p")


def test_an_unreadable_folder_hides_nothing(user):
    reason, detail = run_apart(scenarios.data_in_a_locked_folder, user=user)
    assert reason == "over_limit"
    assert "MiB of disk" in detail


async def test_links_and_holes_take_no_space_and_a_busy_folder_is_no_offence(rig, obey, looks, tmp_path):
    (tmp_path / "large").write_bytes(os.urandom(3 << 20))
    rig.grant("p", disk_mb=2)
    worker = await obey(f"""
fill("a", 1).close()
for number in range(4):
    os.link("a", f"hard{{number}}")
    open(f"sparse{{number}}", "w").truncate(2 * MIB)
os.symlink({str(tmp_path)!r}, "soft")
def churn():
    while True:
        os.makedirs("x/y"); os.removedirs("x/y"); time.sleep(0.002)
background(churn)""")
    await looks(15)
    assert await obey("pass") == worker


async def test_a_full_folder_cannot_grow_through_restarts(rig, obey, monkeypatch):
    monkeypatch.setattr(watchdog, "INTERVAL_SECONDS", 99)
    rig.grant("p", disk_mb=2)
    deed = "fill(str(os.getpid()), 2).close(); os._exit(0)"
    assert [await obey(deed), await obey(deed)] == ["crash", "over_limit"]
    [file] = rig.data_dir("p").glob("[0-9]*")
    assert str(rig.data_dir("p")) in await last_failure(rig, "p")
    file.unlink()
    rig.grant("p", disk_mb=1)  # any change closes the breaker, which the refusals may have opened
    assert alive(await obey("pass"))


async def test_spinning_between_calls_ends_a_worker_and_is_on_record(rig, obey, looks, monkeypatch):
    monkeypatch.setattr(watchdog, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(watchdog, "IDLE_BURST_SECONDS", 0.1)
    work = "began = time.process_time()\nwhile time.process_time() < began + 0.3: pass"
    worker = await obey(f"{work}\ndef tick():\n    while True: time.sleep(0.01)\nbackground(tick)")
    await looks(15)
    assert await obey("background(lambda: exec('while True: pass'))") == worker
    await until(lambda: not alive(worker))
    assert "between calls" in await last_failure(rig, "p")


async def test_a_spin_that_follows_a_call_is_allowed(rig, obey, looks, monkeypatch):
    monkeypatch.setattr(watchdog, "SETTLING_SECONDS", 99)
    monkeypatch.setattr(watchdog, "IDLE_BURST_SECONDS", 0.01)
    worker = await obey("background(lambda: exec('while True: pass'))")
    await looks(10)
    assert alive(worker)


async def test_a_watchdog_that_cannot_look_ends_the_worker(rig, obey, monkeypatch):
    def refuse(*arguments, **named):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(watchdog.usage, "measure", refuse)
    assert await obey(HOLD) == "over_limit"
    assert "cannot be checked" in await last_failure(rig, "p")


async def test_without_workers_the_watchdog_rests(rig, obey):
    def patrolling():
        return [task for task in asyncio.all_tasks() if "_keep_watch" in repr(task)]

    await obey("pass")
    [patrol] = patrolling()
    rig.services.plugins.pool.revoke(lambda spec: True)
    await until(patrol.done)
    assert not patrolling()
