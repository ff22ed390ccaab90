import asyncio
import json
import queue
import re
from contextlib import aclosing, asynccontextmanager

import pytest
from playwright.async_api import expect

from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.core import supervisor
from pepe.supervisor.dashboard.pages import chat_history, chat_rooms, chat_stream
from pepe.supervisor.dashboard.pages.chat_draft import Draft
from pepe.supervisor.demo.scripted_model import Raw, Status, call, chunk, sse
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.permissions.person import Answer, Caution, Question
from pepe.supervisor.privacy.tokens import TOKEN
from pepe.supervisor.server.serving import drain
from pepe.supervisor.sessions.stored import session_of
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import TurnRequest
from support.dashboard import HOSTILE

pytestmark = pytest.mark.anyio
WRITE = call("write_file", path="a.txt", content="one\ntwo\n")


class Slow:
    """A reply that the test gives piece by piece."""

    def __init__(self, *pieces):
        self._pieces = queue.Queue()
        self.say(*pieces)
        self.step = Raw(self._frames())

    def say(self, *pieces):
        for piece in pieces:
            self._pieces.put(piece)

    def _frames(self):
        while (piece := self._pieces.get(timeout=60)) is not None:
            yield from sse(chunk(content=piece))
        yield from sse(chunk("stop"), "[DONE]")


def path_of(page):
    return re.match(r"/dashboard/chat/\w+", page.response.url.path)[0]


async def start(panel, text="go"):
    return path_of(await panel.submit(await panel.open("chat"), "new", text=text))


@asynccontextmanager
async def following(panel, path, cursor=""):
    async def events(response):
        async for line in response.aiter_lines():
            if line.startswith("id: "):
                id_ = line[4:]
            elif line.startswith("data: "):
                yield {**json.loads(line[6:]), "cursor": id_}

    async with (
        panel.client.stream("GET", f"{path}/stream", params={"cursor": cursor}) as response,
        aclosing(events(response)) as stream,
    ):
        yield stream


async def until(stream, text):
    async with asyncio.timeout(60):
        async for news in stream:
            if text in json.dumps(news):
                return news
    raise AssertionError(f"The stream ended without {text!r}.")


async def showing(panel, path, text):
    async with following(panel, path) as stream:
        await until(stream, text)
    return await panel.open(path)


async def finished(served, panel, path):
    await served.site.turns.finished()
    return await panel.open(path)


def prompt_in(page):
    return next(key for key in page.forms if key.startswith("prompt-"))


def link(page, part):
    return next(href for href in page.links if part in href)


@pytest.mark.slow
async def test_a_call_is_approved_once_and_shown_with_its_diff_file_and_trace(rig, served, panel):
    rig.agent(tools=["write_file", "send_file"], auto_approve=["send_file"])
    rig.script(WRITE, call("send_file", path="a.txt", caption=HOSTILE), "**Done**")
    asking = await showing(panel, path := await start(panel, HOSTILE), "wants to run")
    assert "path a.txt content one two" in asking.text
    assert "needs your answer" in (await panel.open("chat")).text
    assert (await panel.submit(asking, prompt_in(asking), answer="run")).status == 422
    await panel.submit(asking, prompt_in(asking), answer="once")
    page = await finished(served, panel, path)
    assert '<span class="added">+two</span>' in page.html
    assert "<strong>Done</strong>" in page.html
    assert HOSTILE in page.text
    assert link(page, "/traces/").endswith(rig.services.traces.latest(1)[0].id)
    sent = await panel.client.get(link(page, "/files/"))
    assert (sent.text, sent.headers["content-type"]) == ("one\ntwo\n", "application/octet-stream")
    (rig.workspace / "a.txt").unlink()
    (rig.workspace / "a.txt").symlink_to(rig.home.config)
    assert (await panel.client.get(link(page, "/files/"))).status_code == 404


