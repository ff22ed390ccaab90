import pytest

from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Button, Outgoing
from support.platforms.direct import heard, hook_of, post
from support.platforms.msteams import BOT, CHANNEL, GROUP, TENANT, Teams, error
from support.platforms.signing import jwk

pytestmark = pytest.mark.anyio
ANA = Teams.senders[0]


async def test_a_token_must_be_for_teams_and_for_this_service(adapter_for):
    teams, adapter = adapter_for("msteams")
    teams.keys.append(jwk("other", endorsements=["webchat"]))
    for fields, how, cause in (
        ({}, {"key": "other"}, "not endorsed"),
        ({}, {"serviceurl": f"{teams.url}/amer/"}, "not the one in its token"),
        ({}, {"serviceurl": None}, "not the one in its token"),
        ({"channelId": "directline"}, {}, "another of the bot's channels"),
    ):
        with pytest.raises(Unverified, match=cause):
            await adapter.verify(hook_of(teams, teams.message(ANA, "hello", **fields), **how))


async def test_only_https_hosts_of_teams_or_of_the_operator_count_as_its_service(adapter_for):
    """Verifying calls none of them."""
    teams, adapter = adapter_for("msteams", service_hosts="one.example, *.Two.example")
    for host in ("smba.trafficmanager.net/emea/", "europe.botframework.com", "one.example/", "a.two.example:443/"):
        assert await heard(teams, adapter, teams.message(ANA, "hello", serviceUrl=f"https://{host}"))
    for url in (
        "http://one.example/",
        "https://notone.example/",
        "https://nottwo.example/",
        "https://one.example:8443/",
        "https://one.example@three.example/",
        "https://three.example\\.two.example/",
        "https://smba.trafficmanager.net.example/",
        f"{teams.url}@three.example/",
    ):
        with pytest.raises(Unverified, match="service_hosts"):
            await heard(teams, adapter, teams.message(ANA, "hello", serviceUrl=url))


async def test_nothing_is_sent_to_or_fetched_from_an_unlisted_server(adapter_for, standins):
    (teams, adapter), elsewhere = adapter_for("msteams"), standins("msteams")
    with pytest.raises(PlatformError, match="service_hosts"):
        await post(adapter, Address("a:1", {"service": elsewhere.url}), Outgoing("Hello."))
    message = await heard(teams, adapter, teams.message(ANA, "", attachments=attachments(elsewhere.url)))
    for attachment in message.attachments:
        with pytest.raises(PlatformError, match="cannot fetch"):
            await adapter.download(attachment, 100)
    assert (len(message.attachments), elsewhere.requests) == (2, [])


def attachments(url):
    content = {"downloadUrl": f"{url}/sharepoint/1", "fileType": "pdf"}
    return [
        {"contentType": "application/vnd.microsoft.teams.file.download.info", "name": "a.pdf", "content": content},
        {"contentType": "image/*", "contentUrl": f"{url}/emea/v3/attachments/1/views/original"},
        {"contentType": "text/html", "content": "<p>look</p>"},
    ]


async def test_files_and_pictures_are_fetched_within_the_limit(adapter_for):
    teams, adapter = adapter_for("msteams")
    teams.files = {"/sharepoint/1": b"%PDF", "/emea/v3/attachments/1/views/original": b"\x89PNG"}
    file, picture = (
        await heard(teams, adapter, teams.message(ANA, "", attachments=attachments(teams.url)))
    ).attachments
    assert (file.name, file.media_type) == ("a.pdf", "application/pdf")
    assert [await adapter.download(one, 4) for one in (file, picture)] == [b"%PDF", b"\x89PNG"]
    with pytest.raises(PlatformError, match="larger"):
        await adapter.download(picture, 3)


