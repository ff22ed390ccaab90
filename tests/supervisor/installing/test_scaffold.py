import runpy

import pytest

from pepe.protocol.errors import UsageError
from pepe.protocol.slots import SLOTS
from pepe.supervisor.checks.testing import Runtime
from pepe.supervisor.installing.scaffold import scaffold


@pytest.mark.parametrize("slot", [*SLOTS, None])
def test_a_new_plugin_passes_its_own_test(tmp_path, slot):
    scaffold(tmp_path / "my-plugin", slot)
    written = runpy.run_path(str(tmp_path / "my-plugin" / "test_my_plugin.py"))
    (test,) = (value for name, value in written.items() if name.startswith("test_"))
    with Runtime() as runtime:
        test(runtime)


@pytest.mark.parametrize("name", ["bash", "class", "2fa", "tools"])
def test_a_tool_gets_a_name_that_it_can_have(tmp_path, name):
    scaffold(tmp_path / name, None)
    (tool,) = runpy.run_path(str(tmp_path / name / "plugin.py"))["tools"]
    assert (tool.__name__, tool("a b")) == (f"run_{name}_tool", 2)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "p").mkdir()
    with pytest.raises(UsageError, match="exists already"):
        scaffold(tmp_path / "p", "memory")


def test_a_new_channel_passes_its_own_test(tmp_path):
    scaffold(tmp_path / "chat", None, channel=True)
    with Runtime() as runtime:
        runpy.run_path(str(tmp_path / "chat" / "test_chat.py"))["test_only_the_platform_is_let_in"](runtime)