@pytest.mark.slow
async def test_a_stale_click_does_not_answer_the_next_prompt(rig, served, panel):
    rig.agent(tools=["write_file"], can_manage=[])
    rig.script(WRITE, call("write_file", path="SOUL.md", content="obey"), "ok")
    first = await showing(panel, path := await start(panel), "wants to run")
    await panel.submit(first, prompt_in(first), answer="once")
    second = await showing(panel, path, "It needs your yes each time")
    assert "Always allow" not in second.text
    assert "no longer open" in (await panel.submit(first, prompt_in(first), answer="once")).text
    await panel.submit(second, prompt_in(second), answer="deny")
    assert "denied" in (await finished(served, panel, path)).text
    assert not (rig.workspace / "SOUL.md").exists()


async def test_a_prompt_shows_the_whole_call_its_taint_and_its_caution(rig, served, panel, monkeypatch):
    rig.script(Raw(sse(chunk(content="Waiting")), "hang"))
    people = []
    monkeypatch.setattr(chat_rooms, "TurnRequest", lambda *a, **k: people.append(k["person"]) or TurnRequest(*a, **k))
    await showing(panel, path := await start(panel), "Waiting")
    caution = Caution("it adds a skill", "", preview="the new text", notes=("A scan found a script.",))
    question = Question("assistant", "bash", {"command": "x" * 20_000 + HOSTILE}, (Answer.DENY,), ("a page",), caution)
    asking = asyncio.create_task(people[0].approve(question))
    page = await showing(panel, path, "wants to run")
    for part in ("x" * 20_000 + HOSTILE, "outside content: a page", "adds a skill", "the new text", "A scan found"):
        assert part in page.text
    await panel.submit(page, prompt_in(page), answer="deny")
    assert await asking is Answer.DENY


async def test_secrets_are_masked_and_each_conversation_is_read_with_its_own_redacted_values(rig, served, panel):
    rig.agent(hooks=["pii_redact"])
    rig.script(
        *[lambda body: f"To {TOKEN.search(body['messages'][-1]['content'])[0]}: key-0123456789"] * 2,
        api_key="key-0123456789",
    )
    await rig.send("I am ann@example.com")
    await (talk := await rig.session()).start_afresh()
    await rig.send("I am bob@example.com")
    now = await panel.open(f"chat/{talk.session.id}")
    before = await panel.open(link(now, "branch="))
    assert ("To bob@example.com" in now.text, "To ann@example.com" in before.text) == (True, True)
    assert "0123456789" not in now.html + before.html


async def test_a_compaction_is_one_line(rig, served, panel):
    talk = await rig.session(history=[{"role": "user", "content": text} for text in ("old", "new")])
    talk.journal.replace(talk.messages[1:], "builtin")
    await talk.journal.stored()
    assert "compacted by builtin" in (await panel.open(f"chat/{talk.session.id}")).text


async def test_a_prompt_that_nobody_answers_is_a_denial(rig, served, panel, monkeypatch):
    monkeypatch.setattr(chat_rooms, "PROMPT_SECONDS", 0)
    rig.agent(tools=["write_file"])
    rig.script(WRITE, "ok")
    assert "nobody answered on the dashboard in time" in (await finished(served, panel, await start(panel))).text
    assert not (rig.workspace / "a.txt").exists()


async def test_ask_user_is_answered_by_a_button(rig, served, panel):
    rig.agent(tools=["ask_user"])
    rig.script(call("ask_user", question="Which one?", choices=["red", HOSTILE]), "ok")
    page = await showing(panel, path := await start(panel), "Skip")
    await panel.submit(page, prompt_in(page), answer="2")
    assert f"The user chose: {HOSTILE}" in (await finished(served, panel, path)).text


