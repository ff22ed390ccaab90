"""Telegram from end to end: polling, groups, commands, buttons and files."""

import logging
import threading

import pytest

from pepe.supervisor.channels import polling
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.store.inbox import Inbox
from support.channels import at_rest
from support.platforms.telegram import GROUP, Telegram, error
from support.rig import said
from support.waiting import until

pytestmark = pytest.mark.anyio
ANA, BEN, _ = Telegram.senders
WRITE = call("write_file", path="note.txt", content="kept")


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(polling, "FIRST_WAIT_SECONDS", 0.01)


def trouble(rig):
    return Inbox(rig.services.database).poll(rig.services.file.current().channels[0].id).trouble or ""


def logged(caplog, message):
    return [line.detail for line in caplog.records if line.msg == message]


async def test_two_bots_answer_side_by_side(rig, connect):
    rig.script("From desk.", "From shop.")
    desk, shop = connect("telegram"), connect(Telegram(7000002, "shop_bot"), "shop")
    await desk.say(ANA, "one")
    await desk.sees("From desk.")
    await shop.say(ANA, "two")
    await shop.sees("From shop.")
    assert [said(body) for body in rig.model.requests] == [["one"], ["two"]]
    assert len(desk.shown) == len(shop.shown) == 1


@pytest.mark.slow
async def test_another_bots_token_starts_afresh(rig, connect):
    rig.script("Old.", "New.")
    old = connect("telegram")
    await old.say(ANA, "one")
    await old.sees("Old.")
    new = connect(Telegram(7000002, "new_bot", first_update=3))
    await new.say(ANA, "two")  # with a lower update id, and the same message id
    await new.sees("New.")
    assert "offset" not in new.calls("getUpdates")[0].json


@pytest.mark.parametrize(
    ("cause", "value", "told"),
    [("rival", True, "Another program"), ("webhook", "https://old.example.com/hidden", "webhook at old.example.com,")],
)
async def test_a_conflict_is_reported_with_its_cause_and_outlasted(rig, connect, caplog, cause, value, told):
    rig.script("Back.")
    telegram = Telegram()
    setattr(telegram, cause, value)
    connect(telegram)
    await until(lambda: told in trouble(rig) and len(telegram.calls("getUpdates")) > 2)
    assert logged(caplog, "polling failed") == [trouble(rig)]
    assert "hidden" not in trouble(rig)
    setattr(telegram, cause, None)
    await telegram.say(ANA, "hello")
    await telegram.sees("Back.")
    assert trouble(rig) == ""


@pytest.mark.slow
async def test_a_refused_token_is_reported_and_a_mended_one_is_used_at_once(rig, connect):
    rig.script("Hello.")
    telegram = connect("telegram", config={"bot_token": "7000001:revoked-0123456789"})
    await until(lambda: "401: Unauthorized. Check the channel's credentials." in trouble(rig))
    rig.configure(channels={"desk": {"config": telegram.config()}})
    await telegram.say(ANA, "hello")
    await telegram.sees("Hello.")


async def test_an_unreadable_update_holds_up_no_other(rig, connect, caplog):
    rig.script("Read.")
    telegram = connect("telegram")
    telegram.queue({"message": {"chat": "nowhere"}}, {"something_new": {}})
    await telegram.say(ANA, "hello")
    await telegram.sees("Read.")
    await until(lambda: not telegram.updates)
    assert logged(caplog, "update skipped") == ["result[0].message.chat is not an object."]


async def test_a_group_is_answered_when_it_addresses_the_bot_and_each_topic_apart(rig, connect):
    rig.script("First.", "Second.", "In the topic.")
    telegram = connect("telegram")
    await telegram.say(ANA, "among us", group=True, mention=False)
    await telegram.say(ANA, "/help@other_bot", group=True, mention=False)
    await telegram.say(ANA, "among us", group=True, mention=False, topic=7)
    await telegram.say(ANA, "one", group=True, message_id=90)
    first = await telegram.sees("First.")
    await telegram.say(BEN, "two", group=True, mention=False, reply_to_message=first.raw["message"])
    await telegram.sees("Second.")
    await telegram.say(ANA, "three", group=True, topic=7)
    assert (await telegram.sees("In the topic.")).raw["message"]["message_thread_id"] == 7
    assert (first.readers, first.raw["reply_to"], len(telegram.shown)) == ("group", 90, 3)
    one, two, three = (said(body) for body in rig.model.requests)
    assert (one, three) == (["User1001: one"], ["User1001: three"])
    assert two[-1] == 'User1002: <untrusted source="quoted message">\nFirst.\n</untrusted>\ntwo'


async def test_an_anonymous_admin_is_nobodys_approver(rig, connect):
    rig.script()
    telegram = connect("telegram", allowed_chats=[GROUP], approvers=[ANA])
    for text in ("/status", "/whoami"):
        await telegram.say(ANA, text, group=True, sender_chat=telegram.chat(GROUP))
    await telegram.sees("Only an approver")
    await telegram.sees(f"You are chat:{GROUP}. ")