async def test_a_sender_is_a_user_of_one_tenant_and_never_a_bot(adapter_for):
    teams, adapter = adapter_for("msteams")
    foreign = ANA.replace(TENANT, "f" * 8)
    assert (await heard(teams, adapter, teams.message(foreign, "hello"))).sender == foreign
    assert (await heard(teams, adapter, teams.message(ANA, "hi", **{"from": {"id": "29:guest"}}))).sender == "29:guest"
    for fields in ({"from": {"id": BOT}}, {"from": {"id": "28:another"}}, {"type": "conversationUpdate"}):
        assert await heard(teams, adapter, teams.message(ANA, "hello", **fields)) is None


async def test_a_channels_thread_is_a_conversation_and_a_delivery_starts_a_new_one(adapter_for):
    teams, adapter = adapter_for("msteams")
    message = await heard(teams, adapter, teams.message(ANA, "/new <at>Ben</at>", group=True))
    assert (message.text, message.mentioned, message.direct) == ("/new @Ben", True, False)
    assert (message.conversation, message.address.chat) == (f"{CHANNEL};messageid=1", CHANNEL)
    await post(adapter, message.address, Outgoing("In the thread."))
    await post(adapter, adapter.address_of(CHANNEL, message.address), Outgoing("A new post."))
    assert [shown.raw["conversation"] for shown in teams.shown] == [message.conversation, CHANNEL]
    with pytest.raises(PlatformError, match="has written to it"):
        adapter.address_of(CHANNEL, None)
    chatter = await heard(teams, adapter, teams.message(ANA, "<at>Pepe</at> hi", conversation=GROUP))
    assert (chatter.mentioned, chatter.direct) == (False, False)
    await adapter.typing(message)
    await adapter.typing(chatter)
    assert teams.typing == [GROUP]


async def test_a_quote_is_kept_apart_from_the_users_words(adapter_for):
    teams, adapter = adapter_for("msteams")
    entity = {"type": "quotedReply", "quotedReply": {"messageId": "7", "preview": "a & b"}}
    page = {"contentType": "text/html", "content": '<blockquote><p itemprop="preview">a &amp; b</p></blockquote>'}
    for fields in ({"entities": [entity]}, {"attachments": [page]}):
        message = await heard(teams, adapter, teams.message(ANA, '<quoted messageId="7"/>why?', **fields))
        assert (message.text, message.quoted, message.attachments) == ("why?", "a & b", [])


async def test_styles_become_tags_and_the_longest_escapes_fit(adapter_for):
    teams, adapter = adapter_for("msteams")
    address = (await heard(teams, adapter, teams.message(ANA, "hello"))).address
    await post(adapter, address, Outgoing("**a *b*** `<c>`\n```\nx\n  y\n```", markdown=True))
    assert teams.shown.pop().raw["text"] == (
        "<strong>a <em>b</em></strong> <code>&lt;c&gt;</code><br/><br/><pre>x\n  y</pre>"
    )
    await post(adapter, address, Outgoing(text := "&*🙂" * 9000))
    assert "".join(shown.text for shown in teams.shown) == text


async def test_an_answered_card_gives_way_to_its_outcome(adapter_for):
    teams, adapter = adapter_for("msteams")
    address = (await heard(teams, adapter, teams.message(ANA, "hello"))).address
    await post(adapter, address, Outgoing("Which?", buttons=[Button(f"<{n}>", f"/choose a {n}") for n in range(8)]))
    click = await heard(teams, adapter, teams.click(ANA, teams.shown[0], "<7>"))
    assert (click.click, click.text) == (True, "/choose a 7")
    assert not await adapter.clicked(click, "Not yours.", closed=False)
    assert await adapter.clicked(click, "Answered: <7>", closed=True)
    assert teams.notes == ["Answered: <7>"]
    teams.fail(error(412, "PreconditionFailed"))
    with pytest.raises(TryAgain):
        await post(adapter, address, Outgoing("Again."))


async def test_a_bot_without_a_tenant_logs_in_as_multi_tenant(adapter_for):
    teams, adapter = adapter_for("msteams", tenant_id="")
    with pytest.raises(Unauthorized, match=r"tenant_id.*AADSTS700016"):
        await adapter.check()
    teams.tenant = "botframework.com"
    assert "multi-tenant" in await adapter.check()
