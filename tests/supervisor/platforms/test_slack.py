"""What is Slack's own."""

import json
import re

import pytest
import yaml

from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.platforms import slack
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Button, File, Outgoing
from pepe.supervisor.platforms.transfers import checked_url
from support.channels import at_rest
from support.platforms.direct import post, read
from support.platforms.slack import BOT, ROOM, THREAD, Slack, refusal
from support.platforms.standin import Answer, Event
from support.rig import ROOT, said
from support.waiting import until

pytestmark = pytest.mark.anyio
ANA, BEN, _ = Slack.senders


@pytest.fixture
def platform(standins):
    return standins("slack")


@pytest.fixture
def adapter(adapter_for, platform):
    return adapter_for(platform)[1]


async def send(adapter, message, address=None):
    await post(adapter, address or Address(ANA), message)


async def test_the_challenge_is_echoed_only_if_it_is_signed_and_recent(connect):
    platform = connect("slack")
    event = Event("", json.dumps({"type": "url_verification", "challenge": "3eZbrw1a"}).encode())
    assert (await platform.deliver(event)).text == "3eZbrw1a"
    for how in ({"forged": True}, {"age": 400}, {"age": -400}):
        assert (await platform.deliver(event, headers=platform.headers(event, **how))).status_code == 401


@pytest.mark.parametrize("authorizations", [True, False])
@pytest.mark.parametrize("kinds", [("message", "app_mention"), ("app_mention", "message")])
async def test_a_mention_that_comes_as_two_events_is_one_message(rig, connect, kinds, authorizations):
    """Without `authorizations`, the `message` copy cannot be told to be for the bot."""
    rig.script("Once.")
    platform = connect("slack")
    post = {"user": ANA, "channel": ROOM, "ts": "1.5", "text": f"<@{BOT}> hello"}
    for kind in kinds:
        await platform.deliver(platform.event(ANA, {**post, "type": kind}, authorizations=authorizations))
    await platform.sees("Once.")
    await at_rest(rig.services)
    assert [said(body) for body in rig.model.requests] == [[f"{ANA}: hello"]]


async def test_each_thread_is_a_conversation_and_is_answered_in_place(rig, connect):
    rig.script("First.", "Second.", "Third.")
    platform = connect("slack")
    await platform.say(BEN, "not for the bot", group=True, mention=False)
    for text, reply, where in (
        ("one", "First.", {"ts": "1.1", "thread_ts": None}),
        ("two", "Second.", {"ts": "1.2", "thread_ts": None}),
        ("three", "Third.", {"ts": "1.3", "thread_ts": "1.1"}),
    ):
        await platform.say(ANA, text, group=True, **where)
        await platform.sees(reply)
    assert [shown.raw["thread_ts"] for shown in platform.shown] == ["1.1", "1.2", "1.1"]
    assert said(rig.model.requests[2]) == [f"{ANA}: one", "First.", f"{ANA}: three"]


async def test_a_direct_chat_is_one_conversation_and_is_answered_where_it_was_asked(adapter, platform):
    (flat,), (threaded,) = [await read(adapter, platform.message(ANA, "hi", thread_ts=ts)) for ts in (None, "1.1")]
    assert flat.conversation == threaded.conversation
    for message in (flat, threaded):
        await send(adapter, Outgoing("Hello."), message.address)
    assert [(shown.readers, shown.raw["thread_ts"]) for shown in platform.shown] == [(ANA, None), (ANA, "1.1")]


@pytest.mark.parametrize(
    "fields",
    [{"bot_id": "B02"}, {"user": BOT}, {"subtype": "message_changed", "user": None}, {"type": "reaction_added"}],
)
async def test_bots_edits_and_other_events_give_no_message(adapter, platform, fields):
    assert not await read(adapter, platform.message(ANA, "hello", **fields))


