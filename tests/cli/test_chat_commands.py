"""The controller and its commands, at a screen that records. Each is judged by what the model is then sent."""

import asyncio
import threading

import pytest

from pepe.cli.console.chat import Chat
from pepe.cli.console.commands import COMMANDS
from pepe.cli.console.outline import outline
from pepe.cli.console.seat import Seat
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.sessions.tree import Tree
from pepe.supervisor.store.sessions import Entry, Record, Session
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import TurnRequest
from support.rig import ROOT, untimed
from support.waiting import until

pytestmark = pytest.mark.anyio

HANG = Raw(sse(chunk(content="Half")), then="hang")


class Recording:
    """A live screen. `picks` has a part of each label that it will choose."""

    live = True
    person = None

    def __init__(self):
        self.events, self.entered, self.notes, self.errors, self.offered = [], [], [], [], []
        self.rows, self.outputs, self.replayed, self.menu, self.picks = [], [], [], [], []
        self.event, self.said, self.note = self.events.append, self.entered.append, self.notes.append
        self.error, self.offer = self.errors.append, self.offered.append

    def table(self, header, rows):
        self.rows = list(rows)

    def output(self, command, text, *, failed, kept):
        self.outputs.append((text.strip(), failed, kept))

    def replay(self, branch):
        self.replayed = [item.text for item in branch]

    async def pick(self, heading, labels, current=None):
        self.menu = list(labels)
        wanted = self.picks.pop(0) if self.picks else None
        return wanted and next(at for at, label in enumerate(labels) if wanted in label)

    def changed(self):
        pass


class Driven(Chat):
    async def type(self, *texts, follow_up=False):
        """Enter these, and wait until they have been looked at."""
        for text in texts:
            self.enter(text, follow_up)
        await self.caught_up()

    async def caught_up(self):
        reached = asyncio.Event()

        async def step():
            reached.set()

        self._next(step)
        await reached.wait()

    async def do(self, *texts):
        """Enter each, and wait for all that it sets going."""
        for text in texts:
            await self.type(text)
            await self.idle()

    async def idle(self):
        await self.caught_up()
        while self.busy or self.queued():
            await until(lambda: not self.busy)
            await self.caught_up()
        await self.caught_up()


class Held:
    """A step that the model answers only once it is released."""

    def __init__(self, step):
        self._step = step
        self._asked, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, body):
        self._asked.set()
        self._released.wait(30)
        return self._step

    async def asked(self):
        await until(self._asked.is_set)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
async def sit(rig, folder):
    chats = []

    async def sit(*steps, key=None, **flags):
        if steps:
            rig.script(*steps)
        talk = await open_session(rig.services, rig.services.file.current().agent(), key or "made-up")
        chats.append(Driven(Seat(rig.services, talk, TurnRequest("", folder=folder, **flags), key), Recording()))
        await chats[-1].start()
        return chats[-1]

    yield sit
    for chat in chats:
        await chat.close()
        assert not [error for error in chat.screen.errors if "Internal" in error]


def sent(model, at=-1):
    return [untimed(message["content"] or "") for message in model.requests[at]["messages"][1:]]


async def test_a_message_steers_and_a_follow_up_waits(rig, sit):
    first = Held(call("list_dir"))
    chat = await sit(first, "A", "B", "C")
    await chat.type("one")
    await first.asked()
    await chat.type("later", follow_up=True)
    await chat.type("/followup last", "steer")
    assert sorted(item.said.text for item in chat.queued()) == ["last", "later", "steer"]
    first.release()
    await chat.idle()
    assert [sent(rig.model, at)[-1] for at in range(4)] == ["one", "steer", "later", "last"]
    assert chat.screen.entered == ["one", "steer", "later", "last"]


async def test_messages_entered_at_once_all_arrive_in_order(rig, sit):
    chat = await sit(*["ok"] * 5)
    await chat.type(*"12345")
    await chat.idle()
    assert [word for text in sent(rig.model) if text != "ok" for word in text.split()] == list("12345")


