"""Here 127.0.0.1 stands for the internet and 127.0.0.2 for a private network. No name goes to a real resolver."""

import asyncio
import codecs
import gzip
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import tracemalloc
import zlib
from ipaddress import ip_address

import pytest

from pepe.protocol.errors import ToolError
from pepe.protocol.limits import HTTP_BODY_BYTES
from pepe.supervisor.web import client
from pepe.supervisor.web import fetch as module
from pepe.supervisor.web.fetch import fetch

pytestmark = pytest.mark.anyio

PUBLIC, PRIVATE = ip_address("127.0.0.1"), ip_address("127.0.0.2")
NAMES = {"site.test": [PUBLIC], "other.test": [PUBLIC], "injected.test": [PRIVATE], "both.test": [PUBLIC, PRIVATE]}


async def known_names(host):
    if host not in NAMES:
        raise socket.gaierror(socket.EAI_NONAME, host)
    return NAMES[host]


async def get(url, **options):
    return await fetch(url, **{"allows": lambda address: address == PUBLIC, "resolve": known_names, **options})


async def refusal(url, **options):
    """The error's message. Servers here put the word `injected` in all that they write."""
    with pytest.raises(ToolError) as caught:
        await get(url, **options)
    assert "injected" not in str(caught.value).lower()
    return str(caught.value)


@pytest.fixture
def private(serve):
    try:
        server = serve(str(PRIVATE))
    except OSError:
        pytest.skip("this system has only one loopback address")
    server.add("/", b"private")
    return server


async def test_html_comes_as_readable_text_with_links_from_the_last_url(site):
    page = b"<h1>Hi</h1><script>x()</script><a href='next'>more</a>"
    site.add("/docs/page", page, content_type="text/html")
    url = site.add("/", status=302, location="/docs/page")
    assert await get(url.replace("//", "//ada:secret@")) == f"# Hi\n\n[more]({site.url}/docs/next)"
    assert await get(url, raw=True) == page.decode()


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (b'{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        (b"<!DOCTYPE html><p>sniffed", "", "sniffed"),
        (b"<svg/>", "image/svg+xml", "<svg/>"),
        (b"script", "application/octet-stream", "script"),
        (b"", "text/html", "[The answer is empty.]"),
        ("мир".encode("koi8-r"), 'text/plain; Charset="KOI8-R"', "мир"),
        (b"\x93caf\xe9\x94", "text/plain; charset=iso-8859-1", "“café”"),
        (b"caf\xe9", "text/plain", "café"),
        ("мир".encode("utf-16"), "text/plain; charset=utf-8", "мир"),
        (codecs.BOM_UTF8 + "мир".encode(), "text/plain; charset=latin-1", "мир"),
        ("<meta charset=shift_jis>日本".encode("shift_jis"), "text/html", "日本"),
        ('<meta content="text/html; charset=windows-1251">мир'.encode("cp1251"), "text/html", "мир"),
        ("<meta charset=koi8-r>мир".encode(), "text/html; charset=utf-8", "мир"),
        ("<meta charset=utf-16>мир".encode(), "text/html", "мир"),
        (b"plain", "text/plain; charset=punycode", "plain"),
        (b"plain", "text/plain; charset=nonsense", "plain"),
    ],
)
async def test_text_is_decoded_by_its_type_and_charset(site, body, content_type, text):
    assert await get(site.add("/", body, content_type=content_type)) == text


@pytest.mark.parametrize(
    ("body", "content_type", "name"),
    [(b"", "image/injected", "an image"), (b"%PDF-1.7", "text/html", "a PDF"), (b"\0\1", "x/injected", "a binary")],
)
async def test_a_binary_file_is_named_as_such(site, body, content_type, name):
    assert f"it is {name}" in await refusal(site.add("/", body, content_type=content_type))


async def test_by_default_loopback_is_private(site):
    site.add("/", b"private")
    for host in ("127.0.0.1", "localhost"):
        with pytest.raises(ToolError, match="private address"):
            await fetch(f"http://{host}:{site.port}/")
    assert site.requests == []


