"""`ctx.http` in real workers, and `Http.perform` on what a worker could send it. All servers are on loopback."""

import base64
import gzip
import json
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from types import SimpleNamespace

import httpx
import pytest

from pepe.protocol.errors import PepeError
from pepe.protocol.failures import NotGranted
from pepe.protocol.limits import HTTP_BODY_BYTES
from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.plugins.http import Http
from pepe.supervisor.plugins.terms import Terms
from pepe.supervisor.web import client, connections
from support.threaded import in_thread

pytestmark = pytest.mark.anyio

KEY = "k3y/with+odd=chars&0123456789"
LOCAL = {"private_hosts": ["127.0.0.1"]}
KEYED = {**LOCAL, "plain_http_hosts": ["127.0.0.1"], "secrets": {"KEY": {"header": "X-Key", "query": "key"}}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(path=self.path, headers=self.headers, body=body, peer=self.client_address)
        self.server.seen.append(seen)
        status, headers, body = self.server.reply(seen)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection = "Content-Length" in headers

    do_GET = do_POST = do_HEAD = answer

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    def start(reply=lambda seen: (200, {}, b"hello"), tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.reply, server.seen, server.place = reply, [], f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.place}"
        return servers.enter_context(in_thread(server))

    with ExitStack() as servers:
        yield start


@pytest.fixture
def lookups(monkeypatch):
    """Every name leads to loopback."""
    asked = []

    async def resolve(host):
        asked.append(host)
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(connections, "system_resolver", resolve)
    return asked


@pytest.fixture
async def http(home, lookups):
    http = Http(Secrets(home))
    yield http
    await http.close()


def terms(grants, plugin="p", key=KEY):
    return Terms(plugin, Grants(**grants), {}, dict.fromkeys(grants.get("secrets", ()), key), None, False)


HELD = terms(KEYED).placeholder("KEY")


def get(url, headers=None, **fields):
    pairs = [[name.encode(), value.encode()] for name, value in (headers or {}).items()]
    return {"method": "GET", "url": url, "headers": pairs, **fields}


FETCHER = '''
import httpx

async def fetch(url: str, ctx, wait: bool = False):
    """Fetch."""
    options = {"headers": {"X-Key": ctx.secret("KEY")}, "follow_redirects": True}
    try:
        if wait:
            async with ctx.async_http as http:
                return (await http.post(url, json=[1], **options)).text
        with ctx.http as http:
            return http.get(url, **options).text
    except (httpx.HTTPError, PermissionError) as error:
        return f"{type(error).__name__}: {error}"

tools = [fetch]
'''


def fetcher(rig, **grants):
    rig.plugin("p", FETCHER)
    rig.grant("p", **grants)
    rig.configure(plugins={"p": {"secrets": {"KEY": KEY}}})


@pytest.mark.slow
async def test_a_worker_uses_a_secret_that_it_never_sees(rig, serve):
    site = serve(lambda seen: (200, {}, f"you sent {seen.headers['X-Key']}".encode()))
    fetcher(rig, **KEYED)
    for wait in (False, True, False, True):
        assert f"you sent {HELD}" in (await rig.tool("fetch", url=site.url, wait=wait)).output
    assert [(seen.headers["X-Key"], seen.body) for seen in site.seen] == [(KEY, b""), (KEY, b"[1]")] * 2


@pytest.mark.slow
async def test_each_hop_of_a_redirect_is_judged_on_its_own(rig, serve):
    other, forbidden = serve(), serve()
    site = serve(lambda seen: (302, {"Location": f"http:/{seen.path}/?was={seen.headers['X-Key']}"}, b""))
    secrets = {"KEY": {"hosts": [site.place], "header": "X-Key", "query": "was"}}
    fetcher(rig, **{**KEYED, "private_hosts": [site.place, other.place], "secrets": secrets})
    assert "hello" in (await rig.tool("fetch", url=f"{site.url}/{other.place}")).output
    assert (other.seen[0].headers["X-Key"], other.seen[0].path) == (HELD, f"/?was={HELD}")
    refused = (await rig.tool("fetch", url=f"{site.url}/{forbidden.place}")).output
    assert "PermissionError" in refused
    assert f"pepe plugin grant p --private-host {forbidden.place}" in refused
    assert not forbidden.seen


@pytest.mark.slow
async def test_a_worker_meets_failures_as_httpx_exceptions_and_can_take_a_full_body(rig, serve):
    fetcher(rig, **KEYED)
    cut = serve(lambda seen: (200, {"Content-Length": 99}, KEY[:-1].encode()))
    assert "RemoteProtocolError: The request to" in (await rig.tool("fetch", url=cut.url)).output
    assert "ConnectError" in (await rig.tool("fetch", url=cut.url.replace("http", "https"))).output
    full = serve(
        lambda seen: (302, {"Location": "/end"}, bytes(HTTP_BODY_BYTES)) if seen.path == "/" else (200, {}, b"end")
    )
    assert "\nend\n" in (await rig.tool("fetch", url=full.url)).output


@pytest.mark.parametrize(
    ("granted", "url", "allowed"),
    [
        ("api.test", "https://API.test./x", True),
        ("api.test", "http://api.test:8080", True),
        ("api.test:443", "https://api.test", True),
        ("api.test:443", "http://api.test", False),
        ("api.test", "https://api.test.evil.test", False),
        ("api.test", "https://api.test@evil.test", False),
        ("api.test", "https://evil.test#@api.test", False),
        ("*.api.test", "https://a.b.api.test", True),
        ("*.api.test", "https://api.test", False),
        ("*.api.test", "https://myapi.test", False),
        ("[::1]", "http://[::1]:81", True),
        ("[::1]:80", "http://[::1]:81", False),
        ("xn--bcher-kva.test", "https://bücher.test", True),
    ],
)
async def test_only_granted_hosts_are_reached(http, lookups, granted, url, allowed):
    http.stand_in = httpx.MockTransport(lambda request: httpx.Response(200, text="stub"))
    if allowed:
        assert (await http.perform(terms({"hosts": [granted]}), get(url)))["body"] == b"stub"
    else:
        with pytest.raises(NotGranted, match="is not granted: pepe plugin grant p --"):
            await http.perform(terms({"hosts": [granted]}), get(url))
    assert not lookups


@pytest.mark.parametrize(
    ("host", "flag"),
    [
        *((host, "--private-host") for host in ("127.0.0.1", "[::1]", "0x7f000001", "localhost", "app.localhost.")),
        *((host, "--host") for host in ("api.test", "localhost.test")),
    ],
)
async def test_the_first_refusal_names_the_grant_that_the_host_plainly_needs(http, lookups, host, flag):
    http.stand_in = httpx.MockTransport(lambda request: httpx.Response(200))
    with pytest.raises(NotGranted, match=f"pepe plugin grant p {flag} "):
        await http.perform(terms({}), get(f"http://{host}/"))
    assert not lookups


@pytest.mark.parametrize("host", ["127.0.0.1", "inner.test", "0x7f000001"])
async def test_a_private_address_needs_its_own_grant_also_with_a_connection_at_hand(http, serve, host):
    site = serve()
    request = get(f"http://{host}:{site.server_port}")
    assert (await http.perform(terms({"private_hosts": [host]}), request))["body"] == b"hello"
    with pytest.raises(NotGranted, match=f"pepe plugin grant p --private-host {host}:{site.server_port}"):
        await http.perform(terms({"hosts": [host]}), request)
    assert len(site.seen) == 1


@pytest.mark.parametrize(
    "fields",
    [
        *({"method": method} for method in ("CONNECT", "TRACE", "GET / HTTP/1.1\r\n", None, [])),
        *({"url": url} for url in (None, "", "http://", "file:///x", "http://127.0.0.1:0", "http://127.0.0.1/\r\n")),
        *({"url": url} for url in ("http://a%2f.test", "http://xn--.test", "http://127.0.0.1/" + "a" * 70_000)),
        *({"headers": pairs} for pairs in ({}, [1], [["a", "b"]], [[b"a"]], [[b"a", b"b"]] * 101)),
        *({"headers": [pair]} for pair in ([b"a", b"b\r\nHost: c"], [b"Host ", b"c"], [b"a", b"b" * 70_000])),
        *({"timeout": timeout} for timeout in (5, {"read": "5"}, {"read": -1}, {"read": float("nan")})),
        {"body": "text"},
    ],
)
async def test_a_malformed_request_is_not_sent(http, fields):
    http.stand_in = httpx.MockTransport(lambda request: pytest.fail("it was sent"))
    reply = await http.perform(terms(LOCAL), {**get("http://127.0.0.1"), **fields})
    assert reply["failure"] in ("LocalProtocolError", "UnsupportedProtocol")


async def test_headers_that_route_or_frame_a_request_are_ours(http, serve):
    site = serve()
    forged = ["Host", "X_Forwarded_Host", "Transfer-Encoding", "Upgrade", "Proxy-Authorization", "Accept-Encoding"]
    headers = {**dict.fromkeys(forged, "forged"), "Content-Length": "1", "X-Mine": "kept"}
    await http.perform(terms(LOCAL), get(site.url, headers, method="POST", body=b"whole"))
    (seen,) = site.seen
    assert "forged" not in str(seen.headers)
    assert (seen.headers["Host"], seen.headers["X-Mine"], seen.body) == (site.place, "kept", b"whole")


async def test_a_connection_is_kept_for_one_plugin_and_no_cookie_for_any(http, serve):
    site = serve(lambda seen: (200, {"Set-Cookie": "session=1"}, b"hello"))
    for plugin in ("p", "p", "q"):
        await http.perform(terms(LOCAL, plugin), get(site.url))
    assert site.seen[0].peer == site.seen[1].peer != site.seen[2].peer
    assert not any("Cookie" in seen.headers for seen in site.seen)


async def test_only_so_many_idle_pools_are_kept(http, serve, monkeypatch):
    monkeypatch.setattr(connections, "_KEPT", 1)
    site = serve()
    for plugin in "pqrp":
        await http.perform(terms(LOCAL, plugin), get(site.url))
    assert len({seen.peer for seen in site.seen}) == 4


async def test_a_body_is_bounded_as_unpacked_but_head_may_announce_more(http, serve):
    bomb = gzip.compress(bytes(HTTP_BODY_BYTES + 1), 1)
    site = serve(lambda seen: (200, {"Content-Encoding": "gzip"}, bomb))
    assert "limit of 20 MiB" in (await http.perform(terms(LOCAL), get(site.url)))["message"]
    site.reply = lambda seen: (200, {"Content-Length": 10**9}, b"")
    assert (b"Content-Length", b"1000000000") in (await http.perform(terms(LOCAL), get(site.url, method="HEAD")))[
        "headers"
    ]


async def test_timeouts_are_honoured_and_capped(http, serve):
    released = threading.Event()
    site = serve(lambda seen: (200, {}, bytes(released.wait(30))))
    reply = await http.perform(terms(LOCAL), get(site.url, timeout={"read": 0.01}))
    released.set()
    assert reply["failure"] == "ReadTimeout"
    http.stand_in = httpx.MockTransport(lambda request: httpx.Response(200, json=request.extensions["timeout"]))
    reply = await http.perform(terms(LOCAL), get(site.url, timeout={"read": 1e9, "write": None, "connect": 2}))
    assert json.loads(reply["body"]) == {"connect": 2, "read": 300, "write": 300, "pool": 300}


async def test_a_placeholder_is_swapped_only_where_it_was_granted(http, serve):
    site = serve()
    foreign = terms(KEYED, "q").placeholder("KEY")
    url, headers = f"{site.url}/{HELD}?q={HELD}&key=a;q={HELD}", {"X-Other": HELD, "X-Key": foreign}
    await http.perform(terms(KEYED), get(url, headers, method="POST", body=HELD.encode()))
    await http.perform(terms(KEYED), get(f"{site.url}/?q=a%20b&key={HELD}", {"x-key": f"Token {HELD}"}))
    elsewhere, granted = site.seen
    assert (site.url + elsewhere.path, elsewhere.body) == (url, HELD.encode())
    assert {name: elsewhere.headers[name] for name in headers} == headers
    assert dict(httpx.URL(granted.path).params) == {"q": "a b", "key": KEY}
    assert granted.headers["X-Key"] == f"Token {KEY}"


async def test_a_placeholder_works_as_a_basic_password_and_its_echo_is_masked(http, serve):
    site = serve(lambda seen: (200, {}, seen.headers["X-Key"].encode()))
    login = base64.b64encode(f"me:{HELD}".encode()).decode()
    reply = await http.perform(terms(KEYED), get(site.url, {"X-Key": f"Basic {login}"}))
    assert base64.b64decode(site.seen[0].headers["X-Key"][6:]).decode() == f"me:{KEY}"
    assert reply["body"].rstrip(b"=") == f"Basic bWU6{HELD}".encode()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=api.test"
    )
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=DNS:api.test"], cwd=tmp_path, check=True, capture_output=True
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    client._load_certificates.cache_clear()
    yield context
    client._load_certificates.cache_clear()