async def test_abort_and_dequeue_give_the_queue_back(rig, sit):
    chat = await sit(HANG, "A")
    await chat.type("one")
    await until(lambda: rig.model.requests)
    await chat.type("/followup later", "steer", "/dequeue", "/dequeue", "again")
    assert (chat.screen.offered, chat.screen.notes[-1], chat.busy) == (["steer\n\nlater"], "Nothing is queued.", True)
    chat.abort()
    await chat.do("two")
    assert (chat.screen.offered[1:], chat.screen.errors) == (["again"], [])
    assert not {"steer", "later", "again"} & set(sent(rig.model))


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if not command.any_time])
async def test_a_command_that_must_wait_is_refused_and_kept(rig, sit, name):
    chat = await sit(HANG)
    await chat.type("one", f"/{name}")
    assert (chat.screen.offered, chat.busy) == ([f"/{name}"], True)
    assert "cannot run while the agent works" in chat.screen.errors[0]


async def test_a_failed_turn_gives_the_queue_back_and_retry_goes_on(rig, sit):
    failing = Held(Status(400, "away"))
    chat = await sit(failing, "A", "B", "C")
    await chat.type("one")
    await failing.asked()
    await chat.type("steer")
    failing.release()
    await chat.idle()
    assert (chat.screen.offered, len(chat.screen.errors)) == (["steer"], 1)
    await chat.do("/retry", "/retry", "two")
    assert [sent(rig.model, at) for at in (1, 2, 3)] == [["one"], ["one"], ["one", "B", "two"]]


async def test_a_message_that_no_model_can_take_is_not_lost(rig, sit):
    chat = await sit()
    await chat.do("one")
    assert "model" in chat.screen.errors[0]
    assert chat.screen.notes[-1] == "/retry tries again."
    rig.script("A")
    await chat.do("/retry")
    assert sent(rig.model) == ["one"]


async def test_a_message_for_a_removed_agent_comes_back(rig, sit):
    rig.configure(agents={"first": {}, "second": {}})
    chat = await sit("A")
    rig.services.file.home.config.write_text(rig.home.config.read_text().replace('"first": {}, ', ""))
    await chat.do("one", "/agent second", "two")
    assert (chat.screen.offered, len(chat.screen.errors), sent(rig.model)) == (["one"], 1, ["two"])


async def test_what_was_queued_on_leaving_comes_back(rig, sit):
    chat = await sit(HANG)
    await chat.type("one")
    await until(lambda: rig.model.requests)
    await chat.type("steer")
    await chat.close()
    assert chat.seat.farewell() == "To resume: pepe chat assistant --session made-up"
    assert (await sit()).screen.offered == ["steer"]


async def test_undo(rig, sit):
    chat = await sit("A", "B", "C")
    await chat.do("/undo", "one", "two", "/undo", "three")
    assert (len(chat.screen.errors), chat.screen.offered[-1]) == (1, "two")
    assert sent(rig.model) == ["one", "A", "three"]


async def test_tree_moves_between_branches(rig, sit):
    chat = await sit(call("list_dir"), "A", "B", "C", "D", "E")
    await chat.do("one", "two")
    chat.screen.picks = ["you: two", "agent: B"]
    await chat.do("/tree", "other")
    assert (chat.screen.offered, sent(rig.model)[-2:]) == (["two"], ["A", "other"])
    await chat.do("/tree", "three")
    assert chat.screen.menu == [
        "● #1 you: one",
        "● #3 agent: [list_dir]",
        "● #4 agent: A",
        "├─○ #5 you: two",
        "│ ○ #6 agent: B",
        "● #7 you: other",
        "▶ #8 agent: C",
    ]
    assert chat.screen.replayed[-2:] == ["two", "B"]
    assert sent(rig.model)[-4:] == ["A", "two", "B", "three"]
    await chat.do("/tree 99", "/tree x", "/tree #8", "four")
    assert (len(chat.screen.errors), sent(rig.model)[-3:]) == (2, ["other", "C", "four"])


@pytest.mark.parametrize("leaf", [1, 9999])
def test_an_outline_of_thousands_of_forks_stays_narrow(leaf):
    def entry(id_):
        return Entry(id_, id_ - 1 - id_ % 2 or None, 0, "message", {"role": "user", "content": "hi"})

    entries = {id_: entry(id_) for id_ in range(2, 10_001)} | {1: Entry(1, None, 0, "message", {"role": "user"})}
    rows = outline(Tree(Record(Session("s", "p", "a", "k"), leaf, {}), entries))
    assert sorted(row.entry for row in rows) == sorted(entries)
    assert [row.entry for row in rows if row.here] == [leaf]
    assert max(len(row.label) for row in rows) < 40