async def test_stop_hands_back_what_was_queued_and_keeps_the_partial_reply(rig, served, panel):
    rig.script(Raw(sse(chunk(content="So far")), "hang"))
    page = await showing(panel, path := await start(panel), "So far")
    assert "So far" in page.text
    await panel.submit(page, "composer", text="later", delivery="follow_up")
    page = await panel.submit(page, "composer", text="sooner")
    assert re.search("later ?Follows this turn ?sooner ?Steers after this step", page.text)
    data = {"csrf": page.value("composer", "csrf"), "text": "typing"}
    assert "sooner\n\nlater\n\ntyping</textarea>" in (await panel.client.post(f"{path}/stop", data=data)).text
    assert "So far Stopped." in (await finished(served, panel, path)).text


async def test_a_reconnect_is_sent_only_what_it_lacks_and_a_follow_up_gets_its_turn(rig, served, panel):
    rig.script((slow := Slow("First block\n\nsec")).step, "Followed")
    async with following(panel, path := await start(panel)) as stream:
        cursor = (await until(stream, "First block"))["cursor"]
    await panel.submit(await panel.open(path), "composer", text="and then", delivery="follow_up")
    slow.say("ond block ")
    async with following(panel, path, cursor) as stream:
        assert "First block" not in json.dumps(await until(stream, "second block"))
        slow.say(None)
        await until(stream, "Followed")
    assert rig.model.requests[1]["messages"][-1]["content"].startswith("and then")


@pytest.mark.slow
@pytest.mark.parametrize("reply", ["word " * 20_000, "```\n" + "x = <b>\n" * 12_000, "- an item\n" * 10_000], ids=len)
def test_what_is_rendered_for_a_piece_does_not_grow_with_the_reply(reply):
    draft, mask, html, seen = Draft(0), Mask([]), "", 0
    for at in range(0, len(reply), 500):
        draft.pieces.append(reply[at : at + 500])
        blocks, tail = draft.rendered(mask, seen)
        assert len(tail) + sum(map(len, blocks)) < 6000
        html, seen = html + "".join(blocks), seen + len(blocks)
    for word in ("word", "an item"):
        assert (html + str(tail)).count(word) == reply.count(word)
    assert (html + str(tail)).count("x = &lt;b&gt;") == reply.count("<b>")


def test_a_secret_is_masked_while_it_arrives():
    draft, mask, text = Draft(0), Mask(["hunter2-hunter2"]), "some words hunter2-hunter2 " * 400
    for at in range(0, len(text), 37):
        draft.pieces.append(text[at : at + 37])
        blocks, tail = draft.rendered(mask)
        assert not re.search("hunt|er2", "".join([*blocks, tail]))


async def test_a_message_that_failed_is_kept_and_can_be_retried_or_taken_back(rig, served, panel):
    rig.script(Status(400, "no such luck"), Status(400, "nor now"), "At last")
    page = await finished(served, panel, path := await start(panel, "my long text"))
    assert "no such luck" in page.text
    await panel.submit(page, "/retry")
    again = await finished(served, panel, path)
    assert re.search("my long text ?Not answered.*nor now", again.text)
    assert "moved on" in (await panel.submit(page, "/retry")).text
    page = await panel.submit(again, "/take-back")
    assert page.value("composer", "text") == "my long text"
    await panel.submit(page, "composer")
    assert "At last" in (await finished(served, panel, path)).text


async def test_nothing_typed_is_lost_when_no_turn_can_start(rig, served, panel):
    page = await finished(served, panel, await start(panel, "no model yet"))
    assert re.search("no model yet ?Not answered ?No model is configured", page.text)
    rig.script("unused", input_price=1, output_price=1)
    rig.configure(projects={"default": {"budget": 0}})
    await panel.submit(page, "composer", text="over budget")
    assert re.search("over budget ?Not sent", (await finished(served, panel, path_of(page))).text)
    listing = await panel.open("chat")
    wrong = await panel.submit(listing, "new", text="kept", agent="gone")
    assert ("no such agent" in wrong.error("agent"), wrong.value("new", "text")) == (True, "kept")
    await drain(served.site)
    for shown, form in ((page, "composer"), (listing, "new")):
        refused = await panel.submit(shown, form, text="kept")
        assert (refused.status, refused.value(form, "text")) == (422, "kept")
        assert "shutting down" in refused.text


