"""Short forms of the load benchmarks, against the installed command. They judge counts, and no time."""

import sys
from dataclasses import replace

import pytest
from load import crowd, soak

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Python runs it at the server's start. The launcher is isolated, and never sees it.
LEAKS = """
import os, threading
from pepe.supervisor.turn.trace import Recorder
from pepe.workers.launcher import Launcher

finish, kill, kept = Recorder.finish, Launcher.kill, []

def finish_and_leak(self, event):
    kept.append(b"x" * 500_000)
    if len(kept) % 2:
        os.open(os.devnull, os.O_RDONLY)
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return finish(self, event)

Recorder.finish = finish_and_leak
Launcher.kill = lambda self, worker: None
"""


@pytest.mark.slow
def test_conversations_stream_all_at_once_and_each_gets_its_own_answers():
    found = crowd.measure(20)
    assert found.errors == []
    assert found.open_at_once == [20] * crowd.TURNS
    assert found.answered == 20 * crowd.TURNS


@pytest.mark.slow
def test_every_turn_is_answered_and_nothing_grows_while_workers_die_and_calls_hang():
    found = soak.measure(soak.SHORT)
    assert found.errors == []
    assert found.answered == soak.SHORT.turns
    assert found.kills
    for plugin in soak.PLUGINS:
        assert found.served[plugin] > soak.SHORT.turns / 3
        assert found.hung[plugin] > soak.SHORT.turns / 30
    assert found.growing == [], found.samples


@pytest.mark.slow
def test_the_soak_sees_each_kind_of_leak(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LEAKS)
    found = soak.measure(replace(soak.SHORT, rounds=4, warm_up=1), {"PYTHONPATH": str(tmp_path)})
    assert found.growing == ["memory", "descriptors", "threads", "processes"], found.samples