async def test_fork_makes_a_session_and_resume_goes_back(rig, sit):
    chat = await sit(*"ABCDE")
    chat.screen.picks = ["two", "made-up"]
    await chat.do("one", "two", "/fork", "other")
    assert (chat.screen.menu, chat.screen.offered) == (["#1 you: one", "#3 you: two"], ["two"])
    assert sent(rig.model) == ["one", "A", "other"]
    await chat.do("/resume", "three")
    assert sent(rig.model) == ["one", "A", "two", "B", "three"]
    await chat.do("/fork 1", "anew")
    assert sent(rig.model) == ["anew"]


async def test_new_starts_a_session_unless_a_key_was_given(rig, sit):
    chat = await sit(*"ABCDE")
    await chat.do("one", "/new", "two", "/resume made-op", "/resume made-up", "three")
    assert [sent(rig.model, at) for at in (1, 2)] == [["two"], ["one", "A", "three"]]
    assert "Did you mean 'made-up'" in chat.screen.errors[0]
    keyed = await sit(key="k")
    await keyed.do("four", "/new", "five")
    assert (sent(rig.model), keyed.talk.session.key) == (["five"], "k")


async def test_compact_takes_a_focus_and_a_message_waits_for_it(rig, sit):
    summary = Held("SUMMARY")
    chat = await sit(*["ok"] * 6, summary, "A")
    await chat.do("/compact")
    assert chat.screen.notes[-1] == "There is too little to compact."
    await chat.do(*(f"message-{number} {'word ' * 300}" for number in range(6)))
    await chat.type("/compact the open bugs")
    await summary.asked()
    await chat.type("next")
    summary.release()
    await chat.idle()
    assert "the open bugs" in str(rig.model.requests[-2])
    assert ("SUMMARY" in str(sent(rig.model)), "message-1" in str(sent(rig.model))) == (True, False)
    assert sent(rig.model)[-1] == "next"


async def test_model_is_fixed_and_cleared(rig, sit):
    rig.script("A")
    small, big = rig.script("B", "C", name="small"), rig.script("D", name="big")
    chat = await sit(model="big")
    chat.screen.picks = ["small"]
    await chat.do("one", "/model smal", "/model", "two", "three", "/model auto", "four")
    assert "Did you mean 'small'" in chat.screen.errors[0]
    assert [[sent(model, at)[-1] for at in range(len(model.requests))] for model in (big, small, rig.model)] == [
        ["one"],
        ["two", "three"],
        ["four"],
    ]


async def test_each_agent_has_its_own_session_and_approvals(rig, sit, folder):
    rig.configure(agents={"first": {}, "second": {"system_prompt": "You are second."}})
    chat = await sit("A", call("write_file", path="a", content="x"), "B", "C", allow=["write_file"])
    chat.screen.picks = ["second"]
    await chat.do("one", "/agent secnod", "/agent", "two", "/agent first", "three")
    assert "Did you mean 'second'" in chat.screen.errors[0]
    assert "You are second." in rig.model.requests[1]["messages"][0]["content"]
    assert (sent(rig.model, 1), sent(rig.model)) == (["two"], ["one", "A", "three"])
    assert not (folder / "a").exists()


async def test_usage_and_status_count_this_session(rig, sit):
    # Each answer is one token, and so costs 1.
    rig.script(*"ABC", input_price=0, output_price=1e6, context_window=50_000)
    await rig.run()
    chat = await sit()
    assert chat.status.cost == "0.00 USD"
    await chat.do("one", "two", "/usage")
    assert [(row[1], row[-1]) for row in chat.screen.rows] == [("2", "2.00"), ("3", "3.00")]
    await until(lambda: chat.status.cost == "2.00 USD")
    counted = [event for event in chat.screen.events if event.type == "usage"][-1]
    await until(lambda: chat.status.tokens >= counted.input_tokens + counted.output_tokens)
    assert (chat.status.model, chat.status.window, chat.status.sandbox) == ("main", 50_000, "host")


@pytest.mark.parametrize(("backend", "shown"), [("docker", "unavailable"), ("auto", "confined")])
async def test_the_status_names_the_sandbox_that_is_in_force(rig, sit, backend, shown):
    rig.configure(sandbox={"backend": backend})
    chat = await sit()
    await until(lambda: chat.status.sandbox != "checking")
    assert chat.status.sandbox == shown


