"""A pytest plugin for the tests that need a Docker engine. It never pulls an image."""

import os
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from pepe.sandbox.command import SandboxError, Settings

IMAGE = os.environ.get("PEPE_TEST_IMAGE") or Settings().image
SMALL_IMAGE = os.environ.get("PEPE_TEST_SMALL_IMAGE") or "alpine:latest"


@cache
def _obstacle(image):
    from pepe.sandbox.docker.engine import Engine, NoEngine

    try:
        with closing(Engine()) as engine:
            return None if engine.has_image(image) else f"Docker lacks the image {image}: `docker pull {image}`"
    except NoEngine as absent:
        return absent.reason
    except SandboxError as error:
        return str(error)


def require(image):
    if reason := _obstacle(image):
        if os.environ.get("PEPE_REQUIRE_DOCKER") == "1":
            pytest.fail(f"PEPE_REQUIRE_DOCKER is set. {reason}", pytrace=False)
        pytest.skip(reason)
    return image


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("docker"):
        require(IMAGE)


@pytest.fixture
def docker_image():
    """An image with bash, git and Python."""
    return require(IMAGE)


@pytest.fixture
def small_image():
    """An image with only BusyBox."""
    return require(SMALL_IMAGE)


@pytest.fixture
def docker_api(docker_image):
    from pepe.sandbox.docker.engine import Engine

    with closing(Engine()) as engine:
        yield engine.api


@pytest.fixture
def no_engine(monkeypatch):
    """Point DOCKER_HOST at a socket that is not there."""
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")


def containers_of(home_root):
    """The names of one install's containers, in any state."""
    from pepe.sandbox.docker.engine import Engine
    from pepe.sandbox.docker.owner import HOME_LABEL

    with closing(Engine()) as engine:
        return sorted(engine.labelled(HOME_LABEL, str(Path(home_root))))
