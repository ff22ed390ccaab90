import asyncio
import dataclasses
import sqlite3
from contextlib import closing, suppress

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.events import ignore
from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.sessions import stored
from pepe.supervisor.sessions.tree import Role
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.tools.toolbox import Toolbox
from pepe.supervisor.turn.request import TurnRequest
from support.rig import said
from support.waiting import until

pytestmark = pytest.mark.anyio

NOTHING = TurnRequest("")
AWAY = Status(400, "away")


def long(count):
    return [{"role": ("user", "assistant")[at % 2], "content": f"m{at} " + "word " * 100} for at in range(count)]


def summarising(body):
    return "THE SUMMARY" if body["messages"][0]["content"].startswith("You condense") else "ok"


async def reopened(rig, key="k"):
    rig.services.conversations.clear()
    return await rig.session(key)


async def test_branching_changes_what_is_sent_and_erases_nothing(rig):
    model = rig.script(*"ABCDE")
    talk = await rig.session()
    await rig.send("one")
    await rig.send("two, expanded", typed="/two")
    before = (await talk.tree()).entries
    assert (await talk.undo()).shown == "/two"
    await rig.send("other")
    await talk.retry(NOTHING, ignore)
    assert await talk.go_to(4) is None
    await rig.send("three")
    assert [said(body) for body in model.requests[2:]] == [
        ["one", "A", "other"],
        ["one", "A", "other"],
        ["one", "A", "two, expanded", "B", "three"],
    ]
    tree = await talk.tree()
    assert before.items() <= tree.entries.items()
    assert [tree.shown(leaf).text for leaf in tree.leaves()] == ["C", "D", "E"]


async def test_going_to_a_step_keeps_its_results(rig):
    model = rig.script([call("list_dir"), call("list_dir", path="shared/")], "A", "B")
    await rig.send()
    await (await rig.session()).go_to(2)
    await rig.send()
    assert model.requests[2]["messages"][:5] == model.requests[1]["messages"]


@pytest.mark.parametrize("earlier", [[], ["one", "A"]])
async def test_a_message_that_failed_is_left_out_until_it_is_retried(rig, earlier):
    model = rig.script(*earlier[1:], AWAY, "B")
    for prompt in earlier[:1]:
        await rig.send(prompt)
    with pytest.raises(PepeError, match="away"):
        await rig.send("two")
    talk = await reopened(rig)
    assert [message["content"] for message in talk.messages] == earlier
    await talk.retry(NOTHING, ignore)
    assert said(model.requests[-1]) == [*earlier, "two"]


@pytest.mark.parametrize("steps", [[AWAY], ["A", AWAY], ["A", "B"]])
@pytest.mark.parametrize("model", [None, "no such"])
async def test_a_retry_that_gets_no_reply_leaves_the_branch_as_it_was(rig, steps, model):
    asked = rig.script(*steps, *([] if model else [AWAY]), "C")
    talk = await rig.session()
    for at in range(len(steps)):
        with suppress(PepeError):
            await rig.send(f"m{at}")
    before = talk.messages
    with pytest.raises(PepeError):
        await talk.retry(TurnRequest("", model=model), ignore)
    assert (await reopened(rig)).messages == before
    await talk.retry(NOTHING, ignore)
    assert asked.requests[-1] == asked.requests[len(steps) - 1]


async def test_a_model_that_is_chosen_after_a_failure_gets_the_retry(rig):
    rig.script(AWAY, "from main")
    rig.script("from other", name="other")
    talk = await rig.session()
    with pytest.raises(PepeError):
        await rig.send()
    await talk.choose_model("other")
    assert (await talk.retry(NOTHING, ignore)).content == "from other"


async def test_undo_gives_a_failed_message_back_before_it_takes_an_answered_one(rig):
    rig.script("A", AWAY)
    talk = await rig.session()
    await rig.send("one")
    with pytest.raises(PepeError):
        await rig.send("two")
    assert ((await talk.undo()).text, len(talk.messages)) == ("two", 2)
    assert ((await talk.undo()).text, len(talk.messages)) == ("one", 0)


async def test_a_retry_goes_on_after_the_tools_that_have_run(rig):
    model = rig.script(call("bash", command="echo x >>ran"), AWAY, "A")
    with pytest.raises(PepeError):
        await rig.send(allow=["bash"])
    await (await rig.session()).retry(NOTHING, ignore)
    assert model.requests[2] == model.requests[1]
    assert (rig.workspace / "ran").read_text() == "x\n"


