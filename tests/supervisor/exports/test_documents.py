import os
from pathlib import Path

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents.removal import remove_agent
from pepe.supervisor.exports.documents import write
from pepe.supervisor.exports.finding import find
from support.transcripts import user

pytestmark = pytest.mark.anyio


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Path.cwd()


@pytest.mark.parametrize(
    ("name", "format", "start"),
    [("a.MD", None, "# Session"), ("a.jsonl", None, '{"type"'), ("a", None, "<!doctype"), ("a.txt", "md", "# Session")],
)
async def test_the_format_follows_the_ending_and_the_file_is_private(rig, stored, folder, name, format, start):
    path = await write(rig.services, await stored(user("Hi")), Path(name), format)
    assert path.read_text().startswith(start)
    assert (path.stat().st_mode & 0o777, os.listdir(folder)) == (0o600, [name])


async def test_without_a_path_each_export_gets_a_free_name_in_the_folder(rig, stored, folder):
    tree = await stored(user("Hi"), key="../a b")
    paths = [await write(rig.services, tree, None) for _ in range(2)]
    assert paths == [folder / "session-a-b.html", folder / "session-a-b-2.html"]


async def test_only_force_replaces_a_file(rig, stored, folder):
    tree, path = await stored(user("Hi")), folder / "a.md"
    path.write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        await write(rig.services, tree, path)
    assert path.read_text() == "mine"
    await write(rig.services, tree, path, force=True)
    assert ("> Hi" in path.read_text(), path.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("link.md", "is a link"),
        ("dangling.md", "is a link"),
        ("out/a.md", "through a link"),
        ("{workspace}/out/a.md", "through a link"),
        ("pipe.md", "special file"),
        ("missing/a.md", "does not exist"),
        (".", "is a folder"),
        ("a.pdf", "No format goes by"),
    ],
)
async def test_a_path_that_cannot_be_trusted_changes_nothing(rig, stored, folder, tmp_path, name, cause):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a.md").write_text("mine")
    for link, target in {"link.md": outside / "a.md", "dangling.md": outside / "b.md", "out": outside}.items():
        (folder / link).symlink_to(target)
    (rig.workspace / "out").symlink_to(outside)
    os.mkfifo(folder / "pipe.md")
    with pytest.raises(UsageError, match=cause):
        await write(rig.services, await stored(user("Hi")), Path(name.format(workspace=rig.workspace)), force=True)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"a.md": "mine"}
    assert len(os.listdir(folder)) == 4


async def test_a_session_is_found_by_key_agent_or_id(rig, stored):
    rig.configure(projects={"acme": {}}, agents={"one": {}, "acme/one": {}})
    first, second = [(await stored(user("Hi"), agent=agent)).record for agent in ("one", "acme/one")]
    with pytest.raises(UsageError, match=r"Several agents .* acme/one \(id \w{12}\).* Add --agent"):
        find(rig.services, "work", None, None)
    assert find(rig.services, "work", "one", None) == first
    assert find(rig.services, "work", "acme/one", None) == find(rig.services, "work", None, "acme") == second
    for name, agent, project, cause in [
        ("wrok", None, None, "Did you mean 'work'"),
        ("", None, None, "no session ''"),
        ("\udcff", None, None, "There is no session"),
        (first.session.id[:7], None, None, "There is no session"),
        (first.session.id, None, "acme", "in project acme"),
        ("work", "onr", None, "Did you mean 'one'"),
        ("work", None, "", "no project ''"),
    ]:
        with pytest.raises(UsageError, match=cause):
            find(rig.services, name, agent, project)
    remove_agent(rig.services.file, "one")
    assert find(rig.services, first.session.id[:12], None, None) == first
