import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tracemalloc
from contextlib import ExitStack, closing

import pytest
from filelock import FileLock, Timeout

from pepe.protocol.errors import PepeError, UsageError
from pepe.sandbox.erase import erase
from pepe.sandbox.spot import Spot, staged
from pepe.supervisor.agents.removal import remove_agent
from pepe.supervisor.agents.renaming import rename_agent
from pepe.supervisor.backup import files, walk
from pepe.supervisor.backup.create import create
from pepe.supervisor.backup.restore import restore
from pepe.supervisor.backup.verify import verify
from pepe.supervisor.backup.writer import Writer
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.store.database import Database
from support.cli import write_config

WORKSPACE = "projects/default/agents/a"


def names(path):
    with tarfile.open(path) as archive:
        return archive.getnames()


@pytest.fixture
def on_adding(monkeypatch):
    """Act as another process would, at the moment when a path is about to go into the archive."""

    def on_adding(name, action, times=1):
        add, left = Writer.add, [times]

        def adding(self, member, content=()):
            if member.name == f"home/{name}" and left[0]:
                left[0] -= 1
                action()
            add(self, member, content)

        monkeypatch.setattr(Writer, "add", adding)
        return left

    return on_adding


def test_a_workspace_comes_back_as_it_was_and_tar_agrees(home, workspace, other, tmp_path, tree):
    (tmp_path / "private").write_text("not for the archive")
    for name in ("line\nbreak", os.fsdecode(b"caf\xe9"), "é" * 127, "-rf", "a=b \\ c", "manifest.json"):
        (workspace / name).write_bytes(os.fsencode(name))
    (workspace / "empty").mkdir()
    (workspace / "big").write_bytes(os.urandom(2_500_000))
    (workspace / "run.sh").touch(0o755)
    os.utime(workspace / "run.sh", ns=(0, -1_500_000_001))
    for name, target in {"in": "big", "out": tmp_path / "private", "up": "../" * 60, "loop": "loop"}.items():
        (workspace / name).symlink_to(target)
    made = create(home, tmp_path)
    restore(other, made.path)
    assert tree(other.root / "projects") == tree(home.root / "projects")
    assert (made.skipped.count, made.unsteady.count, made.problems) == (0, 0, [])
    subprocess.run(["tar", "-xzf", made.path, "-C", other.root.parent, "--one-top-level=tar"], check=True)
    assert tree(other.root.parent / "tar/home" / WORKSPACE).keys() == tree(workspace).keys()
    assert (other.root.parent / "tar/home" / WORKSPACE / "big").read_bytes() == (workspace / "big").read_bytes()


def test_all_but_a_short_list_is_taken_and_never_the_archive_itself(home, workspace):
    installing = (f"{folder}/.install-1/x" for folder in ("plugins", "skills", "projects/default/skills"))
    for name in ("later/x", "kept/x", "data/homes/x", "logs/x", "data/cache/x", *installing):
        (home.make((home.root / name).parent) / "x").touch()
    first, second = create(home, home.root).path, create(home, home.root).path
    third = create(home, workspace / "b.tgz").path
    assert second.name == first.name.replace(".tgz", "-2.tgz")
    assert names(first) == names(second) == names(third)
    assert [name for name in names(third) if name.endswith("/x") or "lock" in name or "backup" in name] == [
        "home/data/homes/x",
        "home/kept/x",
        "home/later/x",
    ]
    assert sorted(os.listdir(workspace)) == ["MEMORY.md", "b.tgz"]


def test_a_persona_from_langfuse_needs_its_keys(home, tmp_path):
    home.make(home.root)
    home.config.write_text('{"agents": {"support": {"langfuse_prompt": "persona"}}}')
    assert create(home, tmp_path).needs.variables == ["LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"]


