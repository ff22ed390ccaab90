import os
import shutil
import subprocess

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.installing import skills
from pepe.supervisor.skills import library

pytestmark = pytest.mark.anyio

DEPLOY = "---\nname: deploy\ndescription: Ship it\n---\nGo.\n"


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "from" / "deploy"
    (folder / "scripts").mkdir(parents=True)
    (folder / "SKILL.md").write_text(DEPLOY)
    (folder / "scripts/go.sh").touch(0o755)
    (folder / ".env").write_text("KEY=1")
    return folder


async def install(home, given, force=False):
    return skills.install(home, None, await skills.fetch(home, str(given)), force=force)


def packed(source, tmp_path):
    """As an archive, and as the URL of a repository with the tag v1."""
    archive = shutil.make_archive(tmp_path / "kit-1.0", "gztar", source.parent)
    git = "git init -q && git add . && git -c user.name=A -c user.email=a@a.test commit -qm one && git tag v1"
    subprocess.run(git, shell=True, check=True, cwd=source.parent, env={**os.environ, "GIT_CONFIG_GLOBAL": os.devnull})
    return archive, f"{source.parent.as_uri()}#subdirectory=deploy"


async def test_a_folder_an_archive_and_a_repository_give_the_same_skill(home, source, tmp_path):
    archive, url = packed(source, tmp_path)
    for given, ref in ((source, None), (source / "SKILL.md", None), (archive, None), (url, "v1")):
        found = await skills.fetch(home, str(given), ref)
        modes = {name: file.executable for name, file in found.files.items()}
        assert (found.name, modes) == ("deploy", {"SKILL.md": False, "scripts/go.sh": True})


@pytest.mark.slow
async def test_an_archive_and_a_repository_are_held_to_the_limit_for_a_skill(home, source, tmp_path):
    os.truncate(source / "scripts/go.sh", 21 << 20)
    for given in packed(source, tmp_path):
        with pytest.raises(UsageError, match="over the limit of 20 MiB for a skill"):
            await skills.fetch(home, given)


async def test_a_single_file_comes_alone(home, source):
    (source.parent / "SKILL.md").write_text(DEPLOY)
    (source.parent / "notes.MD").write_text("Take notes")
    for file, name in (("SKILL.md", "deploy"), ("notes.MD", "notes")):
        found = await skills.fetch(home, str(source.parent / file))
        assert (found.name, list(found.files)) == (name, ["SKILL.md"])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "out").symlink_to(folder.parent / "private"), "leads out"),
        (lambda folder: os.mkfifo(folder / "pipe"), "not a regular file"),
        (lambda folder: (folder / "SKILL.md").write_text("---\nname: ../x\n---\nGo"), "cannot name a skill"),
        (lambda folder: (folder / "SKILL.md").write_text("---\n"), "no closing"),
        (lambda folder: (folder / "SKILL.md").write_text("\n\n<!DOCTYPE html>\n<html>"), "a web page"),
        (lambda folder: (folder / "SKILL.md").rename(folder / "scripts/SKILL.md"), "such as scripts"),
        (lambda folder: os.truncate(folder / "scripts/go.sh", 21 << 20), "20 MiB"),
        (shutil.rmtree, "no file or folder"),
    ],
)
async def test_a_bad_source_changes_nothing(home, source, spoil, cause):
    await install(home, source)
    (source.parent / "private").write_text("Private")
    before = sorted(home.root.rglob("*"))
    spoil(source)
    with pytest.raises(UsageError, match=cause):
        await install(home, source, force=True)
    assert sorted(home.root.rglob("*")) == before
    assert (home.skills() / "deploy/SKILL.md").read_text() == DEPLOY


@pytest.mark.parametrize("can_exchange", [True, False])
async def test_only_force_replaces_and_what_was_made_in_the_home_is_kept(home, source, put, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(skills, "exchange", lambda one, other: False)
    put("deploy.md", "By hand")
    with pytest.raises(UsageError, match="--force"):
        await install(home, source)
    (kept,) = await install(home, source, force=True)
    assert kept.read_text() == "By hand"
    assert await install(home, source, force=True) == []

    put("deploy/extra.txt", "Added")
    (kept,) = await install(home, source, force=True)
    assert (kept / "extra.txt").read_text() == "Added"
    assert not (home.skills() / "deploy/extra.txt").exists()

    (skill,) = library.stored(home, None)
    assert skills.remove(home, skill) is None
    assert [path.name for path in home.skills().rglob("*")] == [".installed"]
