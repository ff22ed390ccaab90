import asyncio
from types import SimpleNamespace

import pytest

from pepe.supervisor.platforms import access_token
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized
from pepe.supervisor.platforms.messages import Address, Outgoing
from support.platforms.direct import asked, post
from support.platforms.msteams import error
from support.platforms.standin import HANG_UP, Answer

pytestmark = pytest.mark.anyio


@pytest.fixture
async def teams(adapter_for, monkeypatch):
    platform, adapter = adapter_for("msteams")
    platform.now, address = 0, Address("a:1", {"service": f"{platform.url}/emea/"})
    monkeypatch.setattr(access_token, "time", SimpleNamespace(time=lambda: platform.now))
    platform.send = lambda: post(adapter, address, Outgoing("Hello."))
    platform.burst = lambda: asyncio.gather(*(platform.send() for _ in range(5)), return_exceptions=True)
    return platform


async def test_sends_share_a_token_which_is_renewed_before_it_expires(teams):
    for teams.now, tokens in ((0, 1), (3298, 1), (3299, 2)):
        assert await teams.burst() == [None] * 5
        assert len(teams.tokens) == tokens


async def test_a_refused_token_is_replaced_once(teams):
    await teams.send()
    teams.tokens.clear()
    assert await teams.burst() == [None] * 5
    assert (len(teams.tokens), len(teams.shown)) == (1, 6)
    teams.fail(Answer(401), Answer(401))
    with pytest.raises(Unauthorized):
        await teams.send()
    assert (len(teams.tokens), len(teams.shown)) == (2, 6)


async def test_a_token_serves_to_its_end_while_the_login_server_is_down(teams):
    await teams.send()
    teams.now, teams.login_answer = 3400, Answer(503)
    await teams.send()
    teams.now = 3599
    assert {type(outcome) for outcome in await teams.burst()} == {TryAgain}
    assert asked(teams, "/token") == 3


@pytest.mark.parametrize("answer", [HANG_UP, Answer(200, b"<html>"), Answer(200, {}), Answer(400, {"error": 1})])
async def test_a_failed_login_loses_no_message(teams, answer):
    teams.login_answer = answer
    with pytest.raises(TryAgain) as raised:
        await teams.send()
    assert not raised.value.unsure


async def test_a_token_that_the_platform_echoes_is_masked(teams):
    await teams.send()
    teams.fail(error(403, "Forbidden", f"{teams.tokens[0]} may not"))
    with pytest.raises(PlatformError, match=r"403: \[secret\] may not"):
        await teams.send()
