import asyncio
import errno
import gzip
import io
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import replace

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.sandbox.spot import Kind
from pepe.supervisor.backup import lock, writer
from pepe.supervisor.backup.create import create
from pepe.supervisor.backup.manifest import Manifest, Member
from pepe.supervisor.backup.restore import restore
from pepe.supervisor.backup.verify import verify
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from support.cli import write_config

HOME = Member(("home",), Kind.FOLDER)


def file(name):
    return Member(tuple(name.split("/")), Kind.FILE, size=1)


def forge(path, *members, **manifest):
    """An archive whose checksums are right, whatever it holds."""
    with open(path, "w+b") as output:
        forger = writer.Writer(output, io.BytesIO(), Manifest(created_at=0, home="/old", platform="another"))
        for member in members:
            forger.add(member, [b"x" * member.stored])
        true = forger.finish(0)
        output.seek(0)
        output.write(forger._front(true.model_copy(update=manifest)))
    return path


def start(home):
    async def starting():
        async with supervisor(ConfigFile(home)):
            pass

    asyncio.run(starting())


@pytest.fixture
def refused(home, workspace, tmp_path, tree):
    def refused(path, cause, error=UsageError):
        before = tree(home.root), sorted(os.listdir(tmp_path))
        with pytest.raises(error, match=cause):
            restore(home, path, force=True)
        assert (tree(home.root), sorted(os.listdir(tmp_path))) == before

    return refused


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([file("home/../../escaped")], "not a path in a home"),
        ([file("/escaped")], "not a path in a home"),
        ([file("escaped")], "not a path in a home"),
        ([file("home/" + "é\0")], "not a path in a home"),
        ([Member(("home", "up"), Kind.LINK, target="../../.."), file("home/up/escaped")], "lies behind a link"),
        ([Member(("home", "up"), Kind.LINK, target="../../../escaped"), file("home/up")], "twice"),
        ([Member(("home", "data"), Kind.LINK, target="../../..")], "cannot be a link"),
        ([Member(("config.json",), Kind.LINK, target="home")], "cannot be a link"),
        ([Member(("home", *"d" * depth), Kind.FOLDER) for depth in range(1, 200)], "not a path in a home"),
        ([replace(file("home/x"), extents=((5, 1),))], "headers is not valid"),
    ],
)
def test_paths_that_leave_the_home_are_refused(refused, tmp_path, members, cause):
    refused(forge(tmp_path / "forged.tgz", HOME, *members), cause)


@pytest.mark.parametrize("code", [tarfile.CHRTYPE, tarfile.BLKTYPE, tarfile.FIFOTYPE, tarfile.LNKTYPE])
def test_devices_pipes_and_hard_links_are_refused(refused, tmp_path, monkeypatch, code):
    monkeypatch.setitem(writer.TYPES, Kind.OTHER, code)
    refused(forge(tmp_path / "forged.tgz", HOME, Member(("home", "x"), Kind.OTHER)), "not a file, a folder or a")


@pytest.mark.parametrize(
    ("manifest", "cause", "error"),
    [
        ({"version": 2}, "format version 2, and this Pepe reads 1. Upgrade", UsageError),
        ({"bytes": 999}, "more than its manifest says", UsageError),
        ({"entries": 1}, "more than its manifest says", UsageError),
        ({"entries": 3}, "less than its manifest says", UsageError),
        ({"sha256": "0"}, "checksums do not match its manifest", UsageError),
        ({"bytes": 2**60}, "needs .* GiB in .* free", PepeError),
        ({"entries": 2**50}, "needs .* GiB in .* free", PepeError),
    ],
)
def test_the_manifest_is_held_to(refused, tmp_path, manifest, cause, error):
    refused(forge(tmp_path / "forged.tgz", HOME, replace(file("home/x"), size=1000), **manifest), cause, error)


def test_a_newer_config_or_database_is_refused(home, refused, tmp_path):
    write_config(home, {"version": 99})
    refused(create(home, tmp_path).path, "config .* format version 99")
    with closing(sqlite3.connect(home.database)) as connection:
        connection.execute("PRAGMA user_version = 98")
    refused(create(home, tmp_path).path, "database .* format version 98")


