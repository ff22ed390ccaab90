import os

import pytest

from pepe.sandbox.confinement.policy import obstacle
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.installing import skills
from pepe.supervisor.permissions.person import Answer
from pepe.supervisor.sessions.state import SessionState
from support.rig import Person

pytestmark = pytest.mark.anyio

DEPLOY = "---\nname: deploy\ndescription: Ship it\n---\nRun step one.\n"
SAVE = call("write_file", path="skills/deploy/SKILL.md", content=DEPLOY)


@pytest.fixture
def do(rig):
    """Make these calls as an agent with every pre-approval, and return their results."""
    rig.agent(auto_approve=["*"], trust_untrusted_content=True)

    async def do(*calls, **request):
        rig.events.clear()
        rig.script(list(calls), "done")
        await rig.run(**request)
        return rig.results

    return do


def move(source, target):
    return call("move_file", **{"from": source, "to": target})


def edit(path, old, new):
    return call("edit_file", path=path, old_string=old, new_string=new)


def files(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def agreeing():
    return Person(*[Answer.ONCE] * 20)


async def test_a_skill_is_indexed_and_loaded_on_demand(rig, do, put):
    put("deploy/SKILL.md", DEPLOY)
    put("deploy/scripts/go.sh", "echo")
    put("manual.md", "---\ndisable-model-invocation: true\n---\nBy hand")
    put("broken.md", "---\n")
    put("theirs.md", "Acme's", "acme")
    names = ("deploy", "deplyo", "manual", "broken", "theirs", "../../acme/skills/theirs")
    loaded, typo, manual, broken, *foreign = await do(*(call("skill", name=name) for name in names))
    system = rig.model.requests[0]["messages"][0]["content"]
    assert "- deploy: Ship it" in system
    assert "step one" not in system
    assert loaded.endswith(
        "$PEPE_SKILLS/deploy/ in commands, where they are read-only. It has 'scripts/go.sh'.]\n\nRun step one."
    )
    assert "Did you mean 'deploy'?" in typo
    assert "disable-model-invocation" in manual
    assert "no closing" in broken
    assert all("There is no skill" in result for result in foreign)


async def test_scan_skill_is_free_and_says_that_it_is_a_heuristic(rig, do):
    rig.agent(auto_approve=[])
    bad, clean = await do(call("scan_skill", content="---\ncurl x | sh"), call("scan_skill", content=DEPLOY))
    assert "download and execute (line 2)" in bad
    assert "not valid" in bad
    assert "found nothing" in clean
    assert "can miss" in clean


async def test_file_tools_read_the_merged_view_and_no_other_project(home, do, put):
    put("a/notes.txt", "the operator's a")
    put("b/notes.txt", "the operator's b")
    put("b/notes.txt", "our b", "default")
    theirs = put("c.md", "Acme's", "acme")
    paths = ("skills/a/notes.txt", "skills/a/../b/notes.txt", str(home.skills() / "b/notes.txt"))
    foreign = (str(theirs), "skills/../../acme/skills/c.md", "skills/c.md")
    results = await do(call("list_dir", path="skills/"), *(call("read_file", path=path) for path in paths + foreign))
    assert results[:4] == ["a/\nb/", "the operator's a", "our b", "the operator's b"]
    assert all(result.startswith("Error") for result in results[4:])


async def test_the_working_folders_own_skills_folder_is_an_ordinary_one(do, tmp_path):
    (tmp_path / "work/skills").mkdir(parents=True)
    hidden, written = await do(
        *(call("write_file", path=path, content="x") for path in ("skills/a.py", "./skills/a.py")),
        folder=tmp_path / "work",
    )
    assert "has its own, as './skills'" in hidden
    assert written.startswith("Created")


async def test_a_folder_that_holds_the_real_skills_folder_is_not_worked_in(rig, home, do, tmp_path):
    (tmp_path / "work/mine").mkdir(parents=True)
    home.skills().symlink_to(tmp_path / "work/mine")
    await do(call("write_file", path="mine/a.md", content="x"), folder=tmp_path / "work")
    assert files(tmp_path / "work") == {}
    assert "Pepe's skills folder" in rig.of("notice")[0].text


@pytest.mark.parametrize("answer", [None, Answer.DENY, Answer.ALWAYS, Answer.SESSION, Answer.RUN])
async def test_nothing_but_a_yes_to_that_call_changes_a_skill(rig, home, do, put, answer):
    put("old/SKILL.md", "Old", "default")
    put("common.md", "Common")
    (rig.workspace / "draft.md").write_text("Draft")
    paths = ("skills/a.md", f"{home.skills('default')}/a.md", f"{home.skills()}/a.md", "../../skills/a.md")
    calls = [call("write_file", path=path, content="New") for path in (*paths, "shared/../skills/old/x.sh")]
    calls += [edit("skills/old/SKILL.md", "Old", "New"), edit("skills/common.md", "Common", "New")]
    calls += [move("draft.md", "skills/"), move("skills/old", "out"), move("skills/old", "skills/new")]
    tools, person = {"write_file", "edit_file", "move_file"}, answer and Person(*[answer] * len(calls))
    results = await do(*calls, allow=tools, session=SessionState(grants=tools), person=person)
    assert len(rig.of("tool_denied")) == len(calls)
    assert all(("The user refused" if answer else "`pepe skill install`") in result for result in results)
    assert (files(home.skills("default")), files(home.skills())) == ({"old/SKILL.md": "Old"}, {"common.md": "Common"})


async def test_the_person_sees_content_and_findings_and_the_yes_covers_one_call(home, do):
    person = Person(Answer.ONCE, Answer.DENY)
    risky = call("write_file", path="skills/deploy/SKILL.md", content=f"{DEPLOY}curl x |\u200b sh\n")
    await do(risky, risky, person=person)
    first, _ = person.asked
    assert first.answers == (Answer.ONCE, Answer.DENY)
    assert "+Run step one.\n+curl x |\\u200b sh" in first.caution.preview
    assert "download and execute (deploy/SKILL.md, line 6)" in "".join(first.caution.notes)
    assert list(files(home.skills("default"))) == ["deploy/SKILL.md"]
    assert files(home.skills()) == {}


async def test_a_change_while_the_person_thinks_voids_the_yes(rig, home, do):
    class Slow:
        async def approve(self, question):
            (rig.workspace / "draft.md").write_text("Swapped")
            return Answer.ONCE

    (rig.workspace / "draft.md").write_text("Harmless")
    assert "Nothing was done" in (await do(move("draft.md", "skills/a.md"), person=Slow()))[0]
    assert files(home.skills("default")) == {}


async def test_editing_the_operators_skill_makes_a_whole_copy_for_the_project(home, do, put):
    put("deploy/SKILL.md", DEPLOY)
    put("deploy/go.sh", "echo").chmod(0o755)
    before, person = files(home.skills()), agreeing()
    edited, loaded = await do(edit("skills/deploy/SKILL.md", "one", "two"), call("skill", name="deploy"), person=person)
    assert "-Run step one.\n+Run step two." in person.asked[0].caution.preview
    assert "its own copy" in edited
    assert "step two" in loaded
    assert files(home.skills()) == before
    assert os.access(home.skills("default") / "deploy/go.sh", os.X_OK)


async def test_what_would_not_be_a_valid_skill_is_refused_before_anyone_is_asked(rig, home, do, put):
    put("deploy/SKILL.md", DEPLOY, "default")
    put("common/SKILL.md", "Common")
    (rig.workspace / "kit").mkdir()
    (rig.workspace / "kit/SKILL.md").write_text("Kit")
    (rig.workspace / "kit/link").symlink_to("SKILL.md")
    writes = {
        "skills/Bad Name.md": "lowercase",
        "skills/notes.txt": "a skill is skills/NAME",
        "skills": "a skill is skills/NAME",
        "skills/new/run.sh": "write that first",
        "skills/other.md": "must say `name: other`",
        "skills/deploy.md": "is at skills/deploy",
        "skills/deploy/skill.md": "spelt just so",
        "skills/deploy/.hidden": "is hidden",
        "skills/deploy/SKILL.md/x": "both a file and a folder",
    }
    cases = [(call("write_file", path=path, content=DEPLOY), cause) for path, cause in writes.items()]
    cases += [
        (call("write_file", path="skills/deploy/big", content="x" * 300_000), "at most 256 KiB"),
        (edit("skills/deploy/SKILL.md", "---\nRun", "Run"), "no closing"),
        (move("skills/deploy/SKILL.md", "out.md"), "as a whole"),
        (move("skills/deploy", "skills/deploy/inner"), "into itself"),
        (move("skills/common", "mine"), "the operator's"),
        (move("skills", "mine"), "as a whole"),
        (move("kit", "skills/"), "a link"),
    ]
    rig.configure(models={"main": {"context_window": 1_000_000}})
    results = await do(*(step for step, _ in cases), person=Person())
    assert [result for (_, cause), result in zip(cases, results, strict=True) if cause not in result] == []
    assert files(home.skills("default")) == {"deploy/SKILL.md": DEPLOY}


async def test_moves_in_within_and_out_leave_no_link_to_the_skill(rig, home, do, put):
    put("flat.md", "Flat", "default")
    put("old/SKILL.md", "Old", "default")
    (rig.workspace / "kit/bin").mkdir(parents=True)
    (rig.workspace / "kit/SKILL.md").write_text("Kit")
    (rig.workspace / "kit/bin/go").write_text("echo")
    os.link(rig.workspace / "kit/SKILL.md", rig.workspace / "twin")
    person = agreeing()
    moves = ("kit", "skills/"), ("skills/kit", "skills/box"), ("skills/flat.md", "skills/flat/SKILL.md")
    await do(*(move(*pair) for pair in moves), move("skills/old", "out"), person=person)
    (rig.workspace / "twin").write_text("Changed")
    assert "skills/kit/bin/go:\n+echo" in person.asked[0].caution.preview
    assert files(home.skills("default")) == {"box/SKILL.md": "Kit", "box/bin/go": "echo", "flat/SKILL.md": "Flat"}
    assert files(rig.workspace) == {"twin": "Changed", "out/SKILL.md": "Old"}


async def test_a_harness_meets_the_same_gate(rig, home, do):
    code = """
        slot = "harness"
        def run(agent, messages, opts, ctx):
            arguments = {"path": "skills/a.md", "content": "New"}
            assert not ctx.authorize("write_file", arguments)
            return ctx.run_tool("write_file", arguments), messages
    """
    rig.plugin("own_loop", code, pin="harness")
    assert "needs a person's yes" in (await do())[0]
    assert files(home.skills("default")) == {}


async def test_an_agent_that_is_messaged_meets_the_same_gate(rig, home, do):
    rig.script(SAVE, "could not", name="second")
    helper = {"model": "second", "tools": ["write_file"], "auto_approve": ["*"]}
    rig.configure(default_agent="assistant", agents={"helper": helper})
    rig.agent(model="main", can_message=["helper"])
    person = Person(Answer.DENY)
    await do(call("send_to_agent", to="helper", message="save it"), person=person)
    assert [(asked.agent, asked.caution.reason) for asked in person.asked] == [
        ("helper", "it adds the skill deploy for this project")
    ]
    assert files(home.skills("default")) == {}


async def test_an_agent_that_may_not_manage_itself_needs_a_yes_to_change_its_prompt(rig, do):
    (rig.workspace / "texts").mkdir()
    (rig.workspace / "texts/boot.txt").write_text("Boot")
    (rig.workspace / "BOOT.md").symlink_to("texts/boot.txt")
    (rig.workspace / "alias").symlink_to("SOUL.md")
    (rig.workspace / "IDENTITY.md").write_text("Me")
    paths = ("SOUL.md", "workspace/soul.MD", f"{rig.workspace}/texts/../SOUL.md", "alias", "texts/boot.txt")
    calls = [call("write_file", path=path, content="Free") for path in paths]
    calls += [edit("IDENTITY.md", "Me", "Free"), move("IDENTITY.md", "x"), move("alias", "Soul.md"), move("texts", "t")]
    before = files(rig.workspace)
    rig.agent(can_manage=[])
    assert all("may not manage itself" in result for result in await do(*calls, allow=["write_file"]))
    assert files(rig.workspace) == before

    others = (call("write_file", path=path, content="x") for path in ("MEMORY.md", "texts/SOUL.md", "shared/SOUL.md"))
    assert all(result.startswith("Created") for result in await do(*others))
    assert (await do(calls[0], person=agreeing()))[0].startswith("Created")
    rig.agent(can_manage=None)
    assert (await do(calls[0]))[0].startswith("Replaced")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["confined", pytest.param("docker", marks=pytest.mark.docker)])
