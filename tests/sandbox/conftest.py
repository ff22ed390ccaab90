import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pepe.sandbox.backends import Sandbox
from pepe.sandbox.command import Backend, Command, Place, Settings
from pepe.sandbox.confinement.policy import obstacle
from pepe.sandbox.environment import command_environment
from support import engine
from support.waiting import until


class Shell:
    """Runs commands for one agent, as the bash tool does."""

    def __init__(self, home, place):
        self.sandbox = Sandbox(home.root, attended=True)
        self.place = place
        self.settings = Settings(Backend.HOST, image=engine.IMAGE)
        self.notices = []
        self.env = command_environment(place, expose=(), secrets=())

    def set(self, **settings):
        self.settings = replace(self.settings, **settings)
        return self

    async def run(self, program, *argv, timeout_ms=60_000):
        command = Command(program, argv, self.env, timeout_ms)
        return await self.sandbox.run(command, self.place, self.settings, self.notices.append)

    async def __call__(self, text, **options):
        return await self.run("bash", "-c", text, **options)

    async def output(self, text):
        outcome = await self(text)
        assert outcome.status == 0, outcome
        return outcome.output

    def start(self, text, **options):
        return asyncio.create_task(self(text, **options))

    async def held(self, name, before=""):
        """A command that has started, and goes on until `release`."""
        task = self.start(f"{before}\n: >{name}.began; until [ -e {name}.go ]; do sleep 0.01; done; echo $HOSTNAME")
        await until(lambda: (self.place.cwd / f"{name}.began").exists() or task.done())
        assert not task.done(), task.result()
        return task

    def release(self, name):
        (self.place.cwd / f"{name}.go").touch()


class Strays:
    """Three processes that try to outlive their command. They are found by their argument, also in a container."""

    def __init__(self):
        self._seconds = f"600.{secrets.randbelow(10**9)}"
        sleep = f"sleep {self._seconds}"
        self.script = f"(trap '' TERM; exec {sleep}) & setsid {sleep} & (setsid {sleep} >/dev/null 2>&1 &)"

    def count(self):
        found = 0
        for file in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found += (file / "cmdline").read_bytes() == f"sleep\0{self._seconds}\0".encode()
        return found

    async def all_running(self):
        await until(lambda: self.count() == 3)


@pytest.fixture
def strays():
    return Strays()


@pytest.fixture
def agent_place(tmp_path):
    folders = [tmp_path / "agent" / name for name in ("the work", "workspace", "shared", "home")]
    for folder in folders:
        folder.mkdir(mode=0o700, parents=True)
    return Place("a_test", *folders)


@pytest.fixture
def wrapper(tmp_path):
    script = tmp_path / "wrapper"
    script.write_text('#!/bin/sh\nexec "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def confinable():
    if reason := obstacle():
        pytest.skip(reason)


@pytest.fixture
async def shell(home, agent_place):
    shell = Shell(home, agent_place)
    yield shell
    await shell.sandbox.close()


@pytest.fixture
def docker(shell, docker_image):
    return shell.set(backend=Backend.DOCKER)


@pytest.fixture
def confined(shell, confinable):
    return shell.set(backend=Backend.CONFINED)


@pytest.fixture(params=["host", "wrapper", "confined", pytest.param("docker", marks=pytest.mark.docker)])
def each(request, shell, wrapper):
    """The shell, once for each backend."""
    if request.param == "confined":
        request.getfixturevalue("confinable")
    return shell.set(backend=Backend(request.param), wrapper=str(wrapper))
