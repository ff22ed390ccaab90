import os
import subprocess

import pytest

from pepe.sandbox.environment import command_environment


@pytest.fixture(autouse=True)
def _a_known_git_user(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (tmp_path / "gitconfig").write_text("[user]\nname = Ada\nemail = ada@home.example\n[github]\ntoken = t0ken\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def test_only_listed_names_get_in(agent_place, monkeypatch):
    for name in ("TZ", "USER", "UNLISTED", "WANTED", "HOME"):
        monkeypatch.setenv(name, "value")
    env = command_environment(agent_place, expose=["WANTED", "UNSET", "HOME"], secrets={"USER", "WANTED"})
    assert {name for name, value in env.items() if value == "value"} == {"TZ", "WANTED"}
    assert not env.keys() & {"UNSET", "PATH"}
    assert [env["PEPE_WORKSPACE"], env["PEPE_SHARED"], env["HOME"]] == list(map(str, agent_place.folders[1:]))
    assert "t0ken" not in str(env)


def test_the_git_user_is_the_one_of_the_working_folder(agent_place):
    subprocess.run("git init -q && git config user.email ada@work.example", shell=True, cwd=agent_place.cwd, check=True)
    env = command_environment(agent_place, expose=(), secrets=())
    assert (env["GIT_AUTHOR_NAME"], env["GIT_COMMITTER_EMAIL"]) == ("Ada", "ada@work.example")
    (agent_place.cwd / ".git" / "config").write_text("[broken")
    assert command_environment(agent_place, expose=(), secrets=())["GIT_AUTHOR_EMAIL"] == "ada@home.example"


def test_without_git_there_is_no_git_user(agent_place, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert "GIT_AUTHOR_NAME" not in command_environment(agent_place, expose=(), secrets=())
