import random
import threading
import time

import pytest

from pepe.supervisor.channels import commands
from pepe.supervisor.delivery.letters import id_of
from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from pepe.supervisor.platforms import discord
from pepe.supervisor.platforms.discord_interactions import COMMANDS
from pepe.supervisor.platforms.discord_markup import written
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Attachment, Button, Hook, Outgoing
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.platforms.styled import Styled
from support.channels import at_rest
from support.platforms.discord import ROOM, Discord, rendered
from support.platforms.standin import HANG_UP, Event
from support.rig import said
from support.waiting import until

pytestmark = pytest.mark.anyio
ANA, BEN, STRANGER = Discord.senders
NO_BOT = {"bot_token": ""}
WRITE = call("write_file", path="note.txt", content="**kept** https://a.example/_x_")


@pytest.fixture
async def adapter(rig):
    """Gives the adapter for the channel's settings as they are now."""
    adapters = Adapters(rig.services)
    yield lambda: adapters.of(*rig.services.file.current().channels)
    await adapters.close()


async def post(adapter, address, message):
    for at, piece in enumerate(adapter.pieces(address, message)):
        await adapter.send(address, piece, id_of(message.text, at))


def seen(platform):
    return [(shown.readers, shown.text) for shown in platform.shown]


async def prompt_on(platform):
    return await until(lambda: next((shown for shown in platform.shown if shown.buttons), None))


async def test_a_ping_is_answered_only_if_it_is_signed_and_recent(connect):
    platform, ping = connect("discord"), Event("", b'{"type": 1}')
    assert (await platform.deliver(ping)).json() == {"type": 1}
    for how in ({"forged": True}, {"at": time.time() - 400}, {"at": time.time() + 400}):
        assert (await platform.deliver(ping, headers=platform.headers(ping, **how))).status_code == 401


@pytest.mark.parametrize("field", [{"token": ".."}, {"token": "a/b"}, {"channel_id": "../1"}, {"type": 4}])
async def test_what_would_change_a_url_is_malformed(connect, field):
    platform = connect("discord")
    assert (await platform.deliver(platform.message(ANA, "hello", **field))).status_code == 400


async def test_there_is_a_session_for_each_channel_and_user_and_only_the_bots_chat_is_direct(rig, connect):
    rig.script("1.", "2.", "3.", "4.")
    platform = connect("discord", config=NO_BOT)
    friends = {"context": 2, "channel_id": "5"}
    for at, (sender, how) in enumerate([(ANA, {"group": True}), (BEN, {"group": True}), (ANA, {}), (ANA, friends)]):
        await platform.say(sender, "hi", **how)
        await platform.sees(f"{at + 1}.")
    assert [said(body) for body in rig.model.requests] == [["user1: hi"], ["user2: hi"], ["hi"], ["user1: hi"]]
    assert platform.thinking == []


async def test_a_stranger_is_told_in_private(connect):
    platform = connect("discord")
    body = (await platform.deliver(platform.message(STRANGER, "hello", group=True))).json()
    assert (body["type"], body["data"]["flags"]) == (4, 64)
    assert "not allowed" in body["data"]["content"]
    assert STRANGER in body["data"]["content"]


async def test_a_commands_answer_is_private(connect):
    platform = connect("discord")
    await platform.say(ANA, "/whoami", group=True)
    assert (await platform.sees(f"This chat is {ROOM}")).readers == ANA
    assert {one["name"] for one in COMMANDS} == {"ask", *(name for name, one in commands.COMMANDS.items() if one.help)}


@pytest.mark.slow
async def test_in_a_server_only_the_approver_sees_the_prompt(rig, connect):
    rig.script(WRITE, "Written.")
    platform = connect("discord", approvers=[ANA], config=NO_BOT)
    await platform.say(ANA, "write it", group=True)
    prompt = await prompt_on(platform)
    assert seen(platform) == [("group", discord.WAITING), (ANA, prompt.text)]
    assert "content: **kept** https://a.example/_x_" in prompt.text
    await platform.press(ANA, prompt, "Allow once")
    await platform.sees("Written.")
    assert (await platform.sees("Answered: Allow once")).readers == ANA
    assert [text for readers, text in seen(platform) if readers == "group"] == ["Written."]
    assert prompt.raw["components"] == []


