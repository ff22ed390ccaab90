import os
import signal

import pytest
from hypothesis import settings

from pepe.supervisor.config.home import Home
from support.cli import Forks, Pepe

pytest_plugins = [
    "support.channels",
    "support.collecting",
    "support.dashboard",
    "support.engine",
    "support.platforms.direct",
    "support.rig",
    "support.serving",
    "support.sockets",
    "support.terminal",
]

# A test run that was started in the background ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_ambient_settings(request, monkeypatch, tmp_path):
    for name in list(os.environ):
        if (
            name.startswith(("OPENAI_", "OPENROUTER_", "LANGFUSE_"))
            or name == "PEPE_CONFIG"
            or name.lower().endswith("_proxy")
        ):
            monkeypatch.delenv(name)
    # A test that has not asked for Docker must not find an engine, and pull an image with it.
    if not request.node.get_closest_marker("docker") and not {"docker_image", "small_image"} & {*request.fixturenames}:
        monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
    monkeypatch.setenv("PEPE_HOME", str(tmp_path / "home"))


@pytest.fixture
def home(tmp_path):
    return Home.at(tmp_path / "home")


@pytest.fixture(scope="session")
def forks():
    """With PEPE_TEST_NO_FORKS, every command starts the executable."""
    with Forks() as forks:
        yield forks


@pytest.fixture
def pepe(home, tmp_path, forks):
    """The installed command, run in an empty folder with its own home."""
    folder = tmp_path / "work"
    folder.mkdir(exist_ok=True)
    command = Pepe(home, folder, forks)
    yield command
    command.stop_all()
