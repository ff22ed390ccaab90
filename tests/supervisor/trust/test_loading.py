import os

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.trust import contents


def skill(text):
    return f"---\ndescription: {text}\n---\nDo it as {text}.\n"


@pytest.mark.parametrize(
    "path", ["settings.json", "skills", "prompts/fix.md", "plugins/one.py", "plugins/two/data.txt", "plugins/two/lib"]
)
def test_no_link_is_followed_even_within_the_working_folder(work, path):
    (work.root / "private").mkdir()
    (work.root / "private/notes.md").write_text("{}")
    work.write("plugins/two/plugin.py", "")
    link = work.root / ".pepe" / path
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(os.path.relpath(work.root / ("private/notes.md" if "." in path else "private"), link.parent))
    assert link.exists()
    with work.load() as file:
        assert [item.name for item in file.home.folder.rglob("*") if not item.is_dir()] == ["plugin.py"]
    assert f"'.pepe/{path}' is skipped: it is a link" in work.warned


def test_a_linked_pepe_folder_and_a_pipe_are_skipped(work, other):
    other.write("prompts/fix.md", "Fix it.")
    os.mkfifo(other.root / ".pepe/prompts/pipe.md")
    (work.root / ".pepe").symlink_to(other.root / ".pepe")
    assert contents.read(work.root).files == {}
    found = contents.read(other.root)
    assert list(found.files) == ["prompts/fix.md"]
    assert "special file" in found.skipped[0]


@pytest.mark.parametrize(("limit", "fits"), [("BYTES", 8), ("ENTRIES", 3), ("DEPTH", 2)])
def test_too_much_is_refused(work, monkeypatch, limit, fits):
    work.write("skills/a/one", "1234")
    work.write("skills/a/two", "1234")
    monkeypatch.setattr(contents, limit, fits)
    assert len(contents.read(work.root).files) == 2
    monkeypatch.setattr(contents, limit, fits - 1)
    with pytest.raises(UsageError, match="too much to load"):
        contents.read(work.root)


def test_a_copy_ends_with_its_command_and_one_left_by_a_kill_is_swept(work, home):
    work.write("prompts/fix.md", "Fix it.")
    left = home.make(home.cache / "folders/left")
    with work.load() as first:
        for copy in (left, first.home.folder):
            os.utime(copy, (0, 0))
        with work.load():
            assert (first.home.folder / "prompts/fix.md").read_text() == "Fix it."
    assert list(left.parent.iterdir()) == []
    assert work.warnings == []


@pytest.mark.anyio
async def test_skills_load_as_they_were_at_the_start_and_never_replace_the_operators(rig, work):
    (rig.home.make(rig.home.skills()) / "deploy.md").write_text(skill("the operator says"))
    work.write("skills/deploy/SKILL.md", skill("the folder says"))
    work.write("skills/review.md", skill("at the start"))
    model = rig.script([call("skill", name=name) for name in ("deploy", "review", "late")], "done")
    async with work.trusted(rig):
        work.write("skills/review.md", skill("rewritten"))
        work.write("skills/late.md", skill("planted"))
        await rig.run(folder=work.root)
    assert "- deploy: the operator says\n- review: at the start\n" in model.requests[0]["messages"][0]["content"]
    assert "as the operator says" in rig.results[0]
    assert "as at the start" in rig.results[1]
    assert "There is no skill 'late'" in rig.results[2]
    assert ".pepe/skills/deploy is skipped: you have a skill of that name" in work.warnings[0]
    assert "changed while Pepe ran" in work.warnings[1]
