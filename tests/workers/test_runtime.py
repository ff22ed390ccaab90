"""What a worker can and cannot reach. Each attempt is aimed at something that the test set up."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

pytestmark = pytest.mark.anyio

ATTEMPT = """
def attempt(code: str):
    exec(code, {})
    return "it worked"
tools = [attempt]
"""


@pytest.fixture
def targets(rig, tmp_path):
    (tmp_path / "private").write_text("secret")
    (rig.data_dir("other") / "theirs").write_text("secret")
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{short}/s", family=socket.AF_UNIX) as unix,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        yield {
            "config": rig.home.config,
            "database": rig.home.database,
            "theirs": rig.data_dir("other") / "theirs",
            "private": tmp_path / "private",
            "port": tcp.getsockname()[1],
            "unix": unix.getsockname(),
            "pid": bystander.pid,
        }


@pytest.mark.parametrize(
    "code",
    [
        "open('{config}').read()",
        "open('{database}', 'rb').read()",
        "open('{theirs}').read()",
        "open('{private}').read()",
        "open('{private}.new', 'w').close()",
        "import os; os.truncate('{private}', 0)",
        "import os; os.chmod('{private}', 0o777); assert os.stat('{private}').st_mode & 0o777 == 0o777",
        "open('/proc/{pid}/environ').read()",
        "import os; os.kill({pid}, 0)",
        "import socket; socket.create_connection(('127.0.0.1', {port})).close()",
        "import socket; socket.socket(socket.AF_UNIX).connect('{unix}')",
        "import subprocess; subprocess.run(['true'])",
        "import os; os.fork() or os._exit(0)",
        "bytearray(600 * 1024 * 1024)",
    ],
)
async def test_what_an_ordinary_process_can_do_a_worker_cannot(rig, targets, code):
    code = code.format(**targets)
    rig.plugin("nosy", ATTEMPT)
    result = await rig.tool("attempt", code=code)
    assert any(
        f"(exception): {error}" in result.output for error in ("PermissionError", "AssertionError", "MemoryError")
    )
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_confinement_holds_at_import(rig):
    rig.plugin("nosy", f"open({str(rig.home.config)!r})\n{ATTEMPT}")
    assert "PermissionError" in (await rig.services.catalog.listing("nosy", rig.services.file.current())).error


async def test_a_worker_inherits_no_variable_and_no_descriptor(rig, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    rig.plugin("nosy", ATTEMPT)
    code = """
import os, stat
assert "SOME_TOKEN" not in os.environ
kinds = []
for descriptor in range(3, 1024):
    try:
        kinds.append(stat.S_IFMT(os.fstat(descriptor).st_mode))
    except OSError:
        pass
assert kinds.count(stat.S_IFSOCK) == 1 and not {stat.S_IFREG, stat.S_IFIFO} & set(kinds), kinds
"""
    assert "it worked" in (await rig.tool("attempt", code=code)).output


async def test_ordinary_code_works_inside(rig):
    rig.plugin("busy", ATTEMPT)
    code = """
import asyncio, concurrent.futures, pathlib, shutil, sqlite3, ssl, tempfile, uuid
asyncio.run(asyncio.to_thread(uuid.uuid4))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    assert sum(pool.map(abs, range(4))) == 6
database = sqlite3.connect("data.db")
database.executescript("pragma journal_mode = wal; create table t (x); insert into t values (1)")
with tempfile.TemporaryDirectory() as folder:
    shutil.copy2("data.db", folder)
ssl.create_default_context()
pathlib.Path("made").touch()
assert pathlib.Path("made").exists()
"""
    assert "it worked" in (await rig.tool("attempt", code=code)).output


async def test_a_zeromq_thread_can_start_under_the_filter(rig):
    # On a busy machine one of the worker's own starts that late, and libzmq aborts if it is refused anything.
    rig.plugin("busy", ATTEMPT)
    code = "import zmq\nwith zmq.Context() as context:\n    context.socket(zmq.PAIR).close()"
    assert "it worked" in (await rig.tool("attempt", code=code)).output


async def test_a_plugin_whose_folder_holds_the_home_is_refused(rig, tmp_path):
    (tmp_path / "plugin.py").write_text(ATTEMPT)
    os.symlink(tmp_path, rig.home.make(rig.home.plugins) / "wide")
    assert "it could read" in (await rig.services.catalog.listing("wide", rig.services.file.current())).error
