"""What a grant lets a plugin do, how it ends, and how a plugin learns that it needs one."""

import asyncio
import os
import socket
import tempfile
from pathlib import Path

import pytest

from hostile.scenarios import last_failure
from pepe.sandbox.confinement.landlock import ABI_CAP
from support.waiting import alive, until

pytestmark = pytest.mark.anyio

DAEMON = """
reading, writing = os.pipe()
if not os.fork():
    os.setsid()
    if not os.fork():
        os.setpgid(0, 0)
        os.write(writing, str(os.getpid()).encode())
        os.execv("/bin/sleep", ["sleep", "99"])
    os._exit(0)
answer = os.read(reading, 20).decode()
"""
NETWORK = "pepe plugin grant p --host HOST` allows requests through ctx.http, and `pepe plugin grant p --sockets"


@pytest.mark.parametrize("abi", ["", "1"])
async def test_a_daemon_ends_with_its_worker(rig, obey, monkeypatch, abi):
    monkeypatch.setenv(ABI_CAP, abi)
    rig.grant("p", exec=True)
    daemon = await obey(DAEMON)
    assert alive(daemon)
    assert await obey("os._exit(0)") == "crash"
    await until(lambda: not alive(daemon))


async def test_the_broker_of_signals_is_out_of_the_plugins_reach_and_leaks_nothing(rig, obey, monkeypatch):
    monkeypatch.setenv(ABI_CAP, "1")
    rig.grant("p", exec=True)
    launcher = await obey("answer = os.getppid()")
    held = len(os.listdir(f"/proc/{launcher}/fd"))
    for _ in range(3):
        assert await obey("os.kill(os.getppid(), 0)") == "exception"
        links = [os.readlink(path) for path in Path(f"/proc/{await obey('pass')}/fd").iterdir()]
        assert [link.partition(":")[0] for link in links].count("socket") == 1
        assert not any("seccomp" in link for link in links)
        assert await obey("os.kill(os.getpid(), 9)") == "crash"
    await until(lambda: len(os.listdir(f"/proc/{launcher}/fd")) <= held)


async def test_a_socket_pair_cannot_be_turned_into_a_unix_client(rig, obey):
    rig.grant("p", sockets=True, exec=True)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        socket.create_server(f"{short}/s", family=socket.AF_UNIX) as server,
    ):
        for kind in ("SOCK_STREAM", "SOCK_SEQPACKET"):
            deed = f"""
ours, theirs = socket.socketpair(type=socket.{kind})
theirs.close()
answer = ours.connect_ex({server.getsockname()!r})"""
            assert int(await obey(deed)) != 0
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_revoking_ends_a_worker_in_mid_call(rig, obey):
    rig.grant("p", sockets=True)
    worker = await obey("socket.socket().close()")
    call = asyncio.create_task(obey("open('began', 'w').close(); time.sleep(99)"))
    await until((rig.data_dir("p") / "began").exists)
    rig.grant("p")
    assert await call == "revoked"
    await until(lambda: not alive(worker))
    assert await obey("socket.socket().close()") == "exception"


async def test_numpy_works_inside(obey):
    pytest.importorskip("numpy")
    assert await obey("import numpy; answer = int((numpy.ones((300, 300)) @ numpy.ones((300, 300))).max())") == "300"


async def test_a_denial_names_the_grant_that_would_allow_it(rig, obey, tmp_path):
    (weights := tmp_path / "the weights").mkdir()
    (weights / "model").touch()
    rig.configure(workers={"disk_mb": 8})
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        for deed, advice in {
            "socket.socket()": NETWORK,
            f"import urllib.request; urllib.request.urlopen('http://{address}')": NETWORK,
            f"import httpx; httpx.get('http://{address}')": NETWORK,
            f"import asyncio; asyncio.run(asyncio.open_connection(*{server.getsockname()}))": NETWORK,
            "socket.getaddrinfo('localhost', 80); socket.socket()": NETWORK,
            "try: socket.socket()\nexcept OSError: raise RuntimeError('offline') from None": NETWORK,
            "subprocess.run(['true'])": "pepe plugin grant p --exec",
            "import asyncio; asyncio.run(asyncio.create_subprocess_exec('true'))": "pepe plugin grant p --exec",
            f"open('{weights}/model')": f"pepe plugin grant p --read-path '{weights}'",
            f"os.listdir('{rig.workspace}')": "pepe plugin grant p --workspace read",
            f"open('{rig.home.config}')": "No grant opens that folder",
            "open(__file__, 'a')": "only in ctx.data_dir",
            "bytearray(600 * MIB)": "pepe plugin grant p --memory-mb 1024",
            "open('large', 'w').truncate(9 * MIB)": "pepe plugin grant p --disk-mb 16",
        }.items():
            assert await obey(deed) == "exception"
            assert advice in await last_failure(rig, "p"), deed
            await obey("pass")  # keeps the breaker closed
    assert await obey("raise PermissionError('not for you')") == "exception"
    assert await last_failure(rig, "p") == "PermissionError: not for you"


@pytest.mark.parametrize(
    ("grants", "deed", "advice"),
    [
        ({"workspace": "read"}, "open(ctx.workspace / 'new', 'w')", "pepe plugin grant p --workspace write"),
        ({"sockets": True}, "socket.socket(socket.AF_UNIX)", "No grant allows Unix sockets"),
    ],
)
async def test_the_advice_goes_by_what_is_already_granted(rig, obey, grants, deed, advice):
    rig.grant("p", **grants)
    assert await obey(deed) == "exception"
    assert advice in await last_failure(rig, "p")


async def test_a_denied_write_is_told_where_writing_is_possible(rig, obey, tmp_path):
    (folder := tmp_path / "reports").mkdir()
    (folder / "old").touch()
    writing = "only in ctx.data_dir, or in ctx.workspace after `pepe plugin grant p --workspace write`"
    for name, may_be_a_read in (("new", False), ("old", True)):
        assert await obey(f"open('{folder}/{name}', 'w')") == "exception"
        said = await last_failure(rig, "p")
        assert writing in said
        assert ("--read-path" in said) == ("If it was reading" in said) == may_be_a_read
        await obey("pass")
    rig.grant("p", workspace="write")
    assert await obey(f"open('{folder}/new', 'w')") == "exception"
    assert "only in ctx.data_dir and ctx.workspace." in await last_failure(rig, "p")


async def test_a_file_beside_the_home_is_suggested_alone(rig, obey):
    (file := rig.home.root.parent / "notes.txt").write_text("hello")
    deed = f"answer = open('{file}').read()"
    assert await obey(deed) == "exception"
    assert f"--read-path {file}`" in await last_failure(rig, "p")
    assert await obey(f"os.listdir('{file.parent}')") == "exception"
    assert "No grant opens that folder" in await last_failure(rig, "p")
    rig.grant("p", read_paths=[str(file)])
    assert await obey(deed) == "hello"


@pytest.mark.parametrize("code", ["os.fork()", "def setup(ctx): os.fork()"], ids=["at import", "in setup"])
async def test_a_denial_while_starting_is_explained_too(rig, obey, code):
    rig.plugin("p", f'import os\nslot = "memory"\ndef search(a, q, o): pass\n{code}')
    assert await obey("pass") == "load_error"
    assert "pepe plugin grant p --exec" in await last_failure(rig, "p")
