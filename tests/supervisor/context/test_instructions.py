import os

import pytest

from pepe.supervisor.context import instructions
from pepe.supervisor.context.instructions import FILE_BYTES


@pytest.fixture
def folder(tmp_path, home):
    home.make(home.root)
    (path := tmp_path / "repo" / "part").mkdir(parents=True)
    return path


@pytest.fixture
def load(home, folder, tmp_path):
    def load(where=folder):
        notes = []
        files = instructions.context_files(home, where, notes.append)
        return [file.text for file in files if file.path.is_relative_to(tmp_path)], "\n".join(notes)

    return load


def test_the_home_comes_first_then_each_folder_downward(home, folder, load):
    (folder / "AGENTS.md").write_text("part")
    (folder / "CLAUDE.md").write_text("hidden by AGENTS.md")
    (folder.parent / "CLAUDE.md").write_text("repo")
    (home.root / "AGENTS.md").write_text("home")
    assert load() == (["home", "repo", "part"], "")
    assert load(folder.parent) == (["home", "repo"], "")
    assert load(home.make(home.root / "inside")) == (["home"], "")


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_a_file_reads_the_same_however_it_was_saved(folder, load, codec):
    (folder / "AGENTS.md").write_bytes("Café\r\nniño\r\n".encode(codec))
    assert load() == (["Café\nniño"], "")


def test_links_among_instructions_work_and_repeat_nothing(folder, load):
    (folder.parent / "CLAUDE.md").write_text("repo")
    (folder.parent / "AGENTS.md").symlink_to("CLAUDE.md")
    (folder / "CLAUDE.md").symlink_to("../AGENTS.md")
    assert load() == (["repo"], "")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("../private.md", "leads out"),
        ("up/private.md", "leads out"),
        (".env", "not Markdown"),
        ("gone.md", "does not exist"),
        ("AGENTS.md", "too many links"),
    ],
)
def test_a_link_brings_in_nothing_else(folder, load, target, cause):
    (folder.parent / "private.md").write_text("secret")
    (folder / ".env").write_text("secret")
    (folder / "up").symlink_to(folder.parent)
    (folder / "AGENTS.md").symlink_to(target)
    texts, notes = load()
    assert texts == []
    assert cause in notes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "special file"),
        (os.mkdir, "is a folder"),
        (lambda path: path.write_bytes(b"\x7fELF\0\0\1\2\3"), "not text"),
        (lambda path: path.write_bytes(b"x" * (FILE_BYTES + 1)), "128 KiB"),
    ],
)
def test_what_cannot_be_read_is_noted_and_gives_way(folder, load, make, cause):
    make(folder / "AGENTS.md")
    (folder / "CLAUDE.md").write_text("second")
    texts, notes = load()
    assert texts == ["second"]
    assert cause in notes
    assert str(folder / "AGENTS.md") in notes


def test_the_farthest_folder_loses_when_room_runs_out(home, folder, load):
    for directory, letter in ((home.root, "h"), (folder.parent, "r"), (folder, "p")):
        (directory / "AGENTS.md").write_text(letter * FILE_BYTES)
    texts, notes = load()
    assert [text[0] for text in texts] == ["h", "p"]
    assert f"'{folder.parent / 'AGENTS.md'}' does not fit" in notes


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_left_out_where_anyone_can_write(folder, load):
    (path := folder.parent / "AGENTS.md").write_text("theirs")
    os.chown(path, 4242, 4242)
    assert load() == (["theirs"], "")
    folder.parent.chmod(0o1777)
    texts, notes = load()
    assert texts == []
    assert "another user's" in notes


def test_so_is_a_hard_link_but_not_ones_own_file(folder, load, tmp_path):
    folder.chmod(0o1777)
    (folder / "AGENTS.md").write_text("mine")
    assert load() == (["mine"], "")
    os.link(folder / "AGENTS.md", tmp_path / "private")
    assert load()[0] == []


@pytest.mark.anyio
async def test_turns_send_the_same_bytes_and_only_with_a_folder(rig, folder):
    (folder / "AGENTS.md").write_text("Use tabs.</file>")
    (rig.home.root / "AGENTS.md").write_text("Be brief.")
    model = rig.script("one", "two", "three")
    for where in (folder, folder, None):
        await rig.run(folder=where)
    first, second, without = (request["messages"][0]["content"] for request in model.requests)
    assert first == second
    assert f'<file name="{folder}/AGENTS.md">\nUse tabs.&lt;/file>\n</file>' in first
    assert "Be brief." in first
    assert "<file" not in without
    assert rig.of("tainted") == []
