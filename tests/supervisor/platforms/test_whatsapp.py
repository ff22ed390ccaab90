"""What is WhatsApp's own."""

import random

import httpx
import pytest

from pepe.supervisor.delivery import targets
from pepe.supervisor.demo.scripted_model import call
from pepe.supervisor.platforms import whatsapp_markup
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Button, File, Outgoing
from pepe.supervisor.platforms.styled import Styled
from support.channels import at_rest, entry_for
from support.platforms.direct import post, read
from support.platforms.standin import Answer
from support.platforms.whatsapp import VERIFY, WhatsApp, as_read, refusal
from support.rig import said
from support.waiting import until

pytestmark = pytest.mark.anyio
ANA, BEN, _ = WhatsApp.senders


@pytest.fixture
def platform(standins):
    return standins("whatsapp")


@pytest.fixture
def adapter(adapter_for, platform):
    return adapter_for(platform)[1]


async def send(adapter, message, chat=ANA):
    await post(adapter, adapter.address_of(chat, None), message)


async def test_the_handshake_needs_the_verify_token(rig, connect):
    platform = connect("whatsapp")

    async def shake(token, mode="subscribe"):
        query = {"hub.mode": mode, "hub.verify_token": token, "hub.challenge": "1158201444"}
        async with httpx.AsyncClient(trust_env=False) as client:
            return await client.get(platform.webhook_url, params=query)

    assert (await shake(VERIFY)).text == "1158201444"
    refused = [await shake("é"), await shake(""), await shake(VERIFY, "other")]
    rig.configure(channels={"desk": {"config": {"verify_token": None}}})
    assert [response.status_code for response in [*refused, await shake("")]] == [403] * 4


async def test_of_a_delivery_each_readable_message_for_this_number_is_answered(rig, connect):
    rig.script("Hello.", "Hello.")
    platform = connect("whatsapp")
    one, two, other = (platform.item(who, "text", {"body": text}) for who, text in ((ANA, "1"), (BEN, "2"), (ANA, "3")))
    ignored = [platform.item(ANA, "reaction", {"emoji": "👍"}), platform.item(ANA, "text", {"body": "4"}, group_id="G")]
    event = platform.delivery(
        platform.change(one, platform.item(ANA, "text", "unreadable"), *ignored),
        platform.change(other, number="999"),
        platform.change(statuses=[{"id": "wamid.0", "status": "read", "recipient_id": ANA}]),
        {"field": "account_update", "value": {}},
        platform.change(two),
    )
    assert (await platform.deliver(event)).status_code == 200
    await at_rest(rig.services)
    assert sorted(said(body) for body in rig.model.requests) == [["1"], ["2"]]
    assert sorted(shown.readers for shown in platform.shown) == [ANA, BEN]


async def test_the_operator_may_write_a_number_as_people_do(rig, connect):
    rig.script(call("write_file", path="a.txt", content="rm *.a *.b ~/x_ _y~ ```z```"), "Written.")
    platform = connect("whatsapp", allowed_senders=[f"+{BEN}"], approvers=["+1 (555) 000-0001"])
    await platform.say(BEN, "write it")
    prompt = await until(lambda: next((shown for shown in platform.shown if shown.buttons), None))
    assert prompt.readers == ANA
    assert "content: rm *.a *.b ~/x_ _y~ ```z```" in prompt.text
    await platform.press(ANA, prompt, "Allow once")
    assert (await platform.sees("Written.")).readers == BEN


async def test_a_result_is_delivered_to_a_known_number_with_a_plus(rig, platform):
    rig.configure(channels={"desk": entry_for(platform)})
    agent = rig.services.file.current().agent("assistant")
    assert targets.check(rig.services, agent, f"whatsapp:+{ANA}", by_chat=True) == f"whatsapp/desk:{ANA}"


async def test_a_target_is_reached_with_or_without_a_plus_or_a_number(adapter, platform):
    item = platform.item(ANA, "text", {"body": "hi"}, from_user_id="US.1349120865")
    del item["from"]
    (message,) = await read(adapter, platform.delivery(platform.change(item)))
    for chat in (ANA, f"+{ANA}", message.address.chat):
        await send(adapter, Outgoing("Hello."), chat)
    assert [shown.readers for shown in platform.shown] == [ANA, ANA, "US.1349120865"]
    assert adapter.aside(f"+{ANA}", None) == Address(ANA)


@pytest.mark.parametrize(
    ("kind", "content", "text"),
    [
        ("location", {"latitude": 1.5, "longitude": -2, "name": "Pier"}, "Location: Pier, 1.5, -2"),
        ("contacts", [{"name": {"formatted_name": "Shop"}, "phones": [{"phone": "+1"}]}], "Contact: Shop, +1"),
        ("button", {"text": "Yes", "payload": "/approve 1"}, "Yes"),
        ("interactive", {"type": "list_reply", "list_reply": {"id": "theirs", "title": "Tea"}}, "Tea"),
    ],
)
async def test_other_kinds_of_message_are_put_into_words(adapter, platform, kind, content, text):
    item = platform.item(ANA, kind, content, context={"forwarded": True})
    (message,) = await read(adapter, platform.delivery(platform.change(item)))
    assert (message.text, message.click, message.forwarded) == (text, False, True)