async def test_a_retry_keeps_the_images_and_the_taint(rig):
    model = rig.script("A", "B")
    await rig.send("see", images=["data:image/png;base64,AA"], outside=[Outside("a photo")])
    result = await (await reopened(rig)).retry(NOTHING, ignore)
    assert model.requests[1] == model.requests[0]
    assert [part["type"] for part in model.requests[1]["messages"][1]["content"]] == ["text", "image_url", "text"]
    assert result.outside == {Outside("a photo")}


async def test_a_retry_is_tainted_by_what_the_cut_off_turn_had_read(rig, monkeypatch):
    async def outside(self, output):
        return await present(self, dataclasses.replace(output, outside=Outside("a page")))

    present = Toolbox._present
    rig.script("A", call("list_dir"), AWAY, call("write_file", path="a", content=""), "B")
    rig.agent(auto_approve=["*"])
    await rig.send(outside=[Outside("an earlier turn")])
    monkeypatch.setattr(Toolbox, "_present", outside)
    with pytest.raises(PepeError, match="away"):
        await rig.send()
    monkeypatch.setattr(Toolbox, "_present", present)
    assert (await (await reopened(rig)).retry(NOTHING, ignore)).outside == {Outside("a page")}
    assert not (rig.workspace / "a").exists()


async def test_nothing_to_move_to_is_refused(rig):
    talk = await rig.session()
    for move in (talk.undo(), talk.go_to(7), talk.retry(NOTHING, ignore)):
        with pytest.raises(UsageError):
            await move
    assert rig.services.sessions.latest(limit=9) == []


async def test_each_conversation_of_a_session_keeps_what_its_tokens_stand_for(rig):
    rig.script(*["Hello [EMAIL_1]"] * 4)
    rig.agent(hooks=["pii_redact"])
    talk = await rig.session()
    await rig.send("ann@example.com")
    await talk.start_afresh()
    await rig.send("bob@example.com")
    await (await reopened(rig)).go_to(2)
    assert (await rig.send()).content == "Hello ann@example.com"
    tree = await talk.tree()
    assert [tree.shown(leaf).text for leaf in tree.leaves()] == ["Hello bob@example.com", "Hello ann@example.com"]
    await talk.fork(None, "copy")
    assert (await rig.send(key="copy")).content == "Hello ann@example.com"


async def test_a_reply_that_kept_its_tokens_is_read_back_with_them(rig):
    rig.script("Hello [EMAIL_1]")
    rig.agent(hooks=["pii_redact"])
    rig.configure(hooks={"pii_redact": {"reversible": False}})
    assert (await rig.send("ann@example.com")).content == "Hello [EMAIL_1]"
    assert (await (await reopened(rig)).tree()).branch()[-1].text == "Hello [EMAIL_1]"


async def test_what_is_compacted_is_kept_and_is_not_read_again(rig):
    model = rig.script(*[summarising] * 9, context_window=8000)
    rig.agent(tools=[])
    await rig.send("one", history=long(40))
    with closing(sqlite3.connect(rig.home.database)) as database, database:
        database.execute("UPDATE session_entries SET data = 'unreadable' WHERE id = 1")
    await reopened(rig)
    await rig.send("two")
    _, before, after = model.requests
    assert after["messages"][: len(before["messages"])] == before["messages"]
    assert "THE SUMMARY" in said(after)[0]


async def test_a_fork_has_the_branch_with_its_summary_and_goes_its_own_way(rig):
    model = rig.script(*[summarising] * 9, context_window=8000)
    rig.agent(tools=[])
    await rig.send("one", history=long(40))
    await rig.send("two")
    talk = await rig.session()
    other, taken = await talk.fork(talk.journal.context[-2].id, "copy")
    await rig.send("instead", key="copy")
    await rig.send("three")
    assert taken.text == "two"
    assert said(model.requests[3]) == [*said(model.requests[2])[:-1], "instead"]
    assert said(model.requests[4])[-3:] == ["two", "ok", "three"]
    assert (await other.tree()).branch()[0].text.startswith("m0 ")
    with pytest.raises(UsageError, match="already"):
        await talk.fork(None, "copy")


async def test_compacting_on_request_has_a_focus_and_is_metered(rig):
    model = rig.script(*[summarising] * 2)
    assert not await (await rig.session("empty")).compact(NOTHING, ignore)
    talk = await rig.session(history=long(6))
    assert await talk.compact(NOTHING, rig.events.append, "the dates")
    await rig.send()
    assert "the dates" in model.requests[0]["messages"][0]["content"]
    assert ["THE SUMMARY" in str(model.requests[1]), "m1 " in str(model.requests[1])] == [True, False]
    assert [event.type for event in rig.events[:4]] == ["run_started", "usage", "compaction", "done"]
    assert [item.text for item in (await talk.tree()).branch() if item.role is Role.COMPACTION] == ["THE SUMMARY"]


