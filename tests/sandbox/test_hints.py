import pytest

from pepe.sandbox.command import Backend, Command, Outcome, Settings
from pepe.sandbox.hints import hint_for

OFFLINE = [
    "Failed to establish a new connection: [Errno -3] Temporary failure in name resolution",
    "curl: (6) Could not resolve host: example.org",
    "npm error code EAI_AGAIN",
    "wget: bad address 'example.org'",
    "OSError: [Errno 101] Network is unreachable",
]


def hint(output, status=1, backend=Backend.DOCKER, network=False):
    return hint_for(Command("bash", (), {}, 1), Outcome(output, status), backend, Settings(network=network))


@pytest.mark.parametrize("output", OFFLINE)
def test_a_failure_for_lack_of_network_gets_the_remedy(output):
    assert "pepe sandbox set --network" in hint(output)


def test_no_hint_where_the_sandbox_is_not_the_cause():
    assert hint(OFFLINE[0], status=0) is None
    assert hint(OFFLINE[0], network=True) is None
    assert hint(OFFLINE[0], backend=Backend.HOST) is None
    assert hint("curl: (7) Failed to connect to localhost port 80: Couldn't connect to server") is None
    assert hint("ModuleNotFoundError: No module named 'x'\nFileNotFoundError: y") is None