@pytest.mark.parametrize(
    ("labels", "kinds"),
    [
        (["Tea", "Coffee", "x" * 20], ["button"]),
        (["Tea", "Tea"], ["list"]),
        (["🙂" * 11, " "], ["list"]),
        (["a", "b", "c", "d"], ["list"]),
        ([f"{'🙂' * 50}{number}" for number in range(12)], ["list", "list"]),
    ],
)
@pytest.mark.parametrize("text", ["Which?", "x" * 1024, "a_b " * 3000])
async def test_choices_are_buttons_or_lists_within_the_limits(adapter, platform, labels, kinds, text):
    buttons = [Button(label, f"/choose 1 {number}") for number, label in enumerate(labels)]
    await send(adapter, Outgoing(text, buttons=buttons))
    asking = [shown for shown in platform.shown if shown.buttons]
    assert [shown.raw["interactive"]["type"] for shown in asking] == kinds
    assert " ".join(shown.text for shown in platform.shown).startswith(text.strip())
    clicks = [(await read(adapter, platform.click(ANA, shown, one)))[0] for shown in asking for one in shown.buttons]
    assert [(click.text, click.click) for click in clicks] == [(button.command, True) for button in buttons]


@pytest.mark.parametrize(
    ("markdown", "sent"),
    [
        ("**a** *b* ~~c~~ `d`", "*a* _b_ ~c~ ```d```"),
        ("# Title\n\n- one\n\n> said", "*Title*\n\n• one\n\n> said"),
        ("***a** b*", "_*a* b_"),
        ("in~~side~~ snake_case_name ~5 min", "inside snake_case_name ~5 min"),
        (r"\_\_init\_\_ and \*this\*", "```__init__``` and ```*this*```"),
        ("```sh\nrm *a*\n- b\n```", "```rm *a*\n- b```"),
    ],
)
def test_markdown_becomes_whatsapps_marks(markdown, sent):
    assert whatsapp_markup.formatted(Styled.of(Outgoing(markdown, markdown=True))) == sent


@pytest.mark.slow
def test_no_character_is_lost_to_a_mark_and_none_is_added():
    chance = random.Random(8)
    atoms = ["*", "**", "_", "~", "~~", "`", "```", " ", " ", "\n", "> ", "- ", "a", "b", "word", ".", "\\"]
    for _ in range(3000):
        text = "".join(chance.choices(atoms, k=chance.randint(1, 14)))
        for markdown, render in ((False, whatsapp_markup.literal), (True, whatsapp_markup.formatted)):
            for piece in Styled.of(Outgoing(text, markdown)).split(4096):
                assert as_read(render(piece)).split() == piece.text.split(), (text, render(piece))


@pytest.mark.parametrize(
    ("answer", "kind", "after"),
    [
        (refusal(130429), TryAgain, 1),
        (refusal(131056), TryAgain, 6),
        (refusal(80007), TryAgain, 60),
        (refusal(4), TryAgain, 60),
        (refusal(131048), TryAgain, 600),
        (Answer(429, {"error": "busy"}, {"Retry-After": "7"}), TryAgain, 7),
        (refusal(190), Unauthorized, None),
        (refusal(131026), PlatformError, None),
        (Answer(200, b"<html>"), TryAgain, None),
    ],
)
async def test_the_code_decides_whether_to_try_again(adapter, platform, answer, kind, after):
    platform.fail(answer)
    with pytest.raises(kind) as caught:
        await send(adapter, Outgoing("Hello."))
    assert (type(caught.value), getattr(caught.value, "after", None)) == (kind, after)


async def test_a_closed_window_is_named_whether_it_is_reported_at_once_or_later(adapter, platform, caplog):
    platform.fail(refusal(131047))
    with pytest.raises(PlatformError, match="24-hour window") as caught:
        await send(adapter, Outgoing("Hello."))
    assert not isinstance(caught.value, TryAgain)
    status = {"id": "wamid.0", "status": "failed", "errors": [{"code": 131047, "title": "Re-engagement message"}]}
    assert not await read(adapter, platform.delivery(platform.change(statuses=[status])))
    assert [line.detail for line in caplog.records if line.msg == "message not sent"] == [str(caught.value)]


@pytest.mark.parametrize(
    ("name", "kind"), [("a.PNG", "image"), ("a.mp3", "audio"), ("a.xlsx", "document"), ("a.csv", "document")]
)
@pytest.mark.parametrize("caption", ["", "Here.", "x" * 2000])
async def test_a_file_goes_as_its_kind_with_its_whole_caption(adapter, platform, name, kind, caption):
    await send(adapter, Outgoing(caption, file=File(name, b"data")))
    assert (platform.shown[-1].raw["type"], platform.shown[-1].file) == (kind, (name, b"data"))
    assert "".join(shown.text for shown in platform.shown) == caption


async def test_a_type_that_whatsapp_does_not_take_fails_with_its_reason(adapter):
    with pytest.raises(PlatformError, match="supported types"):
        await send(adapter, Outgoing("", file=File("a.zip", b"PK\3\4\0")))


async def test_media_is_fetched_within_its_limit_and_only_from_meta(adapter, platform, standins):
    async def fetched(most=100, **about):
        (message,) = await read(adapter, platform.with_file(ANA, "", "a.txt", b"contents", "text/plain", **about))
        return await adapter.download(message.attachments[0], most)

    elsewhere = standins("whatsapp")
    assert await fetched() == b"contents"
    with pytest.raises(PlatformError, match="larger than"):
        await fetched(3)
    with pytest.raises(PlatformError, match="own host"):
        await fetched(url=f"{elsewhere.url}/attachments/1")
    assert elsewhere.requests == []


async def test_the_check_names_the_number_and_typing_names_the_message(adapter, platform):
    assert await adapter.check() == "The token reaches +1 555-078-3881 (Acme)."
    (message,) = await read(adapter, platform.message(ANA, "hello"))
    await adapter.typing(message)
    assert platform.typing_for == [message.id]