async def test_the_bot_asks_an_approver_about_anothers_turn_in_a_direct_message(rig, connect):
    rig.script(WRITE, "Written.")
    platform = connect("discord", approvers=[ANA])
    await platform.say(BEN, "write it", group=True)
    prompt = await prompt_on(platform)
    assert prompt.readers == ANA
    await platform.press(ANA, prompt, "Allow once")
    assert (await platform.sees("Written.")).readers == "group"


async def test_a_message_that_shares_a_reply_stops_thinking(rig, connect):
    go_on = threading.Event()
    rig.script(lambda body: go_on.wait(30) and call("list_dir"), "Both.")
    platform = connect("discord")
    await platform.say(ANA, "first")
    await until(lambda: rig.model.requests)
    await platform.say(ANA, "second")
    (talk,) = rig.services.conversations.values()
    await until(lambda: rig.services.sessions.queued_ids(talk.session.id))
    go_on.set()
    await until(lambda: not platform.thinking)
    assert seen(platform) == [(ANA, "Both.")]


async def answered(rig, platform, adapter, **how):
    """A message that has had its reply."""
    rig.script("Hello.")
    event = await platform.say(ANA, "hello", **how)
    await platform.sees("Hello.")
    await at_rest(rig.services)
    (message,) = (await adapter().parse(Hook({}, {}, event.body))).messages
    return message, platform.interactions[event.extra["token"]]


@pytest.mark.slow
async def test_dismissing_deletes_nothing_that_was_said(rig, connect, adapter):
    platform = connect("discord")
    message, _ = await answered(rig, platform, adapter)
    await adapter().dismiss(message)
    assert seen(platform) == [(ANA, "Hello.")]


@pytest.mark.parametrize(
    ("spent", "cause"),
    [("old", "15 minutes"), ("expired", "no longer knows"), ("capped", "no more follow-ups")],
)
async def test_what_a_token_cannot_carry_goes_by_the_bot_and_stays_private(rig, connect, adapter, spent, cause):
    platform = connect("discord")
    message, interaction = await answered(rig, platform, adapter, group=True, capped=True)
    interaction.expired, interaction.follow_ups = spent != "capped", 5
    message.address.route["at"] -= 900 * (spent == "old")
    await post(adapter(), message.address, Outgoing("Late."))
    await post(adapter(), adapter().aside(ANA, message), Outgoing("Private."))
    assert seen(platform)[1:] == [("group", "Late."), (ANA, "Private.")]
    rig.configure(channels={"desk": {"config": NO_BOT}})
    with pytest.raises(PlatformError, match=f"{cause}.*bot_token") as caught:
        await post(adapter(), message.address, Outgoing("Lost."))
    assert not isinstance(caught.value, TryAgain)


async def test_a_reply_that_overtakes_the_acknowledgement_is_tried_again(connect, adapter):
    platform = connect("discord")
    (message,) = (await adapter().parse(Hook({}, {}, platform.message(ANA, "hello").body))).messages
    with pytest.raises(TryAgain, match="yet"):
        await post(adapter(), message.address, Outgoing("Early."))


async def test_where_follow_ups_are_capped_a_long_reply_comes_as_a_file(rig, connect):
    rig.script(Raw(sse(chunk(content=(text := "word " * 3000 + "end")), chunk("stop"), "[DONE]")))
    platform = connect("discord", config=NO_BOT)
    await platform.say(ANA, "tell me all", group=True, capped=True)
    assert (await platform.sees("word")).file == ("reply.md", text.encode())


async def test_the_bot_delivers_once_and_within_discords_limits(rig, connect, adapter):
    platform = connect("discord", paced=True)
    platform.limit_headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset-After": "1.5"}
    address = adapter().address_of(platform.target(BEN), None)
    message = Outgoing("Pick", buttons=[Button("x" * 100, f"/choose a {at}") for at in range(27)])
    platform.fail(HANG_UP)
    with pytest.raises(TryAgain):
        await post(adapter(), address, message)
    await post(adapter(), address, message)
    assert [(shown.readers, len(shown.buttons)) for shown in platform.shown] == [(BEN, 25), (BEN, 2)]
    assert [adapter().pause(Address(ROOM)), adapter().pause(address), adapter().pause(address)] == [0, 1.5, 0]
    rig.configure(channels={"desk": {"config": NO_BOT}})
    with pytest.raises(PlatformError, match="bot_token"):
        adapter().address_of(ROOM, None)


