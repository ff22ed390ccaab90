import pytest

from support.rig import said

pytestmark = pytest.mark.anyio


def stored_tokens(rig):
    return [data for (data,) in rig.services.database.read("SELECT data FROM session_tokens ORDER BY start")]


async def test_a_new_value_is_stored_without_writing_the_known_ones_again(rig):
    rig.script("One", "Two, and [EMAIL_3]", "Three")
    rig.agent(hooks=["pii_redact"])
    await rig.send("ann@example.com")
    [first] = stored_tokens(rig)
    await rig.send("bob@example.com")
    kept, *added = stored_tokens(rig)
    assert (kept, "bob@" in "".join(added), "ann@" in "".join(added)) == (first, True, False)
    assert "example.com" not in rig.services.database.read("SELECT state FROM sessions")[0][0]

    rig.services.conversations.clear()
    await rig.send("cy@example.com, bob@example.com, ann@example.com")
    assert said(rig.model.requests[-1])[-1] == "[EMAIL_4], [EMAIL_2], [EMAIL_1]"
    assert "".join(stored_tokens(rig)).count('"[EMAIL_1]"') == 1


async def test_tokens_end_with_their_conversation_and_with_their_session(rig):
    rig.script("One", "Two")
    rig.agent(hooks=["pii_redact"])
    await rig.send("ann@example.com")
    talk = await rig.session()
    talk.journal.state.ended = True
    await rig.send("bob@example.com")
    values = rig.services.sessions.record(talk.session.id).state["vault"]["values"]
    assert {token: value["text"] for token, value in values.items()} == {"[EMAIL_1]": "bob@example.com"}
    await rig.services.sessions.remove(talk.session.id)
    assert stored_tokens(rig) == []
