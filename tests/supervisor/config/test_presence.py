import subprocess
import sys

from pepe.supervisor.config.presence import SERVER, Presence

OTHER = """
import sys
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.presence import SERVER, Presence
presence = Presence(Home.at(sys.argv[1]))
presence.announce(SERVER)
print(presence.id, flush=True)
sys.stdin.read()
"""


def test_a_process_is_here_until_it_is_killed(home):
    ours = Presence(home)
    with subprocess.Popen([sys.executable, "-c", OTHER, home.root], stdin=-1, stdout=-1, text=True) as other:
        names = other.stdout.readline().strip(), SERVER
        assert [ours.is_here(name) for name in names] == [True, True]
        other.kill()
    assert [ours.is_here(name) for name in names] == [False, False]