async def test_a_secret_goes_only_over_tls_to_a_server_with_that_name(http, serve, tls):
    secure, plain = serve(tls=tls), serve()
    granted = terms({"private_hosts": ["api.test", "other.test"], "secrets": KEYED["secrets"]})
    headers = {"X-Key": HELD}
    await http.perform(granted, get(f"https://api.test:{secure.server_port}", headers))
    impostor = await http.perform(granted, get(f"https://other.test:{secure.server_port}/?key={HELD}", headers))
    assert impostor["failure"] == "ConnectError"
    assert "certificate" in impostor["message"]
    assert [seen.headers["X-Key"] for seen in secure.seen] == [KEY]
    with pytest.raises(NotGranted, match=f"pepe plugin grant p --plain-http-host api.test:{plain.server_port}"):
        await http.perform(granted, get(f"http://api.test:{plain.server_port}", headers))
    assert not plain.seen


@pytest.mark.parametrize("headers", [{"Content-Encoding": "gzip"}, {"Content-Type": "application/gzip"}])
async def test_a_later_compressed_echo_is_masked(http, serve, headers):
    site = serve(lambda seen: (200, {**headers, "X-Last-Key": KEY}, gzip.compress(f"last: {KEY}".encode())))
    reply = await http.perform(terms(KEYED), get(site.url))
    assert (
        reply["body"] if "Content-Encoding" in headers else gzip.decompress(reply["body"])
    ) == f"last: {HELD}".encode()
    assert (b"X-Last-Key", HELD.encode()) in reply["headers"]


