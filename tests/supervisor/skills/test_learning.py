import json

import pytest

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.permissions.person import Answer
from support.rig import Person

pytestmark = pytest.mark.anyio

SAVE, CORRECT = "offers to save it as a skill", "offers to correct deploy"
LOAD, FAIL = call("skill", name="deploy"), call("read_file", path="missing")


def lists(count):
    return [call("list_dir", path="." + "/" * number) for number in range(count)]


def search(query="x"):
    return call("memory_search", query=query)


WORK = [*lists(3), search()]


@pytest.fixture
def notes(rig, put):
    """Run these steps, and return for each request how many notes of each kind it held."""
    put("deploy.md", "Ship it")
    rig.agent(skill_learning=True)

    async def notes(*steps, **request):
        rig.script(*steps, "done")
        notes.result = await rig.run(**request)
        sent = [json.dumps(body["messages"]) for body in rig.model.requests]
        return [(text.count(SAVE), text.count(CORRECT)) for text in sent]

    return notes


@pytest.mark.parametrize(
    ("steps", "last"),
    [
        (WORK, (1, 0)),
        ([WORK], (1, 0)),
        (WORK[1:], (0, 0)),
        (lists(5), (0, 0)),
        ([*WORK[1:], FAIL], (0, 0)),
        ([*lists(4), FAIL], (0, 0)),
        ([LOAD, *WORK], (0, 0)),
        ([*WORK, LOAD], (0, 0)),
        ([call("read_file", path="skills/deploy.md"), *WORK], (0, 0)),
        ([call("skill", name="none"), FAIL, *WORK], (1, 0)),
        ([LOAD, FAIL], (0, 1)),
        ([FAIL, LOAD], (0, 0)),
        ([[LOAD, FAIL]], (0, 0)),
        ([LOAD, call("skill", name="none")], (0, 0)),
        ([*WORK, LOAD, FAIL, search("y"), call("read_file", path="other")], (0, 1)),
        ([*WORK, call("write_file", path="skills/new.md", content="Refused")], (0, 0)),
    ],
)
async def test_which_note_a_turn_gets(notes, steps, last):
    assert (await notes(*steps))[-1] == last


async def test_the_note_comes_at_the_bar_stays_once_and_is_never_saved(rig, notes):
    assert await notes(*WORK, search("y"), search("z")) == [(0, 0)] * 4 + [(1, 0)] * 3
    earlier, later = (body["messages"] for body in rig.model.requests[-2:])
    assert later[: len(earlier)] == earlier
    assert SAVE not in json.dumps(notes.result.messages)
    assert await notes(search(), history=notes.result.messages) == [(0, 0)] * 2


@pytest.mark.parametrize(
    "fields",
    [
        {"skill_learning": False},
        {"tools": ["list_dir", "memory_search", "skill"]},
        {"tools": ["list_dir", "memory_search", "write_file"]},
    ],
)
async def test_it_needs_the_flag_and_both_tools(rig, notes, fields):
    rig.agent(**fields)
    assert (await notes(*WORK))[-1] == (0, 0)


async def test_it_adds_nothing_to_the_system_prompt(rig, notes):
    prompts = set()
    for on in (True, False):
        rig.agent(skill_learning=on)
        await notes(*WORK)
        prompts.add(rig.model.requests[-1]["messages"][0]["content"])
    assert len(prompts) == 1


async def test_after_a_yes_the_skill_is_written_and_the_next_turn_has_it(rig, notes):
    await notes(*WORK)
    write = call(
        "write_file", path="skills/survey/SKILL.md", content="---\ndescription: Look around\n---\nList, then search."
    )
    await notes(write, prompt="yes", history=notes.result.messages, person=Person(Answer.ONCE))
    await notes(call("skill", name="survey"))
    assert "- survey: Look around" in rig.model.requests[0]["messages"][0]["content"]
    assert rig.results[-1].endswith("List, then search.")
