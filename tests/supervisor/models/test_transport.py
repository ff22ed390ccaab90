import asyncio
import gzip
import re
import shutil
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from pepe.protocol.errors import ConfigError
from pepe.supervisor.demo.scripted_model import Raw, Status, chunk, sse
from pepe.supervisor.models import lanes
from pepe.supervisor.models.direct_lane import DirectLane
from pepe.supervisor.models.endpoint import endpoint_of
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.models.faults import Fault
from pepe.supervisor.models.listing import Offered

pytestmark = pytest.mark.anyio


@pytest.mark.slow
def test_httpx_is_loaded_only_for_a_proxy():
    code = "import sys, pepe.supervisor.models.transport; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


EVENT = sse(chunk("stop", content="fine"))[0]
PACKED = gzip.compress(b":" + b" " * 3_000_000 + b"\n\n" + EVENT)
PACKED_COMMENT = gzip.compress(b":" + b" " * 600_000 + b"\n\n")
OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n%b" % (len(EVENT), EVENT)


@pytest.fixture
async def raw(caller):
    """A server that sends these very pieces for each request, and then closes. Returns the requests' heads."""
    heads, servers = [], []

    async def start(*pieces, path="/v1"):
        async def serve(reader, writer):
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", heads[-1])[1]))
            with suppress(ConnectionError):
                for piece in pieces:
                    writer.write(piece)
                    await writer.drain()
                    await asyncio.sleep(0)
            writer.close()

        servers.append(await asyncio.start_server(serve, "127.0.0.1", 0))
        caller.connect(f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}{path}")
        return heads

    yield start
    for server in servers:
        server.close()


@pytest.mark.parametrize(
    "pieces",
    [
        [SIZED[at : at + 1] for at in range(len(SIZED))],
        [b"HTTP/1.0 200 OK\r\n\r\n", EVENT],
        [b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n", SIZED],
        [OK + b"Transfer-Encoding: chunked\r\n\r\n%x;note\r\n%b\r\n0\r\nTrailer: x\r\n\r\n" % (len(EVENT), EVENT)],
        [OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(PACKED), PACKED],
        [OK + b"\r\n", *[b":" + b" " * 100_000 + b"\n\n"] * 30, EVENT],
        [SIZED + SIZED.replace(b"fine", b"next")],
        [OK + b"Content-Encoding: gzip\r\n\r\n", PACKED_COMMENT + gzip.compress(EVENT[:9]), gzip.compress(EVENT[9:])],
    ],
    ids=["bytes", "until closed", "interim", "chunked", "gzip", "large", "a second response", "gzip members"],
)
async def test_every_framing_of_a_response_gives_the_same_answer(caller, raw, pieces):
    heads = await raw(*pieces)
    assert [(await caller.ask()).text for _ in range(2)] == ["fine", "fine"]
    assert (len(heads), caller.seen("retry")) == (2, [])


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ([b"SSH-2.0\r\n"], "not valid HTTP"),
        ([OK, *[b"X: " + b"y" * 1000 + b"\r\n"] * 200], "head .* too long"),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: ", *[b"y" * 100_000] * 20], "trailer .* too long"),
        ([OK + b"Content-Length: 999\r\n\r\n", *sse(chunk(content="half"))], "before the reply's end"),
        ([OK + b"Content-Encoding: gzip\r\n\r\n", EVENT], "cannot be unpacked"),
    ],
)
async def test_a_broken_response_is_named(caller, raw, pieces, reason):
    await raw(*pieces)
    with pytest.raises(ModelError, match=reason):
        await caller.ask()


async def test_a_path_stays_in_its_place_in_the_request(caller, raw):
    heads = await raw(SIZED, path="/é%20x?v=1&w=<2>")
    await caller.ask()
    assert heads[0].startswith(b"POST /%C3%A9%20x/chat/completions?v=1&w=%3C2%3E HTTP/1.1\r\nhost: 127.0.0.1:")


async def test_steps_share_one_connection_even_across_an_error(caller):
    server = caller.provider("one", Status(503), "two", "three")
    assert [(await caller.ask()).text for _ in range(3)] == ["one", "two", "three"]
    assert server.connections == 1


async def test_a_kept_connection_that_the_server_closes_is_no_outage(caller):
    def hang_up(body):
        raise ConnectionResetError

    caller.provider("one", hang_up, "two")
    await caller.ask()
    assert (await caller.ask()).text == "two"
    assert caller.seen("retry") == []


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize(("stale_seconds", "retries"), [(600, 0), (0, 1)])
async def test_a_request_that_a_server_held_before_hanging_up_is_not_sent_again_unseen(
    caller, monkeypatch, proxied, stale_seconds, retries
):
    def hang_up(body):
        raise ConnectionResetError

    monkeypatch.setattr(lanes, "STALE_SECONDS", stale_seconds)
    url = caller.server(["one", hang_up, "two"]).base_url
    monkeypatch.setenv("http_proxy", url.removesuffix("/v1"))
    caller.connect(url.replace("127.0.0.1", "127.1") if proxied else url)
    assert [(await caller.ask()).text for _ in range(2)] == ["one", "two"]
    assert len(caller.seen("retry")) == retries


@pytest.mark.parametrize(
    ("url", "host"), [("http://faß.test", b"xn--fa-hia.test"), ("http://[::1]:81", b"[::1]:81"), ("http://a:80", b"a")]
)
def test_a_request_names_the_host_that_was_meant(url, host):
    request = DirectLane(urlsplit(url), None)._encoded(lanes.Exchange("/", {}, None, print))
    assert request == b"GET / HTTP/1.1\r\nhost: %b\r\n\r\n" % host