async def test_usage_does_not_call_unpriced_calls_free(sit):
    chat = await sit("An answer")
    await chat.do("one", "/usage")
    assert [row[-1] for row in chat.screen.rows] == ["unpriced", "unpriced"]


async def test_export(sit, folder):
    chat = await sit("An answer")
    await chat.do("/export", "one", "/export", '/export "my notes.md"')
    assert "nothing to export" in chat.screen.errors.pop()
    assert sorted((path.suffix, "An answer" in path.read_text()) for path in folder.iterdir()) == [
        (".html", True),
        (".md", True),
    ]


async def test_a_message_waits_for_a_command_and_only_one_bang_shares_its_output(rig, sit):
    chat = await sit("A")
    await chat.type("!echo $((6*7)) | tee out", "!!echo $((9*111)); false", "see @out")
    await chat.idle()
    assert chat.screen.outputs == [("42", False, True), ("999\n[exit status 1]", True, False)]
    assert [word for word in " ".join(sent(rig.model)).split() if word in ("42", "999", "see")] == ["42", "see", "42"]


async def test_a_command_runs_at_once_during_a_turn_and_enters_after_it(rig, sit):
    answer = Held("A")
    chat = await sit(answer, "B")
    await chat.type("one")
    await answer.asked()
    await chat.type("!echo $((6*7))", "!!echo aside")
    await until(lambda: len(chat.screen.outputs) == 2)
    answer.release()
    await chat.idle()
    await chat.do("two")
    assert sent(rig.model)[:2] == ["one", "A"]
    assert ("42" in sent(rig.model)[2], "aside" in str(sent(rig.model))) == (True, False)


async def test_abort_stops_a_command(rig, sit, folder):
    chat = await sit("A")
    await chat.type("!touch begun; tail -f /dev/null", "waiting")
    await until((folder / "begun").exists)
    chat.abort()
    await chat.idle()
    assert (chat.screen.offered, chat.screen.errors, rig.model.requests) == (["waiting"], [], [])
    assert (chat.screen.outputs, chat.screen.notes[-1].startswith("Stopped !touch")) == ([], True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("look at @blob", "binary"),
        ("/modle x", "Did you mean '/model'"),
        ("/undo all", "takes nothing"),
        ("/followup", "Write the message"),
        ("!", "Write a command"),
        ("/skill:none", "no skill"),
        ("/empty", "cannot be used"),
    ],
)
async def test_refused_text_comes_back_with_the_reason(rig, sit, folder, text, complaint):
    (folder / "blob").write_bytes(bytes(range(256)))
    (rig.home.make(rig.home.prompts) / "empty.md").write_text("")
    chat = await sit("A")
    await chat.do(text)
    assert (chat.screen.offered, rig.model.requests) == ([text], [])
    assert complaint in chat.screen.errors[0]


async def test_templates_and_skills(rig, sit, folder):
    prompts = rig.home.make(rig.home.prompts)
    (prompts / "review.md").write_text("---\ndescription: Look it over\n---\nReview $1 for $2.")
    (prompts / "undo.md").write_text("Not this")
    skill = "---\nname: tidy\ndescription: How to tidy\ndisable-model-invocation: true\n---\nList, then read."
    (rig.home.make(rig.home.skills(None)) / "tidy.md").write_text(skill)
    (folder / "a.py").write_text("x = 1")
    chat = await sit(*"ABC")
    await chat.do('/review @a.py "slow code"', "/undo", "/skill:tidy the desk", "/etc/hosts is odd", "/help")
    assert sent(rig.model, 0)[0].startswith("Review @a.py for slow code.")
    assert "x = 1" in sent(rig.model, 0)[0]
    assert chat.screen.offered == ['/review @a.py "slow code"']
    assert sent(rig.model)[0].endswith("List, then read.\n\nthe desk")
    assert sent(rig.model)[-1] == "/etc/hosts is odd"
    assert ("/review", "Look it over") in chat.screen.rows
    assert [word for word, _ in chat.completions("/re")] == ["/resume", "/retry", "/review"]
    assert [word for word, _ in chat.completions("/model ")] == ["main", "auto"]
    assert [word for word, _ in chat.completions("/resume ma")] == ["made-up"]


def test_the_manual_has_every_command():
    manual = (ROOT / "docs" / "console.md").read_text()
    assert [name for name, item in COMMANDS.items() if f"`{f'/{name} {item.argument}'.strip()}`" not in manual] == []
