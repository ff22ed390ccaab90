import json
import random

import pytest

from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.googlechat_text import texts_of
from pepe.supervisor.platforms.messages import Address, Button, Outgoing
from pepe.supervisor.platforms.styled import Styled
from support.platforms.direct import asked, heard, hook_of, post
from support.platforms.googlechat import CHAT, PROJECT, ROOM, GoogleChat, rendered
from support.platforms.signing import public_pem
from support.platforms.standin import HANG_UP

pytestmark = pytest.mark.anyio
ANA = GoogleChat.senders[0]
ENDPOINT = "https://pepe.example/webhooks/default/googlechat/desk"


@pytest.mark.parametrize("add_on", [False, True])
async def test_an_id_token_counts_only_if_it_is_chats_or_this_projects(adapter_for, add_on):
    chat, adapter = adapter_for(GoogleChat(ENDPOINT, add_on))
    event = chat.message(ANA, "hello")
    await adapter.verify(hook_of(chat, event, iss="accounts.google.com"))
    for changes in (
        {"email": "someone@example.com"},
        {"email": "service-1@gcp-sa-gsuiteaddons.iam.gserviceaccount.com"},
        {"email_verified": "false"},
        {"aud": f"{ENDPOINT}2"},
        {"aud": PROJECT, "iss": CHAT},
    ):
        with pytest.raises(Unverified):
            await adapter.verify(hook_of(chat, event, **changes))


async def test_a_token_of_the_other_audience_is_refused_with_the_remedy(adapter_for):
    chat, adapter = adapter_for("googlechat")
    with pytest.raises(Unverified, match="needs endpoint_url"):
        await adapter.verify(hook_of(chat, chat.message(ANA, "hello"), aud=ENDPOINT))


@pytest.mark.parametrize("add_on", [False, True])
async def test_an_approver_in_a_space_is_asked_and_answered_in_private(adapter_for, add_on):
    chat, adapter = adapter_for(GoogleChat(ENDPOINT, add_on))
    message = await heard(chat, adapter, chat.message(ANA, "write it", group=True))
    await post(adapter, adapter.aside(ANA, message), Outgoing("May I?", buttons=[Button("<b>Yes", "/approve a once")]))
    click, again = [await heard(chat, adapter, chat.click(ANA, chat.shown[0], "<b>Yes")) for _ in range(2)]
    assert (click.click, click.text, click.conversation) == (True, "/approve a once", message.conversation)
    assert click.id != again.id
    await post(adapter, click.address, Outgoing("No."), key=1)
    assert [(shown.readers, shown.raw["space"]) for shown in chat.shown] == [(ANA, ROOM)] * 2
    assert await adapter.clicked(click, "Answered: <b>Yes", closed=True)
    assert chat.notes == ["Answered: <b>Yes"]


async def test_a_user_is_reached_in_their_direct_chat(adapter_for):
    chat, adapter = adapter_for("googlechat")
    await post(adapter, adapter.aside(ANA, None), Outgoing("Hello."))
    assert [shown.readers for shown in chat.shown] == [ANA]
    with pytest.raises(PlatformError, match="has to start one"):
        await post(adapter, adapter.address_of("users/7", None), Outgoing("Hello."))
    with pytest.raises(PlatformError, match="is named like"):
        await post(adapter, Address("spaces/../media"), Outgoing("Hello."))


async def test_a_thread_is_a_conversation_only_in_a_named_space(adapter_for):
    chat, adapter = adapter_for("googlechat")
    message = await heard(chat, adapter, chat.message(ANA, "/new", group=True))
    assert (message.text, message.conversation, message.mentioned) == ("/new", f"{ROOM}/threads/first", True)
    await post(adapter, message.address, Outgoing("Done."))
    assert chat.shown[0].raw["thread"] == {"name": message.conversation}
    grouped = await heard(chat, adapter, chat.message(ANA, "hello", group=True, space="spaces/GROUP"))
    assert (grouped.conversation, grouped.direct) == ("spaces/GROUP", False)
    assert not (await heard(chat, adapter, chat.message(ANA, "a link", group=True, mention=False))).mentioned
    assert await heard(chat, adapter, chat.message("users/900", "an echo")) is None
    with pytest.raises(Malformed):
        await heard(chat, adapter, chat.message(ANA, "hello", name=f"{ROOM}/messages/.."))


