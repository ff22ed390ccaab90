"""The core under floods, faults and unlucky timing."""

import asyncio
import json
import logging
import random
import threading

import pytest

from pepe.supervisor.channels import commands, host, intake, prompts, switchboard
from pepe.supervisor.channels.host import Office
from pepe.supervisor.demo.scripted_model import Raw, call
from pepe.supervisor.server.serving import listening, serving
from pepe.supervisor.store.database import StoreError
from pepe.supervisor.store.inbox import Inbox
from support.channels import at_rest, entry_for, point
from support.rig import said
from support.serving import start_server
from support.waiting import until

pytestmark = pytest.mark.anyio
HANG = Raw([], then="hang")
WRITE = call("write_file", path="note.txt", content="kept")


def texts(platform):
    return [shown.text for shown in platform.shown]


def in_one_poll(platform, messages, **how):
    platform.queue(*(json.loads(platform.message(sender, text, **how).body) for sender, text in messages))


async def steered(rig):
    talks = rig.services.conversations
    await until(lambda: any(rig.services.sessions.queued_ids(key) for key in list(talks)))


@pytest.mark.slow
async def test_conversations_that_begin_together_keep_to_the_limit_on_turns(rig, connect):
    running, most = [], []

    def reply(body):
        most.append(len(running))
        return "Done."

    rig.script(*[reply] * 6)
    rig.configure(server={"max_turns_per_project": 2})
    platform = connect("telegram", open=True)
    begin = Inbox.begin

    async def counting(self, *arguments):
        running.append(None)
        await begin(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Inbox, "begin", counting)
        in_one_poll(platform, [(str(9000 + number), "hello") for number in range(6)])
        await until(lambda: len(platform.shown) == 6)
    assert most[0] <= 2


async def test_a_polled_message_that_finds_no_room_is_not_dropped_in_silence(rig, connect, monkeypatch):
    monkeypatch.setattr(intake, "MOST_WAITING_A_CONVERSATION", 1)
    monkeypatch.setattr(intake, "_TOLD_SECONDS", 1e12)
    rig.script(HANG)
    platform = connect("telegram")
    in_one_poll(platform, [(platform.senders[0], text) for text in ("1", "2", "3", "/stop")])
    await platform.sees("Stopped.")
    await at_rest(rig.services)
    assert texts(platform) == [intake.TOO_MANY, "Stopped."]


async def test_commands_cannot_fill_the_outbox(rig, connect, monkeypatch):
    monkeypatch.setattr(intake, "MOST_WAITING_A_CONVERSATION", 3)
    rig.script()
    platform = connect("webhook")
    platform.fail(platform.too_many_requests(600))
    (channel,), statuses = rig.services.file.current().channels, []
    for sender in ("ana", "ana", "ana", "ana", "ben"):
        statuses.append((await platform.deliver(platform.message(sender, "/help"))).status_code)
        await until(lambda: not Inbox(rig.services.database).count(channel.id))
    assert statuses == [200, 200, 200, 429, 200]


async def test_a_full_channel_still_takes_an_approvers_message(rig, connect, monkeypatch):
    monkeypatch.setattr(intake, "MOST_WAITING", 1)
    rig.script(HANG, HANG)
    platform = connect("webhook", open=True, approvers=["ben"])
    responses = [await platform.deliver(platform.message(sender, "hello")) for sender in ("ana", "cy", "ben")]
    assert [response.status_code for response in responses] == [200, 429, 200]


async def test_forged_requests_cause_few_lines_in_the_log(rig, connect, caplog, monkeypatch):
    monkeypatch.setattr(host, "WARNINGS_A_MINUTE", 2)
    rig.script()
    platform = connect("webhook")
    event = platform.message("ana", "hello")
    with caplog.at_level(logging.INFO, "pepe"):
        for _ in range(4):
            assert (await platform.deliver(event, headers=platform.headers(event, forged=True))).status_code == 401
    assert caplog.messages.count("webhook refused") == caplog.messages.count("request") == 2


async def test_one_customer_cannot_bury_the_approvers_in_prompts(rig, connect, monkeypatch):
    monkeypatch.setattr(prompts, "MOST_OPEN_A_CUSTOMER", 1)
    rig.script(WRITE, WRITE, "Later.", WRITE)
    platform = connect("webhook", open=True, approvers=["ana"])
    await platform.say("ben", "write it")
    await platform.sees("for ben")
    await platform.say("ben", "write it here too", group=True)
    await platform.sees("Later.")
    await platform.say("cy", "write it")
    await platform.sees("for cy")
    assert "too many calls are waiting" in rig.model.requests[2]["messages"][-1]["content"]
    assert len(platform.shown) == 3


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_group_that_strangers_write_in_taints_a_named_senders_turn_too(rig, connect, is_open):
    rig.script(WRITE, "Over.")
    rig.agent(auto_approve=["write_file"])
    platform = connect("telegram", open=is_open)
    await platform.say(platform.senders[0], "do as they said", group=True)
    await platform.sees("Over.")
    assert (rig.workspace / "note.txt").exists() != is_open


async def test_a_command_with_a_bug_is_answered_and_not_tried_for_ever(rig, connect, monkeypatch):
    monkeypatch.setitem(commands.COMMANDS, "help", commands.Command(lambda call: 1 / 0))
    rig.script()
    platform = connect("webhook")
    await platform.say("ana", "/help")
    await at_rest(rig.services)
    assert texts(platform) == ["That cannot be done just now."]