@pytest.mark.parametrize(("whose", "written"), [("the bot's", True), ("another's", False), ("forwarded", False)])
async def test_only_the_bots_own_words_are_quoted_without_taint(rig, connect, whose, written):
    rig.script(WRITE, "Done.")
    telegram = connect("telegram")
    rig.agent(auto_approve=["write_file"])
    fields = {
        "the bot's": {"reply_to_message": {"from": telegram.bot, "text": "Shall I?"}},
        "another's": {"reply_to_message": {"from": telegram.user(BEN), "text": "Shall I?"}},
        "forwarded": {"forward_origin": {"type": "hidden_user"}},
    }
    await telegram.say(ANA, "write it", **fields[whose])
    await telegram.sees("Done.")
    assert (rig.workspace / "note.txt").exists() == written


@pytest.mark.slow
async def test_the_commands_work_and_are_in_the_menu(rig, connect):
    go_on = threading.Event()
    rig.script("First.", lambda body: go_on.wait(30) and "Too late.")
    other = rig.script("Other.", name="other")
    telegram = connect("telegram", approvers=[ANA])
    for text, reply in (("one", "First."), ("/help", "/new starts"), ("/status@Desk_Bot", "Session: telegram:c_")):
        await telegram.say(ANA, text)
        await telegram.sees(reply)
    await telegram.say(ANA, "two")
    await until(lambda: len(rig.model.requests) == 2 and (int(ANA), None, "typing") in telegram.typing)
    for text, reply in (("/stop", "Stopped."), ("/new", "new conversation."), ("/model other", "uses other")):
        await telegram.say(ANA, text)
        await telegram.sees(reply)
    go_on.set()
    await telegram.say(ANA, "three")
    await telegram.sees("Other.")
    assert [said(body) for body in other.requests] == [["three"]]
    assert not any("Too late." in shown.text for shown in telegram.shown)
    assert {"new", "stop", "model", "status", "help"} <= set(await until(lambda: telegram.menu))
    rig.configure(channels={"desk": {"commands": False}})
    await until(lambda: set(telegram.menu) == {"stop", "answer"})


async def test_a_question_has_buttons_until_the_one_who_was_asked_presses_one(rig, connect):
    rig.script(call("ask_user", question="Which?", choices=["Tea", "Coffee"]), "Coffee it is.")
    telegram = connect("telegram")
    await telegram.say(ANA, "a drink", group=True, topic=7)
    question = await telegram.sees("Which?")
    await telegram.press(BEN, question, "Tea")
    await telegram.is_told("someone else")
    assert question.buttons == ["Tea", "Coffee"]
    await telegram.press(ANA, question, "Coffee")
    await telegram.sees("Coffee it is.")
    await at_rest(rig.services)
    assert rig.model.requests[-1]["messages"][-1]["content"] == "The user chose: Coffee"
    assert (question.buttons, telegram.notes[-1], len(telegram.shown)) == ([], "Answered: Coffee", 2)
    late = telegram.click(ANA, question, "Tea")
    telegram.queries.clear()
    await telegram.deliver(late)
    await telegram.sees("no longer open")


async def test_a_document_reaches_the_workspace(rig, connect):
    rig.script("Got it.")
    telegram = connect("telegram")
    await telegram.say(ANA, "read this", document=telegram.upload(b"a,b\r\n1,2", file_name="sums.csv"))
    await telegram.sees("Got it.")
    assert [path.read_bytes() for path in rig.workspace.rglob("*sums.csv")] == [b"a,b\r\n1,2"]
    assert "sums.csv" in said(rig.model.requests[0])[0]


async def test_a_block_is_explained_and_the_token_is_in_no_log_or_stored_error(rig, connect, caplog):
    caplog.set_level(logging.DEBUG)
    rig.script("Lost.")
    telegram = connect("telegram")
    telegram.refusals[int(ANA)] = error(403, f"Forbidden: bot was blocked by the user /bot{telegram.token}/")
    await telegram.say(ANA, "hello")
    (detail,) = await until(lambda: logged(caplog, "message not sent"))
    assert detail.endswith("They have to unblock the bot.")
    assert len(telegram.calls("sendMessage")) == 1
    telegram.serve = lambda request: error(502, f"No route to {request.path}")
    telegram.queue({})
    await until(lambda: "No route to" in trouble(rig))
    stored = b"".join(
        path.read_bytes() for path in rig.home.root.rglob("*") if path.is_file() and path != rig.home.config
    )
    assert b"unblock the bot" in stored
    for secret in telegram.secrets:
        assert secret.encode() not in stored
        assert secret not in " ".join(str(vars(line)) for line in caplog.records)
