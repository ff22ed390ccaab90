import json
import os
import re
import shlex
import sqlite3
import threading
import zipfile
from contextlib import closing

import pytest

from pepe.supervisor.agents.renaming import rename_agent
from pepe.supervisor.backup import unpack
from pepe.supervisor.backup.create import create
from pepe.supervisor.backup.restore import restore
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.demo.scripted_model import call

PLUGIN = """# /// script
# dependencies = ["kettle"]
# [tool.pepe]
# workspace = "read"
# ///
import kettle

def brew(ctx):
    with open(ctx.data_dir / "cups", "a") as cups:
        cups.write("x")
        return f"{kettle.state} {(ctx.workspace / 'MEMORY.md').read_text()} cup {cups.tell()}"

tools = [brew]
"""


@pytest.fixture
def kettle(tmp_path, monkeypatch):
    """A library that uv finds in a local folder."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    for name, value in {"FIND_LINKS": tmp_path, "CACHE_DIR": tmp_path / "uv", "OFFLINE": 1, "NO_CONFIG": 1}.items():
        monkeypatch.setenv(f"UV_{name}", str(value))
    with zipfile.ZipFile(tmp_path / "kettle-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("kettle.py", "state = 'hot'")
        wheel.writestr("kettle-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: kettle\nVersion: 1\n")
        wheel.writestr("kettle-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("kettle-1.dist-info/RECORD", "")


@pytest.mark.slow
def test_an_agent_runs_on_in_another_home(pepe, scripted, kettle, tmp_path, monkeypatch):
    agent = {"tools": ["brew", "memory_search"], "auto_approve": ["brew"]}
    model = scripted(*[[call("brew"), call("memory_search", query="tea")], "Done."] * 3, agents={"a": agent})
    old = pepe.home
    (old.make(old.secrets) / "key").write_text("the-key")
    config = pepe.config
    config["models"]["main"] |= {"api_key": f"file:{old.secrets}/key", "headers": {"X-Team": "${TEAM}"}}
    pepe.configure(config)
    (old.make(old.workspace("default", "a")) / "MEMORY.md").write_text("green tea")
    (old.make(old.plugins) / "p.py").write_text(PLUGIN)
    pepe("plugin", "install", old.plugins / "p.py", "--yes")
    pepe("run", "before", env={"TEAM": "t"})

    saved = pepe("backup")
    (archive,) = pepe.folder.iterdir()
    assert re.fullmatch(r"pepe-backup-\d{4}-\d\d-\d\d\.tgz", archive.name)
    assert (saved.stdout, archive.stat().st_mode & 0o777) == (f"{archive}\n", 0o600)
    assert "save these apart:\n  the environment variable TEAM\n" in saved.stderr
    assert "Config: valid. Database: sound." in pepe("backup", "verify", archive.name).stdout
    old.root.rename(tmp_path / "lost")
    pepe.home = Home.at(tmp_path / "new")
    assert pepe("restore", archive.name).stderr == "warning: The config needs ${TEAM}, which is not set here.\n"

    def runs(prompt):
        pepe("run", prompt, env={"TEAM": "t"})
        brewed, found = (message["content"] for message in model.requests[-1]["messages"][-2:])
        assert "hot green tea cup 2" in brewed
        assert "green tea" in found
        assert model.headers[-1]["authorization"] == "Bearer the-key"

    runs("after")
    assert [trace["prompt"] for trace in pepe.json("traces")] == ["after", "before"]

    monkeypatch.setattr(unpack, "platform", lambda: "another machine")
    (warning,) = (text for text in restore(pepe.home, archive, force=True).warnings if "dependencies of p" in text)
    pepe(*shlex.split(warning.partition("Run: pepe ")[2]), "--yes")
    runs("elsewhere")


@pytest.mark.slow
def test_backups_beside_a_working_supervisor_are_consistent_and_a_restore_is_refused(pepe, scripted, tmp_path):
    stop, working = threading.Event(), threading.Event()

    def step(body):
        working.set()
        number = len(body["messages"])
        return "Done." if stop.is_set() else call("write_file", path=f"workspace/{number % 9}.md", content=str(number))

    busy = {"id": "busy", "tools": ["write_file"], "auto_approve": ["*"], "max_iterations": 5000}
    scripted(*[step] * 5000, agents={"busy": busy, "n0": {"id": "moving"}}, default_agent="busy")
    (pepe.home.make(pepe.home.workspace("default", "n0")) / "MEMORY.md").write_text("mine")

    def rename():
        number = 0
        while not stop.wait(0.02):
            rename_agent(ConfigFile(pepe.home), f"n{number}", f"n{(number := number + 1)}")

    process, renaming = pepe.start("run", "work"), threading.Thread(target=rename)
    assert working.wait(60)
    renaming.start()
    try:
        archives = [pepe.json("backup")["path"], *(create(pepe.home, tmp_path).path for _ in range(8))]
        assert "Another Pepe process is using" in pepe("restore", archives[0], "--force", status=1).stderr
    finally:
        stop.set()
        renaming.join()
    assert (process.communicate()[0], process.returncode) == ("Done.\n", 0)
    seen = set()
    for number, archive in enumerate(archives):
        home = Home.at(tmp_path / str(number))
        assert restore(home, tmp_path / archive).warnings == []
        (name,) = json.loads(home.config.read_text())["agents"].keys() - {"busy"}
        assert [path.parent.name for path in home.root.rglob("MEMORY.md")] == [name]
        with closing(sqlite3.connect(home.database)) as database:
            assert database.execute("SELECT prompt FROM traces").fetchall() == [("work",)]
        seen.add(name)
    assert len(seen) > 1


def test_exit_codes_and_where_the_previous_home_went(pepe):
    pepe.configure({"agents": 5})
    assert "stored as it is, but is not valid" in pepe("backup", "--output", "b.tgz").stderr
    assert "already exists" in pepe("backup", "--output", "b.tgz", status=2).stderr
    assert "agents cannot be 5" in pepe.json("backup", "verify", "b.tgz", status=1)["problems"][0]
    assert "--force" in pepe("restore", "b.tgz", status=2).stderr
    said = pepe("restore", "b.tgz", "--force").stdout
    (previous,) = pepe.home.root.parent.glob("home.before-restore-*")
    assert f"before is in {previous}." in said
