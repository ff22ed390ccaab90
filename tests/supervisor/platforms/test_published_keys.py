import asyncio
import time
from types import SimpleNamespace

import jwt
import pytest

from pepe.supervisor.platforms import published_keys
from pepe.supervisor.platforms.errors import TryAgain, Unverified
from pepe.supervisor.platforms.messages import Hook
from support.platforms.direct import asked, hook_of
from support.platforms.signing import jwk
from support.platforms.standin import Answer

pytestmark = pytest.mark.anyio


@pytest.fixture
async def teams(adapter_for, monkeypatch):
    platform, platform.adapter = adapter_for("msteams")
    platform.now, event = 0, platform.message(platform.senders[0], "hello")
    monkeypatch.setattr(published_keys, "time", SimpleNamespace(monotonic=lambda: platform.now))
    platform.verify = lambda **how: platform.adapter.verify(hook_of(platform, event, **how))
    return platform


async def test_the_claims_are_checked_with_five_minutes_of_skew(teams):
    now = int(time.time())
    await teams.verify(exp=now - 240)
    await teams.verify(nbf=now + 240)
    for how, cause in (
        ({"exp": now - 360}, "expired"),
        ({"nbf": now + 360}, "not valid yet"),
        ({"exp": None}, "not valid"),
        ({"aud": "another"}, "another app"),
        ({"iss": "https://api.botframework"}, "another issuer"),
        ({"forged": True}, "wrong signature"),
    ):
        with pytest.raises(Unverified, match=cause):
            await teams.verify(**how)


async def test_only_rs256_is_taken_and_nothing_else_costs_a_fetch(teams):
    others = [jwt.encode({}, key, name, {"kid": "platform"}) for name, key in (("none", None), ("HS256", "k" * 32))]
    for token in (*others, "", "a.b.c", "W10.e30.", "é"):
        with pytest.raises(Unverified):
            await teams.adapter.verify(Hook({"authorization": f"Bearer {token}"}, {}, b"{}"))
    assert teams.requests == []


async def test_keys_are_fetched_once_a_day_and_a_withdrawn_one_stops_counting(teams):
    await asyncio.gather(*(teams.verify() for _ in range(10)))
    teams.now, teams.keys = 86_399, [{"kty": "EC", "kid": "curve"}, jwk("other")]
    await teams.verify()
    assert asked(teams, "/keys") == 1
    teams.now = 86_400
    with pytest.raises(Unverified, match="does not publish"):
        await teams.verify()
    await teams.verify(key="other")


async def test_an_unknown_key_is_looked_for_once_in_five_minutes(teams):
    await teams.verify()
    teams.keys.append(jwk("other"))
    teams.now = 299
    with pytest.raises(Unverified):
        await teams.verify(key="other")
    teams.now = 300
    await teams.verify(key="other")
    with pytest.raises(Unverified):
        await teams.verify(kid="unheard-of")
    assert asked(teams, "/keys") == 2


@pytest.mark.parametrize("answer", [Answer(503), Answer(401), Answer(200, b"<html>"), Answer(200, {"keys": []})])
async def test_in_an_outage_the_keys_at_hand_serve_and_the_rest_tries_again(teams, answer):
    teams.keys_answer = answer
    outcomes = await asyncio.gather(*(teams.verify() for _ in range(5)), return_exceptions=True)
    assert ({type(outcome) for outcome in outcomes}, len(teams.requests)) == ({TryAgain}, 1)
    teams.now, teams.keys_answer = 5, None
    await teams.verify()
    teams.now, teams.keys_answer = 200_000, answer
    await teams.verify()
    with pytest.raises(TryAgain):
        await teams.verify(key="other")


async def test_metadata_cannot_lead_to_another_host(teams, standins):
    elsewhere = standins("msteams")
    teams.keys_answer = Answer(200, {"jwks_uri": f"{elsewhere.url}/keys"})
    with pytest.raises(TryAgain, match="another host"):
        await teams.verify()
    assert elsewhere.requests == []
