import socket

import pytest

from pepe.protocol.errors import ConfigError
from pepe.protocol.events import Failover
from pepe.supervisor.demo.scripted_model import Status
from pepe.supervisor.models.errors import ModelError

pytestmark = pytest.mark.anyio

DOWN = Status(503, "down")


async def test_transient_errors_walk_the_chain(caller):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        caller.connect(address)
        caller.provider(DOWN)
        caller.provider("third")
        reply = await caller.ask()
    assert (reply.text, reply.connection.name) == ("third", "c")
    assert caller.seen("failover") == [
        Failover("a", "b", f"cannot reach {address}: Connection refused"),
        Failover("b", "c", "HTTP 503: down"),
    ]
    assert caller.seen("retry") == []


async def test_a_failed_connection_rests_but_stays_the_last_resort(caller):
    first = caller.provider(DOWN, "back", "first again")
    caller.provider("one", "two", DOWN)
    assert [(await caller.ask()).text for _ in range(2)] == ["one", "two"]
    assert len(first.requests) == 1
    assert caller.seen("failover") == [Failover("a", "b", "it failed a moment ago")]
    assert [(await caller.ask()).text for _ in range(2)] == ["back", "first again"]
    assert caller.seen("failover") == []


async def test_a_rest_ends(caller):
    caller.provider(Status(429, headers={"retry-after-ms": "0.001"}), "rested")
    caller.provider("fallback")
    assert [(await caller.ask()).text for _ in range(2)] == ["fallback", "rested"]


async def test_a_broken_fallback_does_not_hold_the_first_connection_back(caller):
    caller.provider(DOWN, "back")
    caller.provider(Status(401))
    with pytest.raises(ModelError, match="connection b failed"):
        await caller.ask()
    assert (await caller.ask()).text == "back"


async def test_a_malformed_request_is_no_outage(caller):
    caller.provider(Status(400, "malformed"), "still first")
    caller.provider("never")
    with pytest.raises(ModelError):
        await caller.ask()
    assert (await caller.ask()).text == "still first"


@pytest.mark.parametrize(("step", "reason"), [(DOWN, "HTTP 503: down"), ("", "the reply was empty")])
async def test_the_last_connection_is_retried_three_times(caller, step, reason):
    caller.provider(DOWN)
    last = caller.provider(*[step] * 9)
    with pytest.raises(ModelError, match=f"connection b failed: {reason}"):
        await caller.ask()
    assert (len(last.requests), len(caller.seen("retry"))) == (4, 3)


@pytest.mark.parametrize(
    ("headers", "waits"),
    [
        ({"Retry-After": "0.02"}, {20}),
        ({"Retry-After": "9", "retry-after-ms": "30"}, {30}),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, {0}),
        ({"Retry-After": "nan"}, {1}),
        ({"Retry-After": "soon"}, {1}),
    ],
)
async def test_retry_after_sets_the_wait(caller, headers, waits):
    caller.provider(Status(429, headers=headers), "ok")
    await caller.ask()
    assert {event.wait_ms for event in caller.seen("retry")} == waits


async def test_a_wait_past_the_cap_is_left_to_the_user(caller):
    caller.provider(Status(429, headers={"Retry-After": "3600"}), "never")
    with pytest.raises(ModelError, match="Try again in 3600 s"):
        await caller.ask()


async def test_a_fault_on_our_side_is_not_passed_along_the_chain(caller):
    caller.provider("never", api_key="${PEPE_NO_SUCH_KEY}")
    caller.provider("never")
    with pytest.raises(ConfigError, match=r"models\.a\.api_key needs the environment variable PEPE_NO_SUCH_KEY"):
        await caller.ask()


async def test_an_empty_chain_says_how_to_add_a_model(caller):
    with pytest.raises(ConfigError, match="pepe setup"):
        await caller.ask()
