import asyncio
import base64
import logging
import os
import socket
import sys

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from pepe.protocol.errors import ConfigError
from pepe.supervisor.server.access import peer
from pepe.supervisor.server.passes import Pass
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.tokens.changes import add_token, revoke_token

pytestmark = pytest.mark.anyio
PAGE = "http://localhost:3000"
LET_IN = (404, "unknown_url")


@pytest.fixture
def opened(rig, served):
    rig.configure(api_tokens=None, sandbox={"backend": "confined"})
    del served.client.headers["authorization"]
    return served


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


async def knock(served, headers=None, method="GET", path="/nowhere"):
    response = await served.client.request(method, path, headers=headers)
    return response.status_code, response.json()["error"]["code"]


async def shake(served, query="", **options):
    try:
        async with connect(f"ws{served.url[4:]}/socket/websocket{query}", proxy=None, **options) as opened:
            return opened.subprotocol or "accepted"
    except InvalidStatus as refused:
        return refused.response.status_code


async def test_all_but_health_needs_the_token(served):
    assert await knock(served) == LET_IN
    del served.client.headers["authorization"]
    assert (await served.client.get("/health")).status_code == 200
    for path in ("/v1/models", "/metrics", "/openapi.json", "/health/", "/nowhere", f"/x?token={served.token}"):
        assert await knock(served, path=path) == (401, "token_required"), path
    for wrong in (served.token[:-1] + "x", "sk-other"):
        assert await knock(served, bearer(wrong)) == (401, "invalid_api_key")
    assert await knock(served, {"Authorization": f"bearer  {served.token}"}) == LET_IN


async def test_open_access_takes_programs_and_no_page_or_proxy(opened):
    expected = [
        ({}, LET_IN),
        (bearer("unused"), LET_IN),
        ({"Host": "localhost:9", "Sec-Fetch-Site": "none", "Sec-Fetch-Mode": "cors"}, LET_IN),
        ({"Host": "[::1]"}, LET_IN),
        (bearer(opened.token), (401, "invalid_api_key")),
        *(({"Host": host}, (403, "host_not_allowed")) for host in ("a.example", "127.0.0.1.example", "a@localhost")),
        *(({"Origin": origin}, (403, "origin_not_allowed")) for origin in (PAGE, "null", opened.url)),
        ({"Sec-Fetch-Site": "same-site"}, (403, "origin_not_allowed")),
        *(({name: "x"}, (401, "token_required")) for name in ("Forwarded", "X-Forwarded-For", "X-Real-IP", "Via")),
    ]
    assert [(headers, await knock(opened, headers)) for headers, _ in expected] == expected
    assert await knock(opened, {"Content-Type": "Application/JSON; charset=utf-8"}, "POST") == LET_IN
    for headers in ({}, {"Content-Type": "text/plain; application/json"}):
        assert await knock(opened, headers, "POST") == (415, "unsupported_media_type")
    reader, writer = await asyncio.open_connection(*opened.site.addresses[0])
    writer.write(b"GET /nowhere HTTP/1.0\r\nHost: localhost\r\n\r\n")
    assert b"as a proxy sends it" in await reader.read()
    writer.close()


@pytest.mark.skipif(os.geteuid() != 0 or not peer.KNOWN_HERE, reason="needs root, on Linux")
async def test_another_user_needs_a_token(opened):
    client = (
        "import os, socket, encodings.idna; os.setuid(65534);"
        f"s = socket.create_connection({opened.site.addresses[0]!r});"
        r"s.send(b'GET /x HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n'); print(s.makefile().read())"
    )
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", client, stdout=asyncio.subprocess.PIPE)
    assert b"another user" in (await process.communicate())[0]


@pytest.mark.skipif(not peer.KNOWN_HERE, reason="needs Linux")
def test_a_socket_that_was_closed_is_nobodys():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = client.getsockname(), server.getsockname()
            assert peer.owner(*ends) == os.geteuid()
        assert peer.owner(*ends) is None


async def test_open_access_follows_the_config(rig, opened):
    rig.configure(sandbox={"network": True})
    said = (await opened.client.get("/nowhere")).json()["error"]["message"]
    assert "a sandbox can reach loopback" in said
    assert "pepe token add" in said
    assert "assistant" not in said
    rig.configure(sandbox={"network": False})
    assert await knock(opened) == LET_IN
    issued = add_token(rig.services.file)
    assert (await knock(opened))[0] == 401
    assert await knock(opened, bearer(issued.secret)) == LET_IN
    revoke_token(rig.services.file, issued.token.id)
    assert [(await knock(opened, headers))[0] for headers in ({}, bearer(issued.secret))] == [401, 401]


async def test_a_broken_config_keeps_tokens_working_and_revocable(rig, served):
    assert await knock(served) == LET_IN
    rig.home.config.write_text("{")
    assert await knock(served) == LET_IN
    with pytest.raises(ConfigError, match="could not be checked"):
        revoke_token(rig.services.file, "test")
    assert await knock(served) == (401, "invalid_api_key")


async def test_a_first_token_counts_though_the_config_broke_before_it_was_read(rig, opened):
    assert await knock(opened) == LET_IN
    add_token(rig.services.file)
    rig.home.config.write_text(rig.home.config.read_text() + ",")
    assert await knock(opened) == (401, "token_required")