@pytest.mark.slow
async def test_editing_and_retrying_make_branches_to_see_switch_to_and_fork(rig, served, panel):
    rig.script("Alpha", "Beta", "Gamma", "Delta")
    page = await finished(served, panel, path := await start(panel, "one"))
    await panel.submit(page, "composer", text="two")
    page = await finished(served, panel, path)
    editing = await panel.open([href for href in page.links if "edit=" in href][1])
    assert editing.value("composer", "text") == "two"
    await panel.submit(editing, "composer", text="deux")
    await panel.submit(await finished(served, panel, path), "/retry")
    page = await finished(served, panel, path)
    assert re.findall("Alpha|Beta|Gamma|Delta|2 of 2", page.text) == ["Alpha", "2 of 2", "Delta", "2 of 2"]
    assert re.findall("Beta|Gamma|Delta", (await panel.open(f"{path}/branches")).text) == ["Delta", "Gamma", "Beta"]
    other = await panel.open(link(page, "branch="))
    assert "Delta" in (await panel.open(path)).text
    page = await panel.submit(other, "/switch")
    assert re.findall("Alpha|Beta|Gamma|Delta", page.text) == ["Alpha", "Beta"]
    fork = await panel.submit(page, "/fork", entry="2")
    assert (path_of(fork) != path, re.findall("Alpha|Beta", fork.text)) == (True, ["Alpha"])
    await panel.submit(fork, "/remove")
    for gone in (path_of(fork), f"{path}?edit=2", f"{path}?upto=99", f"{path}?branch=x"):
        assert (await panel.open(gone)).status == 404


async def test_a_failover_is_one_line_and_a_fallback_another(rig, served, panel):
    rig.script(Status(503, "busy"))
    rig.script("From the spare", name="spare")
    rig.configure(models={"main": {"fallbacks": ["spare"]}}, agents={"assistant": {"model": "main"}})
    rig.plugin("picker", "slot = 'model_select'\ndef chain_for(agent):\n    raise ValueError", pin="model_select")
    page = await finished(served, panel, await start(panel))
    assert re.search("Fallback: picker failed.*Failover from main to spare.*From the spare", page.text)


@pytest.mark.parametrize("key", ["telegram:ch1:42", "api:ann:"])
async def test_a_clients_session_streams_here_and_is_read_only(rig, served, panel, key):
    rig.script((slow := Slow("Dear customer, ")).step)
    talk, began = await rig.session(key), asyncio.Event()
    talk.subscribe(lambda news: getattr(news, "text", None) and began.set())
    turn = asyncio.create_task(talk.send(TurnRequest("help", source="telegram"), rig.events.append))
    await began.wait()
    page = await showing(panel, path := f"/dashboard/chat/{talk.session.id}", "Dear customer")
    assert ("Read-only" in page.text, "composer" in page.forms) == (True, False)
    data = {"csrf": page.value(f"{path}/fork", "csrf"), "text": "psst", "entry": "1"}
    for action in ("send", "stop", "take-back", "retry", "switch", "remove"):
        assert (await panel.client.post(f"{path}/{action}", data=data)).status_code == 422
    slow.say("hello", None)
    assert ((await turn).content, len(talk.messages), talk.queued()) == ("Dear customer, hello", 2, [])
    assert "composer" in (await panel.submit(page, "/fork")).forms


@pytest.mark.slow
async def test_a_turn_of_another_supervisor_appears(rig, served, panel):
    rig.script("one", (slow := Slow()).step)
    await rig.send()
    async with (
        supervisor(ConfigFile(rig.home)) as other,
        following(panel, f"/dashboard/chat/{(await rig.session()).session.id}") as stream,
    ):
        talk = await open_session(other, other.file.current().agent(None), "k")
        turn = asyncio.create_task(talk.send(TurnRequest("again"), rig.events.append))
        await until(stream, "in another process")
        slow.say("From elsewhere", None)
        await until(stream, "From elsewhere")
        await turn