def test_an_altered_or_foreign_archive_is_refused(refused, archive, tmp_path):
    whole, plain = archive.read_bytes(), gzip.decompress(archive.read_bytes())
    for data, cause in [
        (gzip.compress(plain.replace(b"green tea", b"black tea")), "MEMORY.md' does not match its checksum"),
        (whole + gzip.compress(b"more"), "something follows its end"),
        (whole[:-1], "cut short"),
        (whole[: len(whole) * 3 // 4], "cut short"),
        (gzip.compress(plain[plain.index(b"config.json") :]), "not a Pepe backup"),
        (b"", "not a Pepe backup"),
        (b"text", "not a Pepe backup"),
    ]:
        archive.write_bytes(data)
        refused(archive, cause)
    refused(tmp_path / "savd.tgz", "Did you mean 'saved.tgz'")
    refused(tmp_path, "not a regular file")


@pytest.mark.slow
def test_no_damage_to_an_archive_passes_or_gives_a_traceback(archive):
    whole, chance = archive.read_bytes(), random.Random(4)
    plain = gzip.decompress(whole)
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[place := chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        archive.write_bytes(damaged[: chance.choice([place, None])])
        try:
            verify(archive)
        except UsageError:
            continue
        assert gzip.decompress(archive.read_bytes()) == plain


def test_a_home_that_is_not_empty_takes_force_and_is_kept(home, workspace, archive, tree):
    (workspace / "newer.md").write_text("since the backup")
    inside = shutil.copy(archive, workspace / "b.tgz")
    before, inode = tree(home.root), home.root.stat().st_ino
    with pytest.raises(UsageError, match=r"not empty.*--force"):
        restore(home, inside)
    assert tree(home.root) == before
    previous = restore(home, inside, force=True).previous
    assert (previous.parent, tree(previous)) == (home.root.parent, before)
    assert (os.listdir(workspace), home.root.stat().st_ino) == (["MEMORY.md"], inode)
    assert sorted(os.listdir(home.root)) == ["config.json", "data", "projects"]


def test_a_new_volume_with_only_the_archive_counts_as_empty(archive, other):
    other.make(other.root / "lost+found")
    inside = shutil.copy(archive, other.root / "b.tgz")
    assert restore(other, inside).previous is None
    assert sorted(os.listdir(other.root)) == ["b.tgz", "config.json", "data", "lost+found", "projects"]


def test_in_a_mount_point_the_previous_content_stays_inside_and_out_of_backups(home, archive, tmp_path, monkeypatch):
    rename = os.rename

    def within_the_mount(source, target, **folders):
        if not folders and not str(target).startswith(f"{home.root}/"):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target, **folders)

    monkeypatch.setattr(os, "rename", within_the_mount)
    kept = [restore(home, archive, force=True).previous for _ in range(2)]
    assert sorted(home.root.glob(".before-restore-*/config.json")) == sorted(path / "config.json" for path in kept)
    assert create(home, tmp_path).manifest.entries == verify(archive).manifest.entries


@pytest.mark.parametrize("failing", range(1, 8))
def test_a_failure_at_any_rename_leaves_the_old_home(home, workspace, archive, refused, monkeypatch, failing):
    (workspace / "newer.md").touch()
    rename, calls = os.rename, iter(range(1, 1000))

    def renaming(*paths, **folders):
        if next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error")
        rename(*paths, **folders)

    monkeypatch.setattr(os, "rename", renaming)
    refused(archive, "Input/output error.*It is as it was", PepeError)


SIGNALS_ITSELF = """
import itertools, os, sys
from pepe.cli.main import main
name, number, nth = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
real, calls = getattr(os, name), itertools.count(1)
setattr(os, name, lambda *a, **k: (next(calls) == nth and os.kill(os.getpid(), number), real(*a, **k))[1])
main()
"""


def signalled(archive, *when):
    command = [sys.executable, "-c", SIGNALS_ITSELF, *map(str, when), "restore", archive, "--force"]
    return subprocess.run(command, capture_output=True).returncode


@pytest.mark.slow
def test_a_signal_while_unpacking_leaves_the_old_home(home, archive, tree):
    before = tree(home.root)
    assert signalled(archive, "fchmod", signal.SIGTERM.value, 2) == 128 + signal.SIGTERM
    assert tree(home.root) == before


@pytest.mark.slow
def test_a_restore_killed_between_renames_keeps_supervisors_out_and_is_undone(home, workspace, archive, tree):
    (workspace / "newer.md").touch()
    before = tree(home.root)
    assert signalled(archive, "rename", signal.SIGKILL.value, 6) == -signal.SIGKILL
    with pytest.raises(PepeError, match="was cut off"):
        start(home)
    with pytest.raises(UsageError, match="not empty"):
        restore(home, archive)
    assert tree(home.root) == before
    start(home)


def test_nothing_starts_during_a_restore(home, workspace, tmp_path):
    with lock.exclusive(home):
        for action in (lambda: start(home), lambda: create(home, tmp_path)):
            with pytest.raises(PepeError, match="is being restored"):
                action()


@pytest.mark.anyio
async def test_a_supervisor_keeps_a_restore_out_and_no_child_inherits_its_lock(rig, tmp_path):
    rig.script()
    rig.plugin("p", "def say(): return 'hi'\ntools = [say]")
    rig.agent(tools=["say", "bash"], auto_approve=["*"])
    await rig.tool("say")
    await rig.tool("bash", command=f"for fd in /proc/[0-9]*/fd/*; do [ $fd -ef {rig.home.root} ] && echo $fd; done; :")
    assert [line.split("/")[2] for line in rig.results[-1].splitlines() if "/proc/" in line] == [str(os.getpid())]
    with pytest.raises(PepeError, match="Another Pepe process"):
        restore(rig.home, create(rig.home, tmp_path).path, force=True)


def test_paths_into_the_old_home_lead_to_the_new_one(home, workspace, other, tmp_path):
    def document(root):
        record = {"source": f"{root}/plugins/p.py", "sha256": "0"}
        terms = {"secrets": {"A": f"file:{root}/secrets/a", "B": f"file:{home.root}-2/b"}}
        return {"plugins": {"p": {"installed": record, "previous": {"installed": record}, **terms}}}

    write_config(home, document(home.root))
    (workspace / "link").symlink_to(workspace / "MEMORY.md")
    warnings = restore(other, create(home, tmp_path).path).warnings
    assert json.loads(other.config.read_text()) == document(other.root)
    assert (other.workspace("default", "a") / "link").readlink() == other.workspace("default", "a") / "MEMORY.md"
    assert warnings == [f"The config needs {home.root}-2/b, which is not here."]
    assert (other.config.stat().st_mode & 0o777, other.root.stat().st_mode & 0o777) == (0o600, 0o700)


def test_the_config_goes_where_pepe_config_says(home, workspace, other, tmp_path):
    (tmp_path / "used.json").write_text('{"currency": "EUR"}')
    archive = create(replace(home, config=tmp_path / "used.json"), tmp_path).path
    (theirs := tmp_path / "theirs.json").write_text("{}")
    with pytest.raises(UsageError, match=r"theirs\.json exists"):
        restore(replace(other, config=theirs), archive)
    previous = restore(replace(other, config=theirs), archive, force=True).previous
    assert (theirs.read_text(), (previous / "PEPE_CONFIG-theirs.json").read_text()) == ('{"currency": "EUR"}', "{}")
    restore(other, archive, force=True)
    assert other.config.read_text() == '{"currency": "EUR"}'
    assert (other.root / "config.json.unused-1").read_bytes() == home.config.read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_restore_by_root_leaves_all_to_the_homes_owner(archive, other):
    os.chown(other.make(other.root), 12345, 12345)
    restore(other, archive)
    assert {path.lstat().st_uid for path in other.root.rglob("*")} == {12345}
