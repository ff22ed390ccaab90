"""The ways in which Pepe reaches a user: make, a wheel, and a git URL."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from pepe.supervisor.demo.scripted_model import ScriptedModel
from support.rig import ROOT, untimed

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"].values()


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_demo(output):
    rows = [tuple(re.split(r"  +", line)[:3]) for line in output.partition("STEP")[2].splitlines()[1:]]
    assert rows == [
        ("the plugin answers", "-", "moody_memory"),
        ("the plugin segfaults", "crash", "builtin"),
        ("the plugin hangs", "timeout", "builtin"),
        ("the plugin is back", "-", "moody_memory"),
        ("a shell command", "-", "the confined sandbox"),
    ]
    assert "3 MEMORY.md" in output


def make_run(*arguments, **env):
    return run(
        "make",
        "-s",
        "-C",
        ROOT,
        "-o",
        f"{sys.prefix}/.installed",
        f"VENV={sys.prefix}",
        "run",
        *arguments,
        env={**os.environ, **env},
    )


@pytest.mark.slow
def test_make_run_without_a_model_is_the_demo(home):
    check_demo(make_run())
    assert not home.root.exists()


@pytest.mark.slow
def test_make_run_passes_the_prompt_as_text(tmp_path):
    prompt = f'-it\'s "$HOME" $(shell touch {tmp_path}/ran) `touch {tmp_path}/ran` #1'
    with ScriptedModel(["an answer"]) as model:
        assert make_run(f"PROMPT={prompt}", OPENAI_BASE_URL=model.base_url) == "an answer\n"
    assert untimed(model.requests[0]["messages"][-1]["content"]) == prompt
    assert not (tmp_path / "ran").exists()


def test_the_wheel_lists_every_package():
    found = {
        ".".join(("pepe", *path.parent.relative_to(ROOT).parts))
        for name in FOLDERS
        for path in (ROOT / name).rglob("*.py")
    }
    assert found | {"pepe.docs"} == set(PROJECT["tool"]["setuptools"]["packages"])


def test_the_lock_file_pins_every_dependency_and_holds_no_address():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; [^:/]+)?", line) for line in lines)
    wanted = [*PROJECT["project"]["dependencies"], *PROJECT["project"]["optional-dependencies"]["dev"]]
    assert {re.match(r"[\w-]+", item)[0] for item in wanted} <= {line.partition("==")[0] for line in lines}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(tmp_path, how):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    # The libraries are borrowed from this environment, so that the test needs no registry.
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = (environment / "bin" / "python", "-m", "pip", "-q")
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    if how == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, source)
        [target] = tmp_path.glob("*.whl")
    else:
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for step in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Copy")):
            run("git", *step, cwd=source)
        target = f"git+file://{source}"
    run(*pip, "install", *offline, "--ignore-installed", target)
    shutil.rmtree(source)
    assert (packages / "pepe" / "sandbox" / "docker" / "runner.sh").exists()
    served = {path.relative_to(ROOT) for path in ROOT.glob("supervisor/dashboard/[st]*/**/*") if path.is_file()}
    assert len(served) > 50
    assert [path for path in served if not (packages / "pepe" / path).exists()] == []
    assert run(environment / "bin" / "python", "-c", "import pepe.cli as c; print(c.__file__)", cwd="/").startswith(
        str(packages)
    )
    assert "# Slots" in run(environment / "bin" / "pepe", "tools", "call", "docs", '{"name": "slots"}', cwd="/")
    check_demo(run(environment / "bin" / "pepe", "demo", cwd="/"))