def test_a_host_that_has_no_ascii_form_is_refused():
    with pytest.raises(Fault, match="not a valid URL"):
        DirectLane(urlsplit("http://a\N{NO-BREAK SPACE}b.test"), None)


async def test_many_calls_stream_at_the_same_time(caller):
    everyone = threading.Barrier(120, timeout=60)
    server = caller.server(lambda body: (everyone.wait(), body["messages"][0]["content"])[1])
    caller.connect(server.base_url)
    replies = await asyncio.gather(*(caller.ask([{"role": "user", "content": str(n)}]) for n in range(120)))
    assert [reply.text for reply in replies] == [str(n) for n in range(120)]


@pytest.mark.parametrize("ending", ["/", "/chat/completions", "/chat/completions/", "?api-version=1"])
async def test_the_address_key_and_headers_may_be_references(caller, monkeypatch, ending):
    server = caller.server(["ok"])
    monkeypatch.setenv("URL", server.base_url + ending)
    monkeypatch.setenv("TEAM", "team-secret")
    caller.connect("${URL}", api_key="exec:echo printed-key", headers={"X-Team": "${TEAM}", "X-Title": "Plain title"})
    await caller.ask()
    assert server.headers[0]["authorization"] == "Bearer printed-key"
    assert server.headers[0]["x-team"] == "team-secret"
    assert caller.secrets.mask("team-secret, Plain title") == "[secret], Plain title"


async def test_no_key_means_no_authorization_and_a_login_in_the_url_is_basic(caller):
    server = caller.provider("one", "two")
    caller.connect(server.base_url.replace("//", "//ann:p%40ss@"))
    await caller.ask()
    await caller.ask(chain=caller.chain[1:])
    assert [headers.get("authorization") for headers in server.headers] == [None, "Basic YW5uOnBAc3M="]


async def test_anthropic_also_gets_the_key_in_its_own_header(caller):
    caller.connect("https://api.anthropic.com/v1", api_key="the-key")
    assert (await endpoint_of(caller.chain[0], caller.secrets)).headers["x-api-key"] == "the-key"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"api_key": "sk-one\nsk-two"}, "api_key holds a line break"),
        ({"api_key": "sk-one…"}, "api_key holds a line break or a character outside ASCII"),
        ({"headers": {"Bad Name": "sk-one"}}, "cannot name a header"),
        ({"base_url": "exec:echo sk-one"}, "base_url does not give a whole URL"),
    ],
)
async def test_a_value_that_cannot_be_sent_is_named_and_not_shown(caller, fields, message):
    caller.connect(**{"base_url": caller.server([]).base_url, **fields})
    with pytest.raises(ConfigError, match=message) as raised:
        await caller.ask()
    assert "sk-one" not in str(raised.value)


async def test_a_redirect_is_not_followed(caller):
    elsewhere = caller.server(["never"])
    caller.provider(Status(307, headers={"Location": f"{elsewhere.base_url}/chat/completions"}), api_key="secret-key")
    with pytest.raises(ModelError, match=f"redirects to {elsewhere.base_url}"):
        await caller.ask()
    assert elsewhere.connections == 0


async def test_an_endless_error_body_is_not_read_to_its_end(caller):
    caller.provider(Raw(iter(lambda: b"no " * 10_000, None), status=403))
    with pytest.raises(ModelError, match="HTTP 403: no no") as raised:
        await caller.ask()
    assert len(str(raised.value)) < 500


async def test_a_proxy_is_used_except_for_loopback(caller, monkeypatch):
    proxy, direct = caller.server(["by proxy"]), caller.provider("direct")
    monkeypatch.setenv("http_proxy", proxy.base_url.removesuffix("/v1"))
    caller.connect(direct.base_url.replace("127.0.0.1", "127.1"))  # the same server, by a name that looks remote
    assert [(await caller.ask(chain=[connection])).text for connection in caller.chain] == ["direct", "by proxy"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize(("trusted", "host"), [(True, "127.0.0.1"), (False, "127.0.0.1"), (True, "localhost")])
async def test_https_needs_a_trusted_certificate_for_its_host(caller, tmp_path, monkeypatch, trusted, host):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    served = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"include_usage")
        data = sse(chunk("stop", content="secure"))[0]
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data))
        await reader.read()
        writer.transport.abort()
        served.set()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as server:
        caller.connect(f"https://{host}:{server.sockets[0].getsockname()[1]}/v1")
        if trusted:
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        if trusted and host == "127.0.0.1":
            assert (await caller.ask()).text == "secure"
            await caller.models.close()
            await served.wait()
        else:
            with pytest.raises(
                ModelError, match=r"not trusted: " + ("Hostname" if trusted else "self.signed.*SSL_CERT_FILE")
            ):
                await caller.ask()


@pytest.mark.parametrize("wrap", [lambda items: {"data": items}, lambda items: items])
async def test_models_are_listed_with_their_windows(caller, wrap):
    listing = wrap([{"id": "b", "context_length": 8192}, {"id": "a"}, {"name": "no id"}, 5])
    caller.connect(caller.server([], models=Status(200, listing)).base_url)
    assert await caller.models.offered(caller.chain[0]) == [Offered("a"), Offered("b", 8192)]


@pytest.mark.parametrize(
    ("reply", "message"),
    [(Status(401, "who?"), "Check its API key"), (Status(200, "<html>"), "not JSON"), (Status(400), "HTTP 400")],
)
async def test_a_failed_listing_is_a_model_error(caller, reply, message):
    caller.connect(caller.server([], models=reply).base_url)
    with pytest.raises(ModelError, match=message):
        await caller.models.offered(caller.chain[0])