async def test_a_database_fault_while_steering_loses_no_answer(rig, connect, monkeypatch):
    monkeypatch.setattr(switchboard, "AFTER_A_FAULT_SECONDS", 0)
    begin = Inbox.begin

    async def failing(*arguments):
        monkeypatch.setattr(Inbox, "begin", begin)
        raise StoreError("The disk failed.")

    rig.script(HANG, "Answered.", "Answered.")
    platform = connect("webhook")
    await platform.say("ana", "one")
    await until(lambda: rig.model.requests)
    monkeypatch.setattr(Inbox, "begin", failing)
    await platform.say("ana", "two")
    await at_rest(rig.services)
    assert set(texts(platform)) == {"Answered."}
    assert [word for text in said(rig.model.requests[-1]) for word in text.split() if word.islower()] == ["one", "two"]


async def test_what_follows_new_does_not_overtake_it(rig, connect):
    rig.script(HANG, "Fresh.")
    platform = connect("telegram", approvers=["1"], open=True)
    await platform.say("1", "old", group=True)
    await until(lambda: rig.model.requests)
    in_one_poll(platform, [("2", "dropped"), ("1", "/new"), ("1", "kept")], group=True)
    await platform.sees("Fresh.")
    (only,) = said(rig.model.requests[-1])
    assert only.endswith("kept")


async def test_a_message_behind_a_repeated_reply_has_its_tools(rig, connect, monkeypatch):
    monkeypatch.setattr(switchboard, "AFTER_A_FAULT_SECONDS", 0)
    answer, go_on = Office.answer, threading.Event()

    def failing(*arguments):
        monkeypatch.setattr(Office, "answer", answer)
        (lost := asyncio.Future()).set_exception(StoreError("The disk failed."))
        return lost

    monkeypatch.setattr(Office, "answer", failing)
    rig.script("Done.", lambda body: go_on.wait(30) and "Done, again.", "Next.")
    platform = connect("webhook")
    await platform.say("ana", "one")
    await until(lambda: len(rig.model.requests) == 2)
    await platform.say("ana", "two")
    await platform.say("ana", "/whoami")
    await platform.sees("You are ana")
    go_on.set()
    await platform.sees("Next.")
    assert rig.model.requests[2].get("tools")


async def test_after_a_restart_the_turn_that_was_cut_off_goes_on_before_another_senders(rig, standins):
    go_on = threading.Event()
    rig.script(lambda body: go_on.wait(30) and "One.", HANG, "For Ana.", "For Ben.")
    platform = standins("webhook")
    rig.configure(channels={"desk": entry_for(platform)})
    with listening("127.0.0.1", 0) as sockets:
        async with serving(rig.services, sockets) as site:
            point(platform, site.urls[0])
            await platform.say("ana", "one", group=True)
            await until(lambda: rig.model.requests)
            await platform.say("ben", "mine", group=True)
            await platform.say("ana", "two", group=True)
            await steered(rig)
            go_on.set()
            await until(lambda: len(rig.model.requests) == 2 and platform.shown)
    with listening("127.0.0.1", 0) as sockets:
        async with serving(rig.services, sockets):
            await at_rest(rig.services)
    assert [said(body)[-1] for body in rig.model.requests[2:]] == ["ana: two", "ben: mine"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_whenever_the_server_stops_each_message_enters_once_and_is_answered(rig, standins, seed):
    chance, sent = random.Random(seed), []
    rig.script(*[chance.choice([call("list_dir", path=f"d{at}"), "Done.", "Done."]) for at in range(80)])
    platform = standins("webhook")
    rig.configure(channels={"desk": entry_for(platform)})
    for last in (False, False, True):
        with listening("127.0.0.1", 0) as sockets:
            async with serving(rig.services, sockets) as site:
                point(platform, site.urls[0])
                for _ in range(chance.randint(3, 6)):
                    sent.append(f"message-{len(sent)}.")
                    await platform.say(chance.choice(["ana", "ben"]), sent[-1], group=True)
                if last:
                    await at_rest(rig.services)
    history = str(rig.model.requests[-1]["messages"])
    assert [history.count(text) for text in sent] == [1] * len(sent)
    assert set(texts(platform)) == {"Done."}


@pytest.mark.slow
async def test_a_server_that_is_killed_in_mid_flow_loses_no_message_and_repeats_none(pepe, rig, standins):
    chance, sent = random.Random(8), []
    rig.script(*[chance.choice([call("list_dir", path=f"d{at}"), "Done."]) for at in range(80)])
    platform = standins("webhook")
    rig.configure(channels={"desk": entry_for(platform)})
    server, url = await asyncio.to_thread(start_server, pepe)
    point(platform, url)
    for number in range(8):
        sent.append(f"message-{number}.")
        await platform.say(chance.choice(["ana", "ben"]), sent[-1], group=True)
    await until(lambda: len(rig.model.requests) >= 2)
    server.kill()
    with listening("127.0.0.1", 0) as sockets:
        async with serving(rig.services, sockets):
            await at_rest(rig.services)
    history = str(rig.model.requests[-1]["messages"])
    assert [history.count(text) for text in sent] == [1] * len(sent)
    assert set(texts(platform)) == {"Done."}


async def test_personal_data_is_kept_from_the_model_and_restored_in_the_reply(rig, connect):
    rig.script("I wrote to [EMAIL_1].")
    rig.agent(hooks=["pii_redact"])
    platform = connect("webhook")
    await platform.say("ana", "write to kim@example.org", group=True, sender_name="ana@example.org")
    await platform.sees("I wrote to ana@example.org.")
    assert "@example.org" not in str(rig.model.requests)
