import asyncio
import json

import pytest

from pepe.supervisor.demo.scripted_model import Raw, chunk, sse
from support.clients import GO
from support.metrics import Scraped

pytestmark = pytest.mark.anyio

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture
async def connect(served):
    writers = []

    async def connect(data=b""):
        reader, writer = await asyncio.open_connection(*served.site.addresses[0])
        writers.append(writer)
        writer.write(data)
        return reader

    yield connect
    for writer in writers:
        writer.transport.abort()


async def last_words(reader):
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]["code"]


@pytest.mark.parametrize("sent", [b"", HEALTH])
async def test_a_request_that_never_comes_whole_loses_its_connection(rig, connect, sent):
    rig.configure(server={"client_timeout_ms": 50})
    assert await (await connect(sent)).read() == b""


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
async def test_a_huge_head_is_refused(served, connect, ending):
    assert await last_words(await connect(HEALTH + b"X: " + b"x" * 66_000 + ending)) == (431, "headers_too_large")
    assert Scraped(await served.client.get("/metrics"))("pepe_refusals_total", code="headers_too_large") == 1


async def test_what_is_not_http_is_told_so(connect):
    assert await last_words(await connect(b"\x16\x03\x01 hello")) == (400, "invalid_http")


async def test_silent_connections_make_way_for_one_that_asks(rig, served, connect):
    rig.configure(server={"max_connections": 3})
    oldest, *_ = [await connect() for _ in range(3)]
    assert (await served.client.get("/health")).json() == {"status": "ok"}
    assert await last_words(oldest) == (429, "too_many_connections")


async def test_bodies_that_stall_make_way_too(rig, served, connect):
    rig.configure(server={"max_connections": 2})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {served.token}\r\n"
    stalled = []
    for _ in range(2):
        stalled.append(await connect(f"{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode()))
        await stalled[-1].readuntil(b"100 Continue\r\n\r\n")
    assert (await served.client.get("/health")).json() == {"status": "ok"}
    assert await last_words(stalled[0]) == (429, "too_many_connections")


async def test_a_connection_whose_turn_runs_never_makes_way(rig, served, connect):
    rig.script(Raw(sse(chunk(content="So")), "hang"))
    rig.configure(server={"max_connections": 1})
    async with served.client.stream("POST", "/v1/chat/completions", json={"messages": GO, "stream": True}):
        assert await last_words(await connect()) == (429, "too_many_connections")