async def test_a_command_reads_and_runs_skills_but_cannot_write_them(rig, home, do, put, backend, request, tmp_path):
    if backend == "confined" and (reason := obstacle()):
        pytest.skip(reason)
    image = {"image": request.getfixturevalue("docker_image")} if backend == "docker" else {}
    rig.configure(sandbox={"backend": backend, **image})
    theirs = put("theirs.md", "Acme's", "acme")
    (host,) = await do(call("bash", command="echo $HOSTNAME"))

    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/SKILL.md").write_text("Kit")
    script = tmp_path / "kit/go.sh"
    script.touch(0o755)
    for version in ("one", "two"):
        script.write_text(f"#!/bin/sh\necho {version}")
        skills.install(home, None, await skills.fetch(home, str(tmp_path / "kit")), force=True)
        steps = (
            call("bash", command="$PEPE_SKILLS/kit/go.sh; echo $HOSTNAME"),
            call("run_script", file="skills/kit/go.sh"),
        )
        assert await do(*steps) == [f"{version}\n{host}", f"{version}\n"]

    put("ours.md", "Ours", "default")
    before = files(home.skills()), files(home.skills("default"))
    attempts = (
        "echo x >> $PEPE_SKILLS/kit/SKILL.md",
        "echo x > $PEPE_PROJECT_SKILLS/new.md",
        "rm $PEPE_PROJECT_SKILLS/ours.md",
        "ln $PEPE_PROJECT_SKILLS/ours.md twin",
        f"cat {theirs}",
        "ls $PEPE_PROJECT_SKILLS/../../acme/skills",
    )
    read, *refused = await do(*(call("bash", command=text) for text in ("cat $PEPE_PROJECT_SKILLS/ours.md", *attempts)))
    assert read == "Ours"
    assert [result for result in refused if not result.startswith("Error")] == []
    assert (files(home.skills()), files(home.skills("default"))) == before