async def test_slacks_notation_is_read_as_it_was_typed(adapter, platform):
    links = "<http://a.example|a.example> <https://b.example/?x&amp;y|b>"
    text = f"<@{BOT}> <@{BEN}> <#C1|news> <!here> {links} &amp;lt; &lt;"
    shared = [{"is_share": True, "text": "their words"}, {"text": "a link's preview"}]
    (message,) = await read(adapter, platform.message(ANA, text, raw=True, attachments=shared))
    assert message.text == f"@{BEN} #news @here a.example b (https://b.example/?x&y) &lt; <"
    assert message.quoted == "their words"


async def test_commands_come_after_a_mention_or_through_the_slash_command(rig, connect):
    rig.script("Noted.", "Afresh.")
    platform = connect("slack")
    await platform.say(ANA, "/whoami", group=True)
    assert (await platform.sees(f"This chat is {ROOM}")).raw["thread_ts"] == THREAD
    await platform.say(ANA, "remember this")
    await platform.sees("Noted.")
    in_a_channel = await platform.deliver(platform.slash(ANA, "new", ROOM))
    assert in_a_channel.json()["response_type"] == "ephemeral"
    assert (await platform.deliver(platform.slash(ANA, "new", "D0WITHSOMEONE"))).content == b""
    assert (await platform.sees("new conversation")).readers == ANA
    await platform.say(ANA, "and now")
    await platform.sees("Afresh.")
    assert said(rig.model.requests[-1]) == ["and now"]
    await platform.deliver(platform.slash(ANA, ""))
    await platform.sees("/stop")


@pytest.mark.slow
async def test_a_prompt_from_a_channel_goes_to_the_approver_alone_and_keeps_its_answer(rig, connect):
    rig.script(call("write_file", path="*a*_b_.txt", content="<!here> `x` :smile:"), "Written.")
    platform = connect("slack", approvers=[ANA])
    await platform.say(BEN, "write it", group=True)
    prompt = await until(lambda: next((shown for shown in platform.shown if shown.buttons), None))
    assert (prompt.readers, prompt.live) == (ANA, [])
    assert "path: *a*_b_.txt\ncontent: <!here> `x` :smile:" in prompt.text
    await platform.press(ANA, prompt, "Allow once")
    assert (await platform.sees("Written.")).readers == "group"
    await platform.press(ANA, prompt, "Allow once")
    await platform.is_told("no longer open")
    assert (prompt.raw["now"].text, prompt.raw["now"].buttons) == (f"{prompt.text}\nAnswered: Allow once", [])


async def test_a_question_in_a_thread_keeps_its_buttons_until_its_own_sender_answers(rig, connect):
    rig.script(call("ask_user", question="Which?", choices=["Tea", "Coffee"]), "Poured.")
    platform = connect("slack")
    await platform.say(ANA, "a drink", group=True)
    question = await platform.sees("Which?")
    await platform.press(BEN, question, "Tea")
    await platform.is_told("someone else")
    assert "now" not in question.raw
    await platform.press(ANA, question, "Coffee")
    await platform.sees("Poured.")
    assert "Coffee" in rig.model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("body", [b"payload=%7B", b"payload=%5B%5D", b"command=%2Fpepe", b"a=\xff", b"a=1&" * 500])
async def test_a_form_that_cannot_be_read_is_malformed(adapter, body):
    with pytest.raises(Malformed):
        await read(adapter, Event("", body))