async def test_ranges_are_asked_only_of_hosts_that_get_no_secret(http, serve):
    keyed, other = serve(), serve()
    granted = terms({**KEYED, "secrets": {"KEY": {"hosts": [keyed.place], "header": "X-Key"}}})
    for site in (keyed, other):
        await http.perform(granted, get(site.url, {"Range": "bytes=0-3"}))
    assert [site.seen[0].headers["Range"] for site in (keyed, other)] == [None, "bytes=0-3"]


async def test_another_host_cannot_use_the_mask_to_guess_a_short_secret(http, serve):
    keyed, other = (serve(lambda seen: (200, {}, b"1233 1234")) for _ in range(2))
    granted = terms({**KEYED, "secrets": {"KEY": {"hosts": [keyed.place], "header": "X-Key"}}}, key="1234")
    assert (await http.perform(granted, get(keyed.url)))["body"] == f"1233 {HELD}".encode()
    assert (await http.perform(granted, get(other.url)))["body"] == b"1233 1234"


@pytest.mark.parametrize(("key", "problem"), [("file:private-name", "has no value"), ("private\nname", "line break")])
async def test_an_unusable_secret_fails_only_the_requests_that_need_it(http, serve, key, problem):
    site = serve()
    with pytest.raises(PepeError, match=problem) as raised:
        await http.perform(terms(KEYED, key=key), get(site.url, {"X-Key": HELD}))
    assert "private" not in str(raised.value)
    assert (await http.perform(terms(KEYED, key=key), get(site.url)))["body"] == b"hello"


def test_httpx_is_not_imported_until_a_request():
    code = "import sys, pepe.supervisor.plugins.http; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