@pytest.mark.parametrize("host", ["127.0.0.2", "2130706434", "0x7f.2", "injected.test", "both.test"])
async def test_a_redirect_to_a_private_address_is_not_followed(site, private, host):
    url = site.add("/", status=302, location=f"http://{host}:{private.port}/")
    assert "after 1 redirect, the host has a private address" in await refusal(url)
    assert private.requests == []


async def test_a_name_is_resolved_once_for_each_hop_and_sent_as_the_host(site):
    answers = [[PUBLIC], [PRIVATE]]

    async def rebinding(host):
        return answers.pop(0)

    site.add("/", status=302, location="/again")
    assert "after 1 redirect, the host has a private" in await refusal(
        f"http://site.test:{site.port}/", resolve=rebinding
    )
    assert [request.headers["Host"] for request in site.requests] == [f"site.test:{site.port}"]


@pytest.mark.usefixtures("private")
async def test_the_next_address_is_tried_when_one_refuses(site):
    async def two(host):
        return [PRIVATE, PUBLIC]

    site.add("/", b"reached")
    with socket.socket() as not_listening:
        not_listening.bind((str(PRIVATE), site.port))
        assert await get(f"http://site.test:{site.port}/", resolve=two, allows=lambda address: True) == "reached"


async def test_a_proxy_in_the_environment_is_not_used(site, serve, monkeypatch):
    proxy = serve()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    assert await get(site.add("/", b"direct")) == "direct"
    assert proxy.requests == []


async def test_the_list_of_hosts_holds_on_every_hop_and_before_any_lookup(site):
    asked = []

    async def recording(host):
        asked.append(host)
        return [PUBLIC]

    site.add("/", status=302, location=f"http://injected.test:{site.port}/end")
    site.add("/end", b"end")
    url = f"http://site.test:{site.port}/"
    assert "not among those allowed (none)" in await refusal(url, hosts=[], resolve=recording)
    assert "after 1 redirect, the host is not among" in await refusal(url, hosts=["site.test"], resolve=recording)
    assert asked == ["site.test"]
    assert await get(url, hosts=["*.test"], resolve=recording) == "end"


async def test_five_redirects_are_followed_and_not_six(site):
    for hop in range(6):
        site.add(f"/{hop}", status=307, location=f"/{hop + 1}")
    site.add("/6", b"end")
    assert await get(f"{site.url}/1") == "end"
    assert "after 5 redirects, it redirects again" in await refusal(f"{site.url}/0")


async def test_credentials_do_not_follow_a_redirect_to_another_host(site):
    site.add("/", status=302, location=f"http://other.test:{site.port}/end")
    site.add("/end", b"end")
    await get(f"http://ada:secret@site.test:{site.port}/")
    assert ["Authorization" in request.headers for request in site.requests] == [True, False]


@pytest.mark.parametrize(
    "url",
    [
        *("", "site.test", "file:///x", "ftp://site.test/", "http://", "http://[", "http://site.test:99999/"),
        *("http://site.test:x/", "http://a\0b/", "http://site.test/\ud800", "http://xn--/", "http://unknown.test/"),
        "http://site.test/" + "x" * 100_000,
    ],
    ids=lambda url: ascii(url[:30]),
)
async def test_a_bad_url_gets_a_short_error(url):
    assert len((await refusal(url, allows=lambda address: False)).encode()) < 400


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 404 injected\r\n\r\ninjected", "status 404 (Not Found)"),
        (b"HTTP/1.1 599 injected\r\n\r\n", "status 599."),
        (b"HTTP/1.1 302 injected\r\n\r\n", "status 302"),
        (b"injected\r\n\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ninjected", "cut short"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\ninjected", "compression is damaged"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: br, injected\r\n\r\nx", "not asked for"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "limit of 20 MiB"),
        (b"HTTP/1.1 302 OK\r\nLocation: ftp://injected.test/\r\n\r\n", "only http and https"),
        (b"HTTP/1.1 302 OK\r\nLocation: injected:x\r\n\r\n", "not valid"),
        (b"HTTP/1.1 302 OK\r\nLocation: http://site.test:injected/\r\n\r\n", "not valid"),
        (b"HTTP/1.1 302 OK\r\nLocation: http://xn--injected-/\r\n\r\n", "not valid"),
        (b"HTTP/1.1 302 OK\r\nLocation: http://injected.unknown.test/\r\n\r\n", "could not be resolved"),
    ],
)
async def test_a_failure_is_told_without_the_servers_words(site, answer, cause):
    site.routes["/"] = lambda handler: handler.wfile.write(answer)
    assert cause in await refusal(site.url)


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(b"packed", mtime=0)),
        ("gzip", gzip.compress(b"pac", mtime=0) + gzip.compress(b"ked", mtime=0)),
        ("deflate", zlib.compress(b"packed")),
        ("deflate", zlib.compress(b"packed", wbits=-15)),
        ("deflate, gzip", gzip.compress(zlib.compress(b"packed"), mtime=0)),
        ("identity", b"packed"),
    ],
)
async def test_a_compressed_body_is_unpacked(site, encoding, body):
    assert await get(site.add("/", body, content_encoding=encoding)) == "packed"