async def test_markdown_becomes_rich_text(adapter, platform):
    await send(adapter, Outgoing("**See** https://a.example/x.\n\n```\n<b>\n```\n\n> `q`", markdown=True))
    section, block, quote = platform.shown[0].raw["blocks"][0]["elements"]
    assert section["elements"] == [
        {"type": "text", "text": "See", "style": {"bold": True}},
        {"type": "text", "text": " "},
        {"type": "link", "url": "https://a.example/x"},
        {"type": "text", "text": "."},
    ]
    assert block == {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": "<b>"}]}
    assert quote == {"type": "rich_text_quote", "elements": [{"type": "text", "text": "q", "style": {"code": True}}]}


async def test_dense_formatting_and_many_long_labels_stay_within_the_limits(adapter, platform):
    buttons = [Button("x" * 100 if number else " ", f"/choose 1 {number}") for number in range(30)]
    await send(adapter, Outgoing("**a** & " * 1000, markdown=True))
    await send(adapter, Outgoing("", buttons=buttons))
    assert " ".join(shown.text for shown in platform.shown).split() == ["a", "&"] * 1000
    assert len(platform.shown[-1].buttons) == 30


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (refusal("not_in_channel"), PlatformError, "Invite the app"),
        (refusal("missing_scope", needed="chat:write"), PlatformError, "scope chat:write"),
        (refusal("token_revoked"), Unauthorized, "bot_token"),
        (refusal("ratelimited"), TryAgain, "ratelimited"),
        (refusal("internal_error"), TryAgain, "internal_error"),
        (Answer(200, b"<html>"), TryAgain, "api_url"),
    ],
)
async def test_a_refusal_with_status_200_is_a_failure(adapter, platform, answer, kind, words):
    platform.fail(answer)
    with pytest.raises(kind, match=words) as caught:
        await send(adapter, Outgoing("Hello."))
    assert type(caught.value) is kind


async def test_refused_blocks_are_followed_by_plain_text_unless_buttons_would_be_lost(adapter, platform):
    platform.fail(refusal("invalid_blocks"), None, refusal("invalid_blocks"))
    await send(adapter, Outgoing("**Hello** <!here>", markdown=True))
    with pytest.raises(PlatformError, match="invalid_blocks"):
        await send(adapter, Outgoing("May I?", buttons=[Button("Yes", "/approve 1")]))
    assert [(shown.text, shown.live) for shown in platform.shown] == [("Hello <!here>", [])]


@pytest.mark.parametrize("address", [Address(ANA), Address(ROOM, {"thread_ts": THREAD})])
async def test_a_file_is_shared_with_an_inert_caption(adapter, platform, address):
    await send(adapter, Outgoing("<!channel> here", file=File("é.bin", b"\0\xff")), address)
    (shown,) = platform.shown
    assert (shown.text, shown.file, shown.live) == ("<!channel> here", ("é.bin", b"\0\xff"), [])
    assert shown.raw["thread_ts"] == address.route.get("thread_ts")


async def test_a_file_is_fetched_within_its_limit_and_only_from_slack(adapter, platform, standins):
    async def fetched(most=100, **about):
        (message,) = await read(adapter, platform.with_file(ANA, "", "a.txt", b"contents", "text/plain", **about))
        return await adapter.download(message.attachments[0], most)

    elsewhere = standins("slack")
    assert await fetched() == b"contents"
    for how, words in (
        ({"most": 3}, "larger than"),
        ({"most": 3, "size": 1}, "larger than"),
        ({"is_external": True}, "outside Slack"),
        ({"url_private": f"{elsewhere.url}/files-pri/F1"}, "own host"),
    ):
        with pytest.raises(PlatformError, match=words):
            await fetched(**how)
    assert elsewhere.requests == []
    platform.scopes = "chat:write"
    with pytest.raises(PlatformError, match="files:read"):
        await fetched()


def test_a_files_address_is_judged_by_its_whole_origin():
    assert checked_url(url := "https://files.example/a", ["files.example"], "https://api.example") == url
    for url in ("http://files.example/", "https://files.example.test/", "https://files.example@b.test/", "", "\n"):
        with pytest.raises(PlatformError):
            checked_url(url, ["files.example"], "https://api.example")


async def test_the_check_names_the_bot_and_the_scopes_that_it_lacks(adapter, platform):
    assert await adapter.check() == "The token is that of @pepe in Acme."
    platform.scopes = platform.scopes.replace(",files:write", "")
    assert "It lacks files:write" in await adapter.check()


def test_the_manifest_in_the_docs_asks_for_what_the_adapter_uses():
    manifest = yaml.safe_load(re.search("```yaml\n(.*?)```", (ROOT / "docs/slack.md").read_text(), re.DOTALL)[1])
    assert {*slack.SCOPES, "commands"} <= set(manifest["oauth_config"]["scopes"]["bot"])
    assert {"app_mention", "message.im"} <= set(manifest["settings"]["event_subscriptions"]["bot_events"])