async def test_commands_quotes_and_attachments_are_read(adapter_for):
    chat, adapter = adapter_for("googlechat")
    command = chat.message(ANA, "/model big", argumentText=" big", slashCommand={"commandId": "1"})
    assert (await heard(chat, adapter, command)).text == "/model big"
    chat.files["Ab+c/d=="] = b"%PDF"
    upload = {
        "contentName": "a.pdf",
        "contentType": "application/pdf",
        "attachmentDataRef": {"resourceName": "Ab+c/d=="},
    }
    attached = [upload, {"contentName": "Plan", "driveDataRef": {"driveFileId": "1"}}]
    quote = {"quoteType": "FORWARD", "quotedMessageSnapshot": {"text": "theirs"}}
    message = await heard(chat, adapter, chat.message(ANA, "look", attachment=attached, quotedMessageMetadata=quote))
    assert (message.quoted, message.forwarded) == ("theirs", True)
    assert await adapter.download(message.attachments[0], 100) == b"%PDF"
    with pytest.raises(PlatformError, match="Drive"):
        await adapter.download(message.attachments[1], 100)


async def test_a_send_whose_answer_is_lost_can_be_repeated_without_a_second_message(adapter_for):
    chat, adapter = adapter_for("googlechat")
    chat.fail(HANG_UP)
    with pytest.raises(TryAgain) as raised:
        await post(adapter, Address(ROOM), Outgoing("Once."))
    await post(adapter, Address(ROOM), Outgoing("Once."))
    assert (raised.value.unsure, len(chat.shown)) == (False, 1)


async def test_a_ready_token_is_read_anew_and_tried_once(adapter_for, tmp_path):
    (file := tmp_path / "token").write_text("the-old-token")
    chat, adapter = adapter_for("googlechat", service_account="", access_token=f"file:{file}")
    with pytest.raises(Unauthorized):
        await adapter.check()
    file.write_text("the-new-token")
    chat.tokens.append("the-new-token")
    assert PROJECT in await adapter.check()
    assert (asked(chat, "/spaces"), asked(chat, "/token")) == (2, 0)


async def test_wrong_settings_are_named(adapter_for):
    public = json.dumps(
        {"client_email": "a@example.com", "private_key_id": "1", "private_key": public_pem("other").decode()}
    )
    for config, cause in (
        ({"service_account": ""}, "needs a service_account"),
        ({"service_account": "key.json"}, "file:PATH"),
        ({"service_account": public}, "file:PATH"),
        ({"service_account": public.replace("PUBLIC", "PRIVATE")}, "file:PATH"),
        ({"project_number": "my-project"}, "not its ID"),
    ):
        with pytest.raises(Unauthorized, match=cause):
            await adapter_for("googlechat", **config)[1].check()


@pytest.mark.parametrize(
    ("source", "sent"),
    [
        ("# Title\n**a *b*** ~~c~~ `d_e`", "**Title**\n\n**a *b*** ~~c~~ `d_e`"),
        ("1. one\n2. two", "1\\. one  \n2\\. two"),
        ("````py\n```\n  x\n````\n> said", "````py\n```\n  x\n````\n\n> said"),
        ("[docs](https://example.com/a_b).", "docs (<https://example.com/a_b>)."),
        ("&lt;https://a.example/ b|c>", "\\<\u200bhttps://a.example/ b\\|c\\>"),
        ("`<users/all>`", "`<\u200busers/all>`"),
    ],
)
def test_styles_are_kept(source, sent):
    assert texts_of(Outgoing(source, markdown=True)) == [sent]


@pytest.mark.parametrize("markdown", [False, True])
def test_any_text_is_shown_as_it_is_and_nothing_in_it_is_live(markdown):
    chance = random.Random(1)
    bits = [*"\\`*_~[]()<>&|#-+=:!.1a \n\n\t", "**", "```", "    ", "&lt;", "<users/all>", "https://a.example/b_c"]
    for _ in range(400):
        message = Outgoing("".join(chance.choices(bits, k=chance.randint(1, 25))), markdown)
        shown = [rendered(text) for text in texts_of(message)]
        assert [one for _, live in shown for one in live] == [], message
        assert " ".join(text for text, _ in shown).split() == Styled.of(message).text.split(), message


@pytest.mark.slow
def test_a_message_that_its_marks_make_too_large_is_split_again():
    texts = texts_of(Outgoing("> " + "  \n> ".join(["**~~🙂~~**"] * 2000), markdown=True))
    assert max(len(text.encode()) for text in texts) <= 24_000
    assert "".join(rendered(text)[0] for text in texts).replace("\n", "") == "🙂" * 2000
    assert len(texts) > 1