async def test_a_plugin_is_not_given_again_what_it_has_compacted(rig):
    model = rig.script("A", "B")
    code = """
        slot = "compaction"
        def compact(messages, model, agent, session_key):
            return [{"role": "user", "content": f"had {len(messages)}"}, *messages[-1:]]
    """
    rig.plugin("last", code, pin="compaction")
    await rig.send("one", history=long(40))
    await reopened(rig)
    await rig.send("two")
    assert ["had 42" in str(model.requests[0]), "had 5" in str(model.requests[1])] == [True, True]


async def test_a_hook_that_is_enabled_later_sees_each_branch_once(rig):
    model = rig.script(*"ABCDE")
    rig.plugin("marks", "redacts = True\ndef hook(stage, text): return f'<{text}>' if stage == 'inbound' else text")
    await rig.send("one")
    rig.agent(hooks=["marks"])
    for prompt in ("two", "three"):
        await reopened(rig)
        await rig.send(prompt)
    await (await reopened(rig)).go_to(2)
    await rig.send("other")
    assert [said(body) for body in model.requests[2:]] == [
        ["<one>", "<A>", "<two>", "B", "<three>"],
        ["<one>", "<A>", "<other>"],
    ]


LOOPING = """
    slot = "harness"
    def run(agent, messages, opts, ctx):
        while (reply := ctx.call_model(messages)).get("tool_calls"):
            messages += [reply, *ctx.run_tool_calls(reply)]
        return reply["content"], {ending}
"""


@pytest.mark.parametrize(
    ("ending", "kept", "entries"),
    [
        ("[*messages, reply]", ["user", "assistant", "tool", "assistant"], 4),
        ("[*messages[:2], reply]", ["user", "assistant"], 5),
        ("[reply]", ["assistant"], 6),
    ],
)
async def test_a_harness_is_stored_as_it_goes_and_has_the_last_word(rig, held, ending, kept, entries):
    rig.script(call("list_dir"), last := held("A"))
    rig.plugin("looping", LOOPING.format(ending=ending), pin="harness")
    task = asyncio.create_task(rig.send())
    await until(last.reached.is_set)
    assert rig.services.sessions.latest(limit=1)[0].entries == 3
    last.go_on.set()
    await task
    talk = await reopened(rig)
    assert ([message["role"] for message in talk.messages], talk.journal.record.entries) == (kept, entries)


async def test_a_harness_retries_a_message_that_a_new_hook_rewrites(rig):
    rig.script("B")
    talk = await rig.session(history=[{"role": "user", "content": "one"}, {"role": "assistant", "content": "A"}])
    rig.plugin("looping", LOOPING.format(ending="[*messages, reply]"), pin="harness")
    rig.plugin("marks", "redacts = True\ndef hook(stage, text): return f'<{text}>' if stage == 'inbound' else text")
    rig.agent(hooks=["marks"])
    await talk.retry(NOTHING, ignore)
    assert [message["content"] for message in talk.messages] == ["<one>", "B"]


async def test_no_call_runs_that_could_not_be_stored_and_the_session_goes_on(rig):
    def break_the_store(body):
        with closing(sqlite3.connect(rig.home.database)) as database:
            database.execute(
                "CREATE TRIGGER full BEFORE INSERT ON session_entries WHEN NEW.data LIKE '%tool_calls%'"
                " BEGIN SELECT RAISE(FAIL, 'database or disk is full'); END"
            )
        return call("write_file", path="a", content="x")

    model = rig.script(break_the_store, "A")
    with pytest.raises(StoreError, match="disk is full"):
        await rig.send("one", allow=["write_file"])
    await rig.send("two")
    assert not (rig.workspace / "a").exists()
    assert said(model.requests[-1]) == ["one\n\ntwo"]


async def test_a_session_that_is_removed_while_open_starts_anew(rig):
    model = rig.script("A", "B")
    talk = await rig.session()
    await talk.send(TurnRequest("private"), ignore)
    await stored.remove(rig.home, rig.services.sessions, talk.journal.record)
    await talk.send(TurnRequest("two"), ignore)
    assert said(model.requests[-1]) == ["two"]


async def test_a_chosen_model_lasts(rig):
    rig.script("from main")
    rig.script("from other", "again", name="other")
    await (await rig.session()).choose_model("other")
    assert (await rig.send()).content == "from other"
    await (await reopened(rig)).start_afresh()
    assert (await rig.send()).content == "again"
    assert (await rig.send(model="main")).content == "from main"