@pytest.mark.slow
def test_what_cannot_be_taken_is_reported(home, workspace, other, tmp_path, monkeypatch, on_adding):
    os.mkfifo(workspace / "pipe")
    (workspace / "gone").touch()
    (workspace / "unreadable").write_bytes(os.urandom(3_000_000))
    folder = os.open(workspace, os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("d", dir_fd=folder)
        folder, above = os.open("d", os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    pread = os.pread

    def failing(descriptor, count, offset):
        if offset > 2_000_000:
            raise OSError(errno.EIO, "Input/output error")
        return pread(descriptor, count, offset)

    monkeypatch.setattr(os, "pread", failing)
    on_adding(f"{WORKSPACE}/MEMORY.md", (workspace / "gone").unlink)
    made = create(home, tmp_path)
    erase(workspace / "d")
    assert {path.rpartition("/")[2]: cause for path, cause in made.skipped.first} == {
        "d": "lies more than 108 folders deep",
        "gone": "vanished before it was read",
        "pipe": "is a pipe, a socket or a device",
        "unreadable": "cannot be read: Input/output error",
    }
    assert "4 of the home's paths had to be skipped" in restore(other, made.path).warnings[0]
    assert sorted(os.listdir(other.root / WORKSPACE)) == ["MEMORY.md", "d"]


def test_a_write_that_ends_meanwhile_is_not_reported_as_a_loss(home, workspace, tmp_path, on_adding):
    with ExitStack() as writing:
        writing.callback(os.close, folder := os.open(workspace, os.O_RDONLY))
        (workspace / writing.enter_context(staged(Spot(folder, "MEMORY.md"))).name).touch()
        left = on_adding(WORKSPACE, writing.close)
        assert (create(home, tmp_path).skipped.count, left) == (0, [0])


def test_remarks_are_counted_past_those_that_are_named(home, workspace, tmp_path):
    for number in range(walk.NAMED + 5):
        os.mkfifo(workspace / str(number))
    skipped = create(home, tmp_path).skipped
    assert (skipped.count, len(skipped.first)) == (walk.NAMED + 5, walk.NAMED)


@pytest.mark.slow
def test_a_terabyte_of_holes_and_a_large_file_cost_no_memory(home, workspace, other, tmp_path):
    with open(workspace / "sparse", "wb") as file:
        file.seek(2**39)
        file.write(b"middle")
        file.truncate(2**40)
    (workspace / "large").write_bytes(b"0123456789" * 4_000_000)
    tracemalloc.start()
    restore(other, (made := create(home, tmp_path)).path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 12_000_000
    subprocess.run(["tar", "-xzf", made.path, "-C", tmp_path, "--one-top-level=tar"], check=True)
    for root in (other.root, tmp_path / "tar/home"):
        with open(root / WORKSPACE / "sparse", "rb") as file:
            assert os.pread(file.fileno(), 8, 2**39 - 1) == b"\0middle\0"
            assert (file.seek(0, os.SEEK_END), os.fstat(file.fileno()).st_blocks < 1000) == (2**40, True)
        (root / WORKSPACE / "sparse").unlink()
    (workspace / "sparse").unlink()


@pytest.mark.parametrize("after", [b"", b"short", b"x" * 9000])
def test_a_file_that_changes_as_it_is_read_is_read_again(home, workspace, other, tmp_path, on_adding, after):
    on_adding(f"{WORKSPACE}/MEMORY.md", lambda: (workspace / "MEMORY.md").write_bytes(after))
    made = create(home, tmp_path)
    restore(other, made.path)
    assert ((other.root / WORKSPACE / "MEMORY.md").read_bytes(), made.unsteady.count) == (after, 0)


@pytest.mark.parametrize(("step", "remark"), [(1, "unsteady"), (-1, "skipped")])
def test_a_file_that_never_holds_still_is_named(home, workspace, tmp_path, on_adding, step, remark):
    path = workspace / "MEMORY.md"
    on_adding(f"{WORKSPACE}/MEMORY.md", lambda: os.truncate(path, path.stat().st_size + step), times=99)
    made = create(home, tmp_path)
    assert [name for name, _ in getattr(made, remark).first] == [f"{WORKSPACE}/MEMORY.md"]
    assert verify(made.path).manifest == made.manifest


@pytest.mark.parametrize("moment", ["data", "projects/default/agents", WORKSPACE, "projects/default/agents/m"])
@pytest.mark.parametrize("change", ["rename", "swap", "remove"])
def test_config_and_folders_agree_whenever_an_agent_changes(
    home, workspace, other, tmp_path, on_adding, moment, change
):
    write_config(home, {"agents": {name: {"id": f"id-{name}"} for name in "am"}})
    for name in "am":
        (home.make(home.workspace("default", name)) / "owner").write_text(f"id-{name}")
    file = ConfigFile(home)
    changes = {
        "rename": lambda: rename_agent(file, "a", "z"),
        "swap": lambda: [rename_agent(file, *pair) for pair in ("at", "ma", "tm")],
        "remove": lambda: remove_agent(file, "a"),
    }
    left = on_adding(moment, changes[change])
    restore(other, create(home, tmp_path).path)
    owners = {path.parent.name: path.read_text() for path in other.root.glob("projects/default/agents/*/owner")}
    assert left == [0]
    assert owners == {agent.name: agent.id for agent in ConfigFile(other).current().agents}
    assert len(list(other.root.rglob("owner"))) == 2


@pytest.mark.parametrize("lock", ["config.lock", "plugins.lock", "skills.lock"])
def test_changes_wait_only_once_three_tries_were_disturbed(home, workspace, other, tmp_path, on_adding, lock):
    free, names = [], iter(["ab", "bc", "cd"])

    def rename():
        try:
            with FileLock(home.locks / lock, timeout=0):
                free.append(True)
        except Timeout:
            free.append(False)
        else:
            rename_agent(ConfigFile(home), *next(names))

    on_adding("data", rename, times=99)
    restore(other, create(home, tmp_path).path)
    assert free == [True, True, True, False]
    assert (other.workspace("default", ConfigFile(other).current().agent("d").name) / "MEMORY.md").exists()


def test_a_plugin_that_is_updated_meanwhile_matches_its_record(home, workspace, other, tmp_path, on_adding):
    def install(version):
        with ConfigFile(home).edit() as draft:
            (home.make(home.plugins) / "p.py").write_text(version)
            draft.section("plugins", "p")["installed"] = {"source": "somewhere", "sha256": version}

    install("one")
    on_adding("data", lambda: install("two"))
    restore(other, create(home, tmp_path).path)
    assert (other.plugins / "p.py").read_text() == ConfigFile(other).current().plugin("p").installed.sha256


@pytest.mark.anyio
async def test_the_database_has_what_only_its_log_holds_and_stays_in_wal_mode(home, workspace, other, tmp_path):
    database = Database(home.database)
    await database.write("INSERT INTO tool_owners VALUES ('t', 'p')")
    made = create(home, tmp_path)
    await database.close()
    restore(other, made.path)
    assert [name for name in names(made.path) if "pepe.db" in name] == ["home/data/pepe.db"]
    with closing(sqlite3.connect(other.database)) as connection:
        assert connection.execute("SELECT * FROM tool_owners").fetchall() == [("t", "p")]
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


MOVES_MONEY = """
import random, sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
db.executescript(f'''PRAGMA journal_mode = {sys.argv[2]}; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 200;
    CREATE TABLE t (n, pad); WITH c(i) AS (SELECT 1 UNION SELECT i + 1 FROM c LIMIT 1000)
    INSERT INTO t SELECT 0, zeroblob(3000) FROM c''')
print(flush=True)
while True:
    one, two = random.sample(range(1, 1001), 2)
    db.executescript(f'''BEGIN IMMEDIATE; UPDATE t SET n = n + 1 WHERE rowid = {one};
        UPDATE t SET n = n - 1 WHERE rowid = {two}; COMMIT''')
    time.sleep(0.0001)
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_a_plugins_database_is_sound_though_it_is_being_written(home, workspace, tmp_path, mode):
    path = home.make(home.plugin_data("p") / "x") / "index.db"
    with subprocess.Popen([sys.executable, "-c", MOVES_MONEY, path, mode], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            backups = [create(home, tmp_path) for _ in range(4)]
            assert writer.poll() is None
        finally:
            writer.kill()
    for number, made in enumerate(backups):
        restore(copy := Home.at(tmp_path / str(number)), made.path)
        with closing(sqlite3.connect(copy.plugin_data("p") / "x/index.db")) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
            assert connection.execute("SELECT sum(n), count(*) FROM t").fetchone() == (0, 1000)
        assert made.unsteady.count == 0


def test_a_database_whose_log_starts_anew_is_copied_again(home, workspace, other, tmp_path, monkeypatch):
    with closing(sqlite3.connect(workspace / "x.db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        chunks, scripts = files._chunks, ["PRAGMA wal_checkpoint(TRUNCATE); INSERT INTO t VALUES (2)"]

        def reading(file, parts):
            yield from chunks(file, parts)
            if file.name == "x.db" and scripts:
                connection.executescript(scripts.pop())

        monkeypatch.setattr(files, "_chunks", reading)
        restore(other, create(home, tmp_path).path)
    with closing(sqlite3.connect(other.root / WORKSPACE / "x.db")) as connection:
        assert connection.execute("SELECT n FROM t").fetchall() == [(1,), (2,)]


def test_a_database_with_a_pipe_or_a_link_for_a_journal_is_taken_as_a_plain_file(home, workspace, tmp_path):
    shutil.copy(home.database, workspace / "x.db")
    os.mkfifo(workspace / "x.db-journal")
    (workspace / "x.db-wal").symlink_to(home.config)
    made = create(home, tmp_path)
    assert [name for name, _ in made.unsteady.first] == [f"{WORKSPACE}/x.db"]
    with tarfile.open(made.path) as archive:
        assert archive.getmember(f"home/{WORKSPACE}/x.db-wal").issym()


def test_what_must_be_saved_apart_is_listed(home, workspace, tmp_path):
    model = {"base_url": "${URL}", "model": "m", "api_key": "file:/keys/a", "headers": {"A": "exec:pass show a"}}
    document = {
        "models": {"m": model, "n": {**model, "api_key": "file:secrets/n", "headers": {"B": "file:../b"}}},
        "agents": {"a": {"system_prompt": "Write ${PROSE}."}},
        "plugins": {"p": {"grants": {"read_paths": ["/weights"]}}},
        "secrets": {"expose_env": ["TOKEN"]},
    }
    write_config(home, document)
    (home.make(home.plugins) / "linked").symlink_to("/src/linked")
    needs = create(home, tmp_path).needs
    assert (needs.variables, needs.commands) == (["TOKEN", "URL"], ["models.m.headers.A"])
    assert set(needs.files) == {"/keys/a", "/weights", "/src/linked", str(home.root.parent / "b")}


def test_a_broken_config_and_database_are_saved_as_they_are(home, workspace, other, tmp_path):
    home.config.write_text(text := json.dumps({"models": {"m": {"api_key": "${KEY}"}}})[:-1])
    home.database.write_bytes(b"no database" * 100)
    made = create(home, tmp_path)
    assert (len(made.problems), made.needs.variables) == (2, ["KEY"])
    assert "ends too early" in verify(made.path).config_problem
    with pytest.raises(UsageError, match=r"database .* is damaged.*--force"):
        restore(other, made.path)
    assert not other.root.exists()
    assert len(restore(other, made.path, force=True).warnings) == 3
    assert (other.config.read_text(), other.database.read_bytes()) == (text, b"no database" * 100)


def test_verify_finds_damage_deep_in_the_database(home, workspace, tmp_path):
    with open(home.database, "r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)
    assert "is damaged" in verify(create(home, tmp_path).path).database_problem


def test_folders_that_the_operator_has_linked_elsewhere_are_taken(home, workspace, other, tmp_path):
    for name in ("data", "projects", "config.json"):
        (home.root / name).symlink_to((home.root / name).rename(tmp_path / name))
    made = create(home, tmp_path)
    for place in (other, home):
        restore(place, made.path, force=True)
        assert not any((place.root / name).is_symlink() for name in ("data", "projects", "config.json"))
        assert (place.root / WORKSPACE / "MEMORY.md").read_text() == "green tea"
        assert place.config.read_bytes() == (tmp_path / "config.json").read_bytes()
        assert place.database.exists()


def test_no_file_is_replaced_and_none_is_left_half_written(home, workspace, tmp_path, on_adding):
    (folder := tmp_path / "out").mkdir()
    on_adding("data", lambda: (folder / "b.tgz").write_text("theirs"))
    for _ in ("made meanwhile", "there before"):
        with pytest.raises(UsageError, match="already exists"):
            create(home, folder / "b.tgz")
    with pytest.raises(UsageError, match="Cannot write in"):
        create(home, folder / "missing/b.tgz")
    with pytest.raises(UsageError, match="nothing to back up"):
        create(Home.at(folder / "typo"), folder)
    (workspace / "big").write_bytes(os.urandom(500_000))
    on_adding(f"{WORKSPACE}/big", lambda: fill_the_disk(folder))
    with pytest.raises(PepeError, match=r"No backup was made: .*No space left"):
        create(home, folder)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("b.tgz", "theirs")]


def fill_the_disk(folder):
    (draft,) = folder.glob(".pepe-backup-*/archive")
    with open("/dev/full", "wb") as full:
        for descriptor in os.listdir("/proc/self/fd"):
            if os.path.realpath(f"/proc/self/fd/{descriptor}") == str(draft):
                os.dup2(full.fileno(), int(descriptor))
