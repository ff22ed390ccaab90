"""What a worker starts with. tests/hostile has what it cannot reach."""

import os

import pytest

pytestmark = pytest.mark.anyio

ATTEMPT = """
def attempt(code: str):
    exec(code, {})
    return "it worked"
tools = [attempt]
"""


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


async def test_a_zeromq_thread_can_start_under_the_filter(rig):
    # On a busy machine one of the worker's own starts that late, and libzmq aborts if it is refused anything.
    rig.plugin("busy", ATTEMPT)
    code = "import zmq\nwith zmq.Context() as context:\n    context.socket(zmq.PAIR).close()"
    assert "it worked" in (await rig.tool("attempt", code=code)).output


async def test_a_plugin_whose_folder_holds_the_home_is_refused(rig, tmp_path):
    (tmp_path / "plugin.py").write_text(ATTEMPT)
    os.symlink(tmp_path, rig.home.make(rig.home.plugins) / "wide")
    assert "it could read" in (await rig.services.catalog.listing("wide", rig.services.file.current())).error


async def test_a_worker_has_a_neutral_user_name(rig, monkeypatch):
    monkeypatch.setenv("LOGNAME", "operator")
    rig.plugin("who", ATTEMPT)
    code = "import getpass, os\nassert getpass.getuser() == os.environ['USER'] == os.environ['LOGNAME'] == 'pepe'"
    assert "it worked" in (await rig.tool("attempt", code=code)).output
