"""A real file system that fills up under `pepe serve`."""

import errno
import shutil
import subprocess

import httpx
import pytest

from pepe.protocol.limits import MIB
from pepe.supervisor.demo.scripted_model import call
from support.serving import start_server
from support.storage import sql


@pytest.fixture
def small_disk(home, pepe):
    """The home, on a tmpfs of its own."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=192m,mode=700", "tmpfs", home.make(home.root)]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    yield home.root
    pepe.stop_all()
    subprocess.run(["umount", "--lazy", home.root], check=True)


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):  # noqa: PT012
        while True:
            file.write(bytes(MIB))


@pytest.mark.slow
def test_a_full_disk_stops_turns_loses_nothing_and_pruning_mends_it_without_a_restart(small_disk, pepe, scripted):
    def fill_and_call(body):
        fill(small_disk / "filler")
        return call("write_file", path="made.txt", content="x" * MIB)

    agents = {"assistant": {"tools": ["write_file"], "auto_approve": ["write_file"]}}
    model = scripted("first", fill_and_call, "again", agents=agents, sandbox={"backend": "docker"})
    config, (server, url) = pepe.home.config.read_bytes(), start_server(pepe)

    def ask(**fields):
        body = {"model": "assistant", "messages": [{"role": "user", "content": "go"}], **fields}
        return httpx.post(f"{url}/v1/chat/completions", json=body, trust_env=False, timeout=60, verify=False)

    assert ask(user="ana").status_code == 200
    for number in range(16):
        sql(pepe.home, f"INSERT INTO traces VALUES ({number}, '', '', '', '', '', '', 1, 1, 'ok', '', NULL)")
        sql(pepe.home, f"INSERT INTO trace_events VALUES ({number}, 1, 0, hex(zeroblob({2 * MIB})))")

    for refused in (ask(), ask(), ask(user="ana", stream=True)):
        assert (refused.status_code, refused.json()["error"]["code"]) == (507, "disk_full")
    assert len(model.requests) == 2
    assert sql(pepe.home, "SELECT count(*) FROM ledger") == [(2,)]
    assert sql(pepe.home, "SELECT count(*) FROM traces WHERE outcome = 'error' AND reason LIKE '%is full%'") == [(3,)]
    assert not list(small_disk.rglob("made.txt"))
    # Clients that keep trying use up all that turns may have of the reserve.
    large = [{"role": "user", "content": "word " * (MIB // 2)}]
    assert {ask(messages=large).status_code for _ in range(6)} == {507}
    assert (shutil.disk_usage(small_disk).free < MIB, len(model.requests)) == (True, 2)

    assert pepe.json("prune", "--traces-days", "1")["traces"]["count"] == 16
    assert ask(user="ana").json()["choices"][0]["message"]["content"] == "again"
    assert model.requests[-1]["messages"][2]["content"] == "first"

    fill(small_disk / "filler")
    assert "No space left" in pepe("agent", "set", "assistant", "description", "new", status=2).stderr
    server.terminate()
    server.communicate()
    assert (server.returncode, pepe.home.config.read_bytes()) == (0, config)
    assert sql(pepe.home, "PRAGMA integrity_check") == [("ok",)]