async def test_a_bomb_is_not_unpacked_past_the_limit(site):
    packer = zlib.compressobj(1)
    bomb = b"".join(packer.compress(bytes(HTTP_BODY_BYTES)) for _ in range(8)) + packer.flush()
    url = site.add("/", bomb, content_encoding="deflate")
    tracemalloc.start()
    try:
        assert "limit of 20 MiB" in await refusal(url)
        assert tracemalloc.get_traced_memory()[1] < 4 * HTTP_BODY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("head", "outcome"), [(b"200 OK", "limit of 20 MiB"), (b"302 OK\r\nLocation: /end", "404")])
async def test_an_endless_body_is_left_unread(site, head, outcome):
    def endless(handler):
        handler.wfile.write(b"HTTP/1.1 " + head + b"\r\n\r\n")
        while True:
            handler.wfile.write(b"x" * 65536)

    site.routes["/"] = endless
    site.add("/end", status=404)
    assert outcome in await refusal(site.url)


async def test_the_deadline_covers_the_lookup_too(monkeypatch):
    async def never(host):
        await asyncio.Event().wait()

    monkeypatch.setattr(module, "SECONDS", 0.01)
    assert "took more than" in await refusal("http://site.test/", resolve=never)


async def test_cancelling_hangs_up(site):
    started, hung_up = threading.Event(), threading.Event()

    def stall(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nsome")
        started.set()
        try:
            handler.rfile.read()
        finally:
            hung_up.set()

    site.routes["/"] = stall
    task = asyncio.create_task(get(site.url))
    assert await asyncio.to_thread(started.wait, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(hung_up.wait, 30)


@pytest.fixture
def fresh_certificates():
    client._load_certificates.cache_clear()
    yield
    client._load_certificates.cache_clear()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.usefixtures("fresh_certificates")
async def test_the_certificate_is_checked_against_the_name_on_every_hop(serve, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=site.test"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=DNS:site.test"], cwd=tmp_path, check=True, capture_output=True
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    names = []
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    tls.sni_callback = lambda connection, name, context: names.append(name)
    site = serve(tls=tls)
    site.add("/", b"secure")
    site.add("/away", status=302, location=f"https://other.test:{site.port}/")
    assert await get(f"https://site.test:{site.port}/") == "secure"
    assert "after 1 redirect, the server's certificate" in await refusal(f"https://site.test:{site.port}/away")
    assert names == ["site.test", "site.test", "other.test"]


@pytest.mark.usefixtures("fresh_certificates")
async def test_certificates_are_loaded_only_for_https(site, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent"))
    assert await get(site.add("/", b"plain")) == "plain"
    assert "check SSL_CERT_FILE" in await refusal(site.url.replace("http", "https"))


def test_httpx_is_not_imported_until_a_request():
    code = "import sys, pepe.supervisor.web.fetch, pepe.supervisor.web.duckduckgo; sys.exit('httpx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
