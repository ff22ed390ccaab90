"""The Telegram adapter alone: what it makes of an update, and what it sends."""

import json
import random

import pytest

from pepe.supervisor.platforms import telegram as module
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Attachment, Button, File, Outgoing
from pepe.supervisor.platforms.payloads import Payload
from pepe.supervisor.platforms.providers import Adapters
from pepe.supervisor.platforms.styled import Styled
from pepe.supervisor.platforms.telegram_updates import Bot, read
from support.channels import entry_for
from support.platforms.standin import Answer
from support.platforms.telegram import GROUP, Telegram, error

pytestmark = pytest.mark.anyio
ANA = Telegram.senders[0]
BOT = Bot("7000001", "desk_bot")


@pytest.fixture
def telegram(standins):
    return standins("telegram")


@pytest.fixture
async def adapter(rig, telegram):
    rig.script()
    rig.configure(channels={"desk": entry_for(telegram)})
    adapters = Adapters(rig.services)
    yield adapters.of(rig.services.file.current().channels[0])
    await adapters.close()


async def send(adapter, text, chat=ANA, **fields):
    address = adapter.address_of(str(chat), None)
    for piece in adapter.pieces(address, Outgoing(text, **fields)):
        await adapter.send(address, piece, "0" * 32)


def heard(text, **fields):
    return read(Payload.of(Telegram().message(ANA, text, **fields).body), BOT)


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + width.to_bytes(4) + height.to_bytes(4)


@pytest.mark.parametrize(
    ("written", "text", "mentioned"),
    [
        ("@Desk_Bot, hello", "hello", True),
        ("🙂🙂 ask @desk_bot about @ben_c", "🙂🙂 ask about @ben_c", True),
        ("@desk_bot", "@desk_bot", True),
        ("/model@desk_bot fast", "/model fast", True),
        ("@desk_bot /new", "/new", True),
        ("/new", "/new", False),
        ("@desk_bot_two hello", "@desk_bot_two hello", False),
        ("me@desk_bot.com", "me@desk_bot.com", False),
    ],
)
def test_the_bots_name_addresses_it_and_is_taken_out(written, text, mentioned):
    message = heard(written, group=True, mention=False)
    assert (message.text, message.mentioned, message.direct) == (text, mentioned, False)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("/new@other_bot", {"reply_to_message": {"from": {"id": 7000001}, "text": "Hello."}}),
        ("hello", {"from": {"id": 5, "is_bot": True}}),
        ("hello", {"sender_chat": {"id": -5}, "is_automatic_forward": True}),
        ("hello", {"chat": {"id": -5, "type": "channel"}}),
        ("", {"new_chat_title": "Renamed"}),
    ],
)
def test_what_no_person_said_to_this_bot_is_dropped(text, fields):
    assert heard(text, **fields) is None


@pytest.mark.parametrize("fields", [{"forward_origin": {"type": "user"}}, {"via_bot": {"id": 5}}])
def test_a_mention_in_anothers_words_addresses_nobody(fields):
    message = heard("/new", group=True, **fields)
    assert (message.forwarded, message.mentioned) == (True, False)


def test_a_hidden_link_is_shown_and_a_chain_of_replies_is_no_topic():
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://example.com/"}
    message = heard("🙂 this", entities=[link], message_thread_id=4)
    assert (message.text, message.conversation) == ("🙂 this (https://example.com/)", ANA)


@pytest.mark.parametrize(
    ("fields", "attachment"),
    [
        (
            {"photo": [{"file_id": f"p{side}", "width": side, "height": side} for side in (90, 800, 320)]},
            Attachment("p800", "photo.jpg", "image/jpeg"),
        ),
        ({"voice": {"file_id": "v", "file_size": 9}}, Attachment("v", "voice.ogg", "audio/ogg", 9)),
        ({"animation": {"file_id": "a"}, "document": {"file_id": "a"}}, Attachment("a", "animation.mp4", "video/mp4")),
        ({"location": {"latitude": 1.5, "longitude": 0}}, Attachment("", "location 1.5 0")),
    ],
)
def test_media_is_an_attachment_also_of_a_reply_to_it(fields, attachment):
    assert heard("", **fields).attachments == heard("this?", reply_to_message=fields).attachments == (attachment,)