async def test_a_commands_file_reaches_the_agent(rig, connect):
    rig.script("Got it.")
    platform = connect("discord")
    await platform.say(ANA, "read this", file=("notes.txt", b"12345"))
    await platform.sees("Got it.")
    assert "notes.txt" in said(rig.model.requests[0])[0]
    assert [path.read_bytes() for path in rig.workspace.rglob("*notes.txt")] == [b"12345"]


async def test_an_attachment_is_fetched_only_from_discord_and_within_the_limit(connect, standins, adapter):
    platform, elsewhere = connect("discord"), standins("discord")
    event = platform.message(ANA, "read this", file=("a.txt", b"12345"))
    ((attachment,),) = (one.attachments for one in (await adapter().parse(Hook({}, {}, event.body))).messages)
    assert (attachment.name, attachment.size, await adapter().download(attachment, 5)) == ("a.txt", 5, b"12345")
    with pytest.raises(PlatformError, match="larger"):
        await adapter().download(attachment, 4)
    for url in (f"{elsewhere.url}/a", f"{platform.url}@{elsewhere.url[7:]}/a", "http://[", ""):
        with pytest.raises(PlatformError, match="platform's own host"):
            await adapter().download(Attachment(url), 5)
    assert elsewhere.requests == []


async def test_the_check_registers_what_is_missing_and_keeps_the_applications_own(rig, connect, adapter):
    platform = connect("discord")
    platform.commands = own = [{"id": "1", "name": "help", "description": "Theirs", "type": 1}]
    assert "Registered /ask, /new" in await adapter().check()
    assert platform.commands == [*own, *(one for one in COMMANDS if one["name"] != "help")]
    assert "are registered" in await adapter().check()
    assert [request.method for request in platform.requests].count("PUT") == 1
    rig.configure(channels={"desk": {"config": NO_BOT}})
    assert "Without a bot_token" in await adapter().check()


@pytest.mark.parametrize(
    ("config", "error", "cause"),
    [
        ({"public_key": "abc"}, Unauthorized, "64 hex"),
        ({"application_id": "../1"}, Unauthorized, "not a number"),
        ({"bot_token": "another token"}, Unauthorized, "401"),
        ({"public_key": "a" * 64}, PlatformError, "not both"),
    ],
)
async def test_the_check_names_a_wrong_setting(connect, adapter, config, error, cause):
    connect("discord", config=config)
    with pytest.raises(error, match=cause):
        await adapter().check()


@pytest.mark.parametrize(
    ("source", "content"),
    [
        ("# Title\n**a *b*** ~~c~~", "**Title**\n\n**a** ***b*** ~~c~~"),
        ("**`a**b` https://c.example/d_(e).**", "`a**b` <https://c.example/d_(e)>**.**"),
        ("> a\n> b", "> a\n> b"),
        ("````sh\n```\n````", "```sh\n`\u200b`\u200b`\n```"),
        ("[a](https://b.example)", "a (<https://b.example>)"),
    ],
)
def test_styles_are_written_in_discords_markdown(source, content):
    assert written(Styled.of(Outgoing(source, markdown=True))) == content


@pytest.mark.slow
@pytest.mark.parametrize("markdown", [False, True])
def test_a_reader_sees_the_text_and_no_markup_but_our_styles(markdown):
    chance = random.Random(8)
    marks = [*"*_~`|\\[]()<>#:@- a\n", "**", "~~", "\n```\n", "\n> ", "1. ", "https://a.example/", "<@1>", "@here"]
    for _ in range(1000):
        source = "".join(chance.choices(marks, k=30))
        for piece in Styled.of(Outgoing(source, markdown)).split(40):
            text, live = rendered(written(piece))
            assert (text.split(), live) == (piece.text.split(), []), written(piece)
