"""An agent's ordinary day must get through each sandbox."""

import importlib.metadata
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from pepe.sandbox.environment import command_environment

pytestmark = pytest.mark.anyio

WORK = """
set -e
python3 -m venv --without-pip .venv
PYTHONPATH=$(echo "$PEPE_SHARED"/pip-*.whl) .venv/bin/python -m pip \
    install -q --no-compile --no-index --find-links "$PEPE_SHARED" pytest
printf 'def test_sum(tmp_path):\\n    assert 1 + 1 == 2\\n' >test_sum.py
.venv/bin/pytest -q
git init -q
git add test_sum.py
git commit -qm 'Add a test'
git log --format='%an <%ae>, %cn'
"""


def repack(name, folder):
    """A wheel of a package that is installed here, so that nothing is downloaded."""
    package = importlib.metadata.distribution(name)
    with zipfile.ZipFile(folder / f"{name}-{package.version}-py3-none-any.whl", "w") as wheel:
        for file in package.files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                wheel.writestr(str(file), file.locate().read_bytes())


@pytest.fixture
def ada(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (tmp_path / "gitconfig").write_text("[user]\nname = Ada O'Neil\nemail = ada@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


async def work(shell):
    for name in ("pip", "pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        repack(name, shell.place.shared)
    shell.env = command_environment(shell.place, expose=(), secrets=())
    output = await shell.output(WORK)
    assert "1 passed" in output
    assert output.endswith("Ada O'Neil <ada@example.org>, Ada O'Neil\n")
    assert {file.lstat().st_uid for file in shell.place.cwd.rglob("*")} == {os.geteuid()}


@pytest.mark.slow
@pytest.mark.docker
async def test_in_docker_as_a_user_unknown_to_the_image(docker, ada, monkeypatch):
    if os.geteuid() == 0:
        for folder in docker.place.folders:
            os.chown(folder, 4242, 4243)
        monkeypatch.setattr(os, "geteuid", lambda: 4242)
        monkeypatch.setattr(os, "getegid", lambda: 4243)
    await work(docker)


@pytest.mark.slow
async def test_under_confinement(confined, ada):
    if not Path("/usr/bin/python3").exists() or subprocess.call(["/usr/bin/python3", "-c", "import venv, tomllib"]):
        pytest.skip("the system has no Python 3.11 with venv")
    await work(confined)