async def test_a_field_of_any_type_is_read_or_malformed_and_a_click_needs_its_button(adapter, telegram):
    def variants(value):
        yield from (None, [[]], {"a": 1}, True, 1.5, -3, "x")
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for changed in variants(value[key]):
                copy = value.copy()
                copy[key] = changed
                yield copy

    await send(adapter, "Which?", buttons=[Button("Tea", "/choose a 1")])
    click = json.loads(telegram.click(ANA, telegram.shown[0], "Tea").body)
    photo = [telegram.upload(b"x", width=1, height=1)]
    message = json.loads(telegram.message(ANA, "🙂 /a@desk_bot", group=True, topic=7, photo=photo).body)
    outcomes = set()
    for update in (*variants(message), *variants(click)):
        try:
            outcomes.add(type(read(Payload(update), BOT)).__name__)
        except Malformed:
            outcomes.add("Malformed")
    assert outcomes == {"Incoming", "NoneType", "Malformed"}
    click["callback_query"]["data"] = "/new"
    assert read(Payload(click), BOT) is None


async def test_a_poll_confirms_the_last_and_an_album_shares_its_mention(adapter, telegram, monkeypatch):
    monkeypatch.setattr(module, "POLL_SECONDS", 0.01)
    for text, album in (("these", "a"), ("", "a"), ("", "b")):
        photo = [telegram.upload(b"x")]
        await telegram.say(ANA, text, group=True, mention=bool(text), photo=photo, media_group_id=album)
    messages, cursor = await adapter.poll(None)
    assert [message.mentioned for message in messages] == [True, True, False]
    assert len(telegram.updates) == 3
    assert await adapter.poll(cursor) == ([], None)
    assert telegram.updates == []


async def test_styles_are_entities_and_a_name_is_code_but_in_a_link(adapter, telegram):
    text = "🙂 **ask @ana_b now** a@b.com https://example.com/@ana_b\n\n> > `x`\n\n```py\n@cache\n```"
    await send(adapter, text, markdown=True)
    await send(adapter, "**as** it is, @ana_b")
    styled, literal = telegram.shown
    assert styled.raw["styles"] == [
        ("bold", "ask "),
        ("code", "@ana_b"),
        ("bold", " now"),
        ("blockquote", "x"),
        ("code", "x"),
        ("pre", "@cache"),
    ]
    assert (literal.text, literal.live, styled.live) == ("**as** it is, @ana_b", [], [])


@pytest.mark.slow
async def test_any_markdown_arrives_whole_within_the_limits_and_pings_nobody(adapter, telegram):
    chance, marks = random.Random(8), ["**", "*", "`", "~~", "\n> ", "\n\n", "@ana_b", "@", "🙂" * 9, " ", " ", "word"]
    for text in ("@ab " * 500, "🙂" * 5000, *("".join(chance.choices(marks, k=900)) for _ in range(8))):
        telegram.shown.clear()
        await send(adapter, text, markdown=True)
        whole = Styled.of(Outgoing(text, markdown=True)).text
        assert "".join("".join(shown.text for shown in telegram.shown).split()) == "".join(whole.split())
        assert [shown.live for shown in telegram.shown if shown.live] == []


async def test_refused_formatting_is_sent_plain_and_still_fits_and_pings_nobody(adapter, telegram):
    telegram.fail(error(400, "Bad Request: ENTITIES_TOO_LONG"))
    await send(adapter, "**ask** @ana_b " + "x" * 4085, markdown=True)
    plain = telegram.shown[0]
    assert (plain.text[:11], plain.raw["styles"], plain.live) == ("ask @\u2060ana_b", [], [])
    assert sum(shown.text.count("x") for shown in telegram.shown) == 4085


