"""Most tests fork their commands. These check that a fork stands for the executable, and what a fork would hide."""

import shutil
import subprocess
import sys

import pytest

from support.cli import Pepe

ALONE = """
import importlib, sys
from pepe.cli.main import NOUNS
for noun in NOUNS:
    for name in [name for name in sys.modules if name.partition(".")[0] == "pepe"]:
        del sys.modules[name]
    importlib.import_module("pepe.cli.main").build((noun,))
    print(noun)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (("chat", "--session", "k"), {"stdin": "héllo\n"}),
        (("agent", "list", "--json"), {}),
        (("agent", "list", "--no-such-flag"), {"status": 2}),
    ],
)
def test_a_fork_does_what_the_executable_does(pepe, scripted, arguments, options):
    scripted("voilà", "voilà")
    forked = pepe(*arguments, **options)
    shutil.rmtree(pepe.home.root / "data", ignore_errors=True)
    executed = Pepe(pepe.home, pepe.folder)(*arguments, **options)
    assert forked.stdout + forked.stderr
    assert (forked.stdout, forked.stderr) == (executed.stdout, executed.stderr)


@pytest.mark.slow
def test_each_command_loads_without_the_others():
    done = subprocess.run([sys.executable, "-Pc", ALONE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "restore" in done.stdout.split()
