"""Finding the engine, what `auto` does without one, and the report of it."""

import hashlib
import json
import os
import subprocess
import sys

import pytest

from pepe.sandbox.backends import Sandbox
from pepe.sandbox.command import Backend, SandboxError, Settings
from pepe.sandbox.confinement import policy
from pepe.sandbox.docker.engine import Engine, NoEngine
from pepe.sandbox.report import inspect

pytestmark = pytest.mark.anyio


@pytest.mark.slow
@pytest.mark.docker
async def test_auto_takes_docker_when_an_engine_answers(shell):
    await shell.set(backend=Backend.AUTO).output("test -d /.pepe")
    report = inspect(shell.settings, attended=False)
    assert (report.backend, report.image_present, report.problems) == (Backend.DOCKER, True, ())
    assert "docker network create absent" in inspect(shell.set(network="absent").settings, attended=True).problems[0]


async def test_auto_settles_for_confined_and_says_so_once(shell, no_engine, confinable):
    shell.set(backend=Backend.AUTO)
    for _ in range(2):
        assert "Permission denied" in (await shell("ls ..")).output
    [notice] = shell.notices
    assert "kernel confinement" in notice
    report = inspect(shell.settings, attended=True)
    assert (report.backend, report.warnings, report.image_present) == (Backend.CONFINED, (notice,), None)


@pytest.mark.parametrize(
    ("backend", "attended", "obstacle", "remedy"),
    [
        (Backend.AUTO, False, None, "--backend confined"),
        (Backend.AUTO, True, "no Landlock", "cannot stand in: no Landlock. Start Docker"),
        (Backend.DOCKER, True, None, "/nonexistent/docker.sock.*Start Docker"),
        (Backend.CONFINED, True, "no Landlock", "no Landlock.*--backend docker"),
    ],
)
async def test_nothing_runs_in_less_than_was_chosen(
    shell, home, no_engine, monkeypatch, backend, attended, obstacle, remedy
):
    monkeypatch.setattr(policy, "obstacle", lambda: obstacle)
    shell.sandbox = Sandbox(home.root, attended=attended)
    with pytest.raises(SandboxError, match=remedy) as refusal:
        await shell.set(backend=backend)("touch ran")
    assert not (shell.place.cwd / "ran").exists()
    report = inspect(shell.settings, attended=attended)
    assert (report.backend, report.problems) == (None, (str(refusal.value),))


def test_the_report_warns_of_the_host_and_finds_a_missing_wrapper():
    assert "all your rights" in inspect(Settings(Backend.HOST), attended=True).warnings[0]
    assert "--wrapper" in inspect(Settings(Backend.WRAPPER), attended=True).problems[0]


def test_the_current_docker_context_names_the_engine(tmp_path, monkeypatch):
    meta = tmp_path / "contexts" / "meta" / hashlib.sha256(b"mine").hexdigest() / "meta.json"
    meta.parent.mkdir(parents=True)
    endpoint = {"Host": "unix:///nonexistent/mine.sock", "SkipTLSVerify": False}
    meta.write_text(json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": {"docker": endpoint}}))
    (tmp_path / "config.json").write_text('{"currentContext": "mine"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(NoEngine, match=r"at unix:///nonexistent/mine\.sock"):
        Engine()
    monkeypatch.setenv("DOCKER_CONTEXT", "typo")
    with pytest.raises(NoEngine, match="no Docker context 'typo'"):
        Engine()


@pytest.mark.parametrize("address", ["ssh://name.invalid", "nonsense://x"])
def test_an_address_that_cannot_serve_is_refused_without_connecting(monkeypatch, address):
    monkeypatch.setitem(os.environ, "DOCKER_HOST", address)
    with pytest.raises(NoEngine, match=address):
        Engine()


def test_making_a_sandbox_loads_no_backend():
    code = """
import sys, pepe.sandbox.backends as backends, pepe.sandbox.report
backends.Sandbox(None, attended=True)
print({"docker", "pyseccomp", "ctypes", "pepe.sandbox.local"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