async def test_with_a_token_any_proxy_works_unless_hosts_are_listed(rig, served):
    proxied = {"Host": "pepe.example:8443", "X-Forwarded-For": "192.0.2.1"}
    assert await knock(served, proxied) == LET_IN
    rig.configure(server={"hosts": ["*.corp.example"]})
    assert await knock(served, proxied) == (403, "host_not_allowed")
    assert await knock(served, {"Host": "a.corp.example"}) == await knock(served) == LET_IN


async def test_a_page_needs_its_origin_listed_and_a_token(rig, opened):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    rig.configure(server={"origins": ["HTTP://localhost:3000/"]})
    assert await knock(opened, {"Origin": PAGE}) == (403, "origin_not_allowed")
    token = bearer(add_token(rig.services.file).secret)
    preflight = await opened.client.options("/v1/models", headers={"Origin": PAGE, **asking})
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, "authorization")
    for headers, status in ((token, 404), ({}, 401)):
        response = await opened.client.get("/nowhere", headers={"Origin": PAGE, **headers})
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (status, PAGE)
    for method, headers in (("GET", token), ("OPTIONS", asking)):
        response = await opened.client.request(method, "/nowhere", headers={"Origin": f"{PAGE}0", **headers})
        assert (response.status_code, response.headers.get("access-control-allow-origin")) == (403, None)


async def test_a_socket_takes_its_token_in_three_ways_and_none_is_logged(served, caplog):
    caplog.set_level(logging.INFO, "uvicorn.error")
    offered = ["phoenix", "base64url.bearer.phx." + base64.b64encode(served.token.encode()).decode().rstrip("=")]
    assert await shake(served, f"?vsn=2.0.0&token={served.token}") == "accepted"
    assert await shake(served, additional_headers=served.headers) == "accepted"
    assert await shake(served, subprotocols=offered) == "phoenix"
    assert await shake(served) == await shake(served, subprotocols=["base64url.bearer.phx.a"]) == 401
    assert await shake(served, f"?token={served.token}", origin=PAGE) == 403
    assert "vsn=2.0.0" in caplog.text
    assert served.token not in caplog.text


async def test_an_open_socket_takes_no_page(opened):
    assert await shake(opened) == await shake(opened, origin=opened.url) == "accepted"
    assert await shake(opened, origin=PAGE) == 403
    assert await shake(opened, origin=opened.url, user_agent_header="Mozilla/5.0") == 403


async def test_a_socket_ends_with_the_access_that_let_it_in(rig, opened):
    url, file = f"ws{opened.url[4:]}/socket/websocket", rig.services.file

    async def ending(held):
        await held.send('[null, "1", "phoenix", "heartbeat", {}]')
        with pytest.raises(ConnectionClosedError) as closed:
            await held.recv()
        return closed.value.rcvd.reason

    async with connect(url, proxy=None) as held:
        issued = add_token(file)
        assert await ending(held) == "token_required"
    async with connect(f"{url}?token={issued.secret}", proxy=None) as held:
        revoke_token(file, issued.token.id)
        assert await ending(held) == "invalid_api_key"


async def test_a_pass_reaches_its_scope_and_hints_at_nothing_else(rig):
    rig.configure(projects={"acme": {}, "new": {}}, agents={"boss": {}, "acme/sales": {}, "acme/support": {}})
    config = rig.services.file.current()
    boss, support = config.agent("boss"), config.agent("acme/support")
    every, project, one = (Pass("", list, *ids) for ids in ((), [support.project.id], [support.project.id, support.id]))
    assert [name for name, _ in every.agents(config)] == ["boss", "acme/sales", "acme/support", "new/assistant"]
    assert [name for name, _ in project.agents(config)] == ["sales", "support"]
    assert [name for name, _ in one.agents(config)] == ["support"]
    for held, default in ((every, "boss"), (project, "sales"), (one, "support")):
        assert held.agent(config, None).name == default
        assert held.agent(config, "ACME/support") is support
        assert all(held.agent(config, name) == agent for name, agent in held.agents(config))
    outside = ("boss", "default/boss", boss.id, "new/assistant", "bos", "")
    for held, name in ((every, "support"), (one, "sales"), (one, "sale"), *((project, name) for name in outside)):
        with pytest.raises(Refusal) as raised:
            held.agent(config, name)
        assert (raised.value.status, raised.value.code) == (404, "model_not_found")
        assert held is every or str(raised.value) == f"There is no agent {name!r}. GET /v1/models lists the agents."


async def test_no_chat_tool_shows_a_token_and_no_trace_keeps_one(rig, served):
    rig.script("Done.")
    shown = str(await rig.tool("config_get")) + str(await rig.tool("doctor"))
    assert "assistant" in shown
    assert rig.services.file.current().document.api_tokens["test"].hash not in shown
    await rig.run(f"My key is {served.token}.")
    await rig.stored()
    stored = b"".join(path.read_bytes() for path in rig.home.database.parent.glob("pepe.db*"))
    assert b"My key is [secret]." in stored
    assert served.token.encode() not in stored