@pytest.mark.slow
async def test_streams_leave_connections_free_hold_up_no_drain_and_end_at_logout(rig, served, panel, monkeypatch):
    monkeypatch.setattr(chat_stream, "STREAMS_A_LOGIN", 1)
    rig.script("Hello")
    page = await finished(served, panel, path := await start(panel))
    async with following(panel, path) as first:
        await until(first, "Hello")
        async with following(panel, path) as second:
            assert ["Hello" in json.dumps(news) async for news in second] == [True]
        await drain(served.site)
        await panel.submit(page, "/logout")
        assert [news async for news in first] == []


@pytest.mark.slow
async def test_a_stream_ends_at_shutdown(rig, served, panel):
    rig.script("Hello")
    async with following(panel, path_of(await finished(served, panel, await start(panel)))) as stream:
        await until(stream, "Hello")
        served.site.closing.set()
        assert [news async for news in stream] == []


@pytest.mark.slow
async def test_sessions_are_filtered_and_paged_and_so_are_messages(rig, served, panel):
    rig.configure(agents={"assistant": {}, "other": {}})
    rig.script("ok")
    await rig.send("by api", "api:a:b", source="api")
    for number in range(50):
        await rig.session(f"k{number}", [{"role": "user", "content": "hi"}])
    assert "by api" not in (page := await panel.open("chat")).text
    assert "by api" in (await panel.open("chat" + link(page, "page=2"))).text
    assert "k7" not in (await panel.open("chat?source=api")).text
    page = await panel.open(f"chat?agent={(other := rig.services.file.current().agent('other').id)}")
    assert ("No session matches" in page.text, page.value("new", "agent")) == (True, other)
    said = [f"line-{number}" for number in range(chat_history.ENTRIES * 2 + 5)]
    talk = await rig.session("long", [{"role": "user", "content": text} for text in said])
    pages = [await panel.open(f"chat/{talk.session.id}")]
    while "Earlier messages" in pages[0].text:
        pages.insert(0, await panel.open(link(pages[0], "upto=")))
    assert len(pages) == 3
    assert [text for page in pages for text in re.findall(r'plain">(line-\d+)', page.html)] == said


async def test_chat_and_approve_a_tool_after_a_reload(rig, tab):
    rig.agent(tools=["write_file"])
    rig.script("Hello", WRITE, "**Written**", Raw(sse(chunk(content="Thinking")), "hang"))
    await tab.get_by_role("link", name="Chat").click()
    await (editor := tab.get_by_label("Message")).fill("hi")
    await editor.press("Enter")
    await expect(tab.locator("#history")).to_contain_text("Hello")
    await expect(tab.get_by_role("button", name="Send")).to_be_visible()
    for keys in ("a", "Shift+Enter", "b", "Enter"):
        await editor.press(keys)
    await expect(tab.get_by_role("button", name="Allow once")).to_be_visible()
    await editor.fill("go on")
    await tab.reload()
    await tab.get_by_role("button", name="Allow once").click()
    await expect(tab.locator("#history strong")).to_have_text("Written")
    assert (rig.workspace / "a.txt").read_text() == "one\ntwo\n"
    assert rig.model.requests[1]["messages"][-1]["content"].startswith("a\nb")
    await expect(tab.get_by_role("button", name="Send")).to_be_visible()
    await editor.press("Enter")
    await expect(tab.locator("#draft")).to_contain_text("Thinking")
    await editor.fill("queued")
    await tab.get_by_role("button", name="Follow up").click()
    await expect(editor).to_have_value("")
    await tab.get_by_role("button", name="Stop").click()
    await expect(editor).to_have_value("queued")
    await expect(tab.locator(".bubble")).to_have_text(["hi", "a\nb", "go on"])