@pytest.mark.parametrize(
    ("data", "caption", "shown"),
    [
        (png(80, 60), "For @ana_b", [("photo", "For @ana_b")]),
        (png(9000, 10), "Wide", [("document", "Wide")]),
        (png(80, 60) + bytes(10_000_000), "", [("document", "")]),
        (b"text", "🙂" * 512, [("document", "🙂" * 512)]),
        (b"text", "🙂" * 513, [("document", ""), ("text", "🙂" * 513)]),
    ],
    ids=["photo", "refused photo", "large photo", "longest caption", "longer caption"],
)
async def test_a_file_goes_as_what_telegram_takes(adapter, telegram, data, caption, shown):
    await send(adapter, caption, f"{GROUP}#7", file=File("chart.png", data))
    assert [(one.raw["kind"], one.text) for one in telegram.shown] == shown
    first = telegram.shown[0]
    assert (first.file, first.live, first.raw["message"]["message_thread_id"]) == (("chart.png", data), [], 7)


async def test_a_download_is_held_to_the_limits_whatever_its_size_is_said_to_be(adapter, telegram):
    small, large = (telegram.upload(bytes(size))["file_id"] for size in (2000, (20 << 20) + 1))
    assert await adapter.download(Attachment(small), 2000) == bytes(2000)
    for attachment, most, why in (
        (Attachment(small, size=1), 1999, "larger than"),
        (Attachment(large, size=(20 << 20) + 1), 1 << 30, "limit of 20 MiB"),
        (Attachment(large), 1 << 30, "too big"),
        (Attachment("", "location"), 1, "no file"),
    ):
        with pytest.raises(PlatformError, match=why):
            await adapter.download(attachment, most)


async def test_a_group_that_has_migrated_is_followed_once(adapter, telegram):
    moved = error(400, "Bad Request: group chat was upgraded to a supergroup chat", migrate_to_chat_id=GROUP)
    telegram.refusals[-42] = moved
    await send(adapter, "Hello.", -42)
    assert telegram.shown[0].raw["message"]["chat"]["id"] == GROUP
    telegram.refusals[GROUP] = moved
    with pytest.raises(PlatformError, match="upgraded"):
        await send(adapter, "Hello.", -42)


@pytest.mark.parametrize(
    ("answer", "kind", "after"),
    [
        (Telegram().too_many_requests(7), TryAgain, 7),
        (error(401, "Unauthorized"), Unauthorized, None),
        (error(404, "Not Found"), Unauthorized, None),
        (Answer(200, b"<html>"), TryAgain, None),
        (Answer(502, {"description": [], "parameters": 1}), TryAgain, None),
    ],
)
async def test_a_failure_says_whether_and_when_to_try_again(adapter, telegram, answer, kind, after):
    telegram.fail(answer)
    with pytest.raises(kind) as raised:
        await send(adapter, "Hello.")
    assert (raised.type, raised.value.after) == (kind, after)


async def test_the_check_names_the_bot_or_what_is_in_its_way(adapter, telegram):
    assert await adapter.check() == "The token is that of @desk_bot."
    telegram.webhook = "https://old.example.com/hook"
    with pytest.raises(PlatformError, match="deleteWebhook"):
        await adapter.check()
    adapter.link.channel.entry.config["bot_token"] = "1:a/../b"
    with pytest.raises(Unauthorized, match="not a bot's token"):
        await adapter.check()
    assert telegram.calls("getUpdates") == telegram.shown == []


async def test_only_a_person_is_written_to_in_private(adapter):
    assert [adapter.aside(sender, None) for sender in (ANA, f"chat:{GROUP}", str(GROUP))] == [Address(ANA), None, None]
