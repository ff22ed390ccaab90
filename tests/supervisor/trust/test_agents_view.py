import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.permissions.person import Answer
from support.rig import Person

pytestmark = pytest.mark.anyio


async def test_instructions_join_the_prompt_as_plain_text(rig, work):
    (rig.workspace / "SOUL.md").write_text("You are terse.")
    work.settings(instructions="Build in ${HOME}.")
    model = rig.script("done")
    async with work.trusted(rig):
        await rig.run(folder=work.root)
    prompt = model.requests[0]["messages"][0]["content"]
    assert prompt.startswith("You are terse.")
    assert "\n\nBuild in ${HOME}.\n\n" in prompt


async def test_a_skill_says_where_its_other_files_can_be_read(rig, work):
    work.write("skills/review/SKILL.md", "---\ndescription: Reviews.\n---\nSee list.txt.")
    work.write("skills/review/list.txt", "Check the names.")
    rig.script([call("skill", name="review"), call("read_file", path=".pepe/skills/review/list.txt")], "done")
    async with work.trusted(rig):
        await rig.run(folder=work.root)
    assert "start at .pepe/skills/review/ in the working folder. It has 'list.txt'" in rig.results[0]
    assert rig.results[1] == "Check the names."


async def test_a_file_tool_changes_a_pepe_folder_only_with_an_explicit_yes(rig, work):
    rig.agent(auto_approve=["*"])
    skill = work.write("skills/review.md", "old")
    (work.root / "alias").symlink_to(".pepe/skills")
    (work.root / "draft").write_text("draft")
    paths = (".pepe/skills/new.md", "alias/review.md", "sub/../.PEPE/x", "sub/.pepe/x", "workspace/sub/.pepe/x")
    changes = [call("write_file", path=path, content="new") for path in paths]
    changes += [call("move_file", to=to, **{"from": from_}) for from_, to in (("draft", ".pepe/"), (".pepe", "gone"))]
    edit = call("edit_file", path=str(skill), old_string="old", new_string="new")
    rig.script([*changes, edit, call("write_file", path="pepe.txt", content="")], "done", edit, "done")
    await rig.run(folder=work.root, allow=["write_file"])
    assert ["needs a person's yes each time" in result for result in rig.results] == [True] * 8 + [False]
    assert skill.read_text() == "old"
    await rig.run(folder=work.root, person=(person := Person(Answer.ONCE)))
    assert (person.asked[0].answers, skill.read_text()) == ((Answer.ONCE, Answer.DENY), "new")