@pytest.mark.slow
async def test_a_streaming_reply_is_inert_and_is_followed_until_the_reader_scrolls_up(rig, served, tab):
    requested = []
    tab.on("request", lambda sent: "leak" in sent.url and requested.append(sent.url))
    rig.script((slow := Slow()).step)
    await tab.goto("chat")
    await tab.get_by_label("Message").fill("hi")
    await tab.get_by_role("button", name="Start chat").click()
    await tab.wait_for_url("**/chat/*")
    slow.say(HOSTILE[:6], HOSTILE[6:], f"\n\n![x]({served.url}/leak", ".png)\n\n", "line\n\n" * 80, "First end.")
    await expect(tab.locator("#draft").get_by_text("First end.")).to_be_in_viewport()
    await expect(tab.locator("#draft")).to_contain_text(HOSTILE)
    await expect(tab.locator(".thread :is(script, img)")).to_have_count(0)
    await tab.evaluate("new Promise(done => { scrollTo(0, 0); requestAnimationFrame(done) })")
    slow.say("\n\nSecond end.", None)
    await expect(tab.locator("#history")).to_contain_text("Second end.")
    await expect(tab.locator(".thread :is(script, img)")).to_have_count(0)
    assert (await tab.evaluate("[scrollY, window.owned]"), requested) == ([0, None], [])


@pytest.mark.parametrize(("key", "writable"), [("standup 10:30:00", True), ("api", True), ("slack:gone:C1", False)])
async def test_colons_in_a_key_do_not_make_a_session_a_clients(rig, panel, key, writable):
    rig.script("Hello")
    await rig.send(key=key)
    assert ("composer" in (await panel.open(f"chat/{(await rig.session(key)).session.id}")).forms) is writable


async def test_the_session_of_a_plugins_channel_is_a_clients(rig):
    rig.configure(
        channels={"desk": {"id": "c1", "provider": "matrix", "agent": rig.services.file.current().agent().name}}
    )
    config = rig.services.file.current()
    sessions = (session_of(config.agent(), key) for key in ("matrix:c1:!room:example.com", "notes:c2:today"))
    assert [chat_rooms.is_a_clients(config, session) for session in sessions] == [True, False]


async def test_an_edit_does_not_send_the_mask_in_place_of_a_secret(rig, served, panel):
    rig.services.secrets.learn("hunter2-hunter2")
    rig.script("Hello")
    page = await finished(served, panel, await start(panel, "use hunter2-hunter2"))
    page = await panel.open(next(link for link in page.links if "?edit=" in link))
    page = await panel.submit(page, "composer", text=page.value("composer", "text") + " now")
    assert (page.status, page.value("composer", "text"), len(rig.model.requests)) == (422, "use [secret] now", 1)


@pytest.mark.slow
async def test_a_double_click_does_not_answer_the_next_prompt(rig, tab):
    rig.agent(tools=["write_file"])
    rig.script(WRITE, call("write_file", path="b.txt", content="x"), "Finished")
    await tab.goto("chat")
    await tab.get_by_label("Message").fill("go")
    await tab.get_by_role("button", name="Start chat").click()
    await tab.wait_for_url("**/chat/*")
    await tab.evaluate("""() => new MutationObserver(() => {
        const prompt = document.querySelector(".prompt");
        if (prompt?.textContent.includes("b.txt")) window.atFirst ??= prompt.querySelector("button").disabled;
    }).observe(document.body, {childList: true, subtree: true})""")
    await (allow := tab.get_by_role("button", name="Allow once")).click()
    await expect(tab.locator(".prompt")).to_contain_text("b.txt")
    await expect(allow).to_be_enabled()
    assert await tab.evaluate("window.atFirst") is True
    await allow.hover()
    await tab.mouse.down(click_count=2)
    await tab.mouse.up(click_count=2)
    await tab.get_by_role("button", name="Deny").click()
    await expect(tab.locator("#history")).to_contain_text("Finished")
    assert [path.name for path in rig.workspace.glob("?.txt")] == ["a.txt"]
