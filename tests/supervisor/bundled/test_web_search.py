"""The search plugins in real workers, against loopback servers that refuse what the real APIs refuse."""

import base64
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from support.threaded import in_thread
from support.web import instant_answers

pytestmark = pytest.mark.anyio

KEY = "BSA-0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.asked.append(query := dict(parse_qsl(url.query)))
        queued = self.server.queued
        status, headers, body = queued.pop(0) if queued else APIS[url.path](self.headers, query, self.server)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *arguments):
        pass


def brave_error(status, code, **headers):
    return status, headers, {"type": "ErrorResponse", "error": {"status": status, "code": code, "detail": "Refused."}}


def brave_api(headers, query, server):
    if headers["X-Subscription-Token"] != KEY:
        return brave_error(422, "SUBSCRIPTION_TOKEN_INVALID")
    too_long = len(query["q"]) > 400 or len(query["q"].split()) > 50 or int(query["count"]) > 20
    if too_long or headers["Accept"] != "application/json" or query.get("country") == "Narnia":
        return brave_error(422, "VALIDATION")
    hit = {"title": "Q&amp;A", "url": "https://a.test/", "description": "<strong>Zero</strong>MQ&#x27;s guide"}
    return 200, {}, {"type": "search"} | ({} if query["q"] == "nothing" else {"web": {"results": [hit]}})


def searxng_api(headers, query, server):
    if headers["Authorization"] != server.login:
        return 401, {}, "Unauthorized"
    if query.get("format") != "json":
        return 200, {}, "<html>"
    hits = [{"title": "One", "url": "https://a.test/", "content": "first"}, {"url": "https://b.test/", "content": None}]
    return 200, {}, {"results": hits, "unresponsive_engines": [["slow", "timeout"]]}


APIS = {"/res/v1/web/search": brave_api, "/searx/search": searxng_api}


@pytest.fixture
def api(rig):
    with in_thread(HTTPServer(("127.0.0.1", 0), Handler)) as server, instant_answers({}) as builtin:
        rig.configure(instant_answer_url=builtin)
        server.asked, server.queued, server.login = [], [], None
        server.place = f"127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture
def brave(rig, api, bundled):
    async def to_loopback(request):
        assert (request.url.scheme, request.url.host) == ("https", "api.search.brave.com")
        async with httpx.AsyncClient(verify=False) as client:
            reply = await client.get(f"http://{api.place}{request.url.raw_path.decode()}", headers=request.headers)
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    rig.services.plugins.http.stand_in = httpx.MockTransport(to_loopback)
    bundled("brave_search", "web_search")
    rig.configure(plugins={"brave_search": {"secrets": {"BRAVE_API_KEY": KEY}}})


async def found(rig, query="zeromq", **opts):
    answered = await rig.slot("web_search", {"query": query, "opts": opts})
    assert answered.plugin, rig.of("fallback")
    return answered.value


async def failure(rig):
    assert (await rig.slot("web_search", {"query": "zeromq"})).plugin is None
    return rig.of("fallback")[-1].detail


@pytest.mark.usefixtures("brave")
async def test_brave_gives_plain_hits_and_keeps_within_the_apis_limits(rig):
    hits = [{"title": "Q&A", "url": "https://a.test/", "snippet": "ZeroMQ's guide"}]
    assert await found(rig, "a " * 60, limit=99) == await found(rig, "b" * 500) == hits
    assert await found(rig, "nothing") == []


@pytest.mark.usefixtures("brave")
async def test_brave_tries_again_after_a_short_limit_but_not_after_the_months(rig, api):
    def limited(remaining):
        headers = {"X-RateLimit-Limit": "1, 2000", "X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": "0, 99999"}
        return brave_error(429, "RATE_LIMITED", **headers)

    api.queued = [limited("0, 5")]
    assert await found(rig)
    api.queued = [limited("1, 0")]
    assert "quota" in await failure(rig)
    assert len(api.asked) == 3


@pytest.mark.slow
@pytest.mark.usefixtures("brave")
async def test_brave_tells_a_bad_key_from_a_bad_setting(rig):
    rig.configure(plugins={"brave_search": {"settings": {"country": "Narnia"}}})
    assert "Check the settings" in await failure(rig)
    for key in ("wrong", None):
        rig.configure(plugins={"brave_search": {"secrets": {"BRAVE_API_KEY": key}}})
        assert "pepe plugin config brave_search --secret BRAVE_API_KEY=" in await failure(rig)


@pytest.mark.slow
async def test_searxngs_errors_lead_through_its_whole_set_up(rig, api, bundled):
    def configure(**entry):
        rig.configure(plugins={"searxng_search": entry})

    api.login = f"Bearer {KEY}"
    bundled("searxng_search", "web_search")
    assert "pepe plugin config searxng_search --set url=" in await failure(rig)
    configure(settings={"url": f"http://{api.place}/searx/", "engines": ["a", "b"]})
    assert f"pepe plugin grant searxng_search --private-host {api.place}" in await failure(rig)
    configure(grants={"hosts": [api.place]})
    assert f"pepe plugin grant searxng_search --private-host {api.place}" in await failure(rig)
    configure(grants={"private_hosts": [api.place]})
    assert "pepe plugin config searxng_search --secret SEARXNG_TOKEN=" in await failure(rig)
    configure(secrets={"SEARXNG_TOKEN": KEY})
    assert f"pepe plugin grant searxng_search --plain-http-host {api.place}" in await failure(rig)
    configure(grants={"plain_http_hosts": [api.place]})
    assert await found(rig, limit=1) == [{"title": "One", "url": "https://a.test/", "snippet": "first"}]
    assert api.asked[-1] == {"q": "zeromq", "format": "json", "engines": "a,b"}
    api.login = "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()
    configure(settings={"user": "me"})
    assert len(await found(rig)) == 2


async def test_searxng_needs_no_secret_and_explains_an_instances_refusals(rig, api, bundled):
    bundled("searxng_search", "web_search", private_hosts=[api.place])
    rig.configure(plugins={"searxng_search": {"settings": {"url": f"http://{api.place}/searx/search"}}})
    for reply, advice in [
        ((403, {}, "Forbidden"), "search.formats"),
        ((429, {}, "Too Many Requests"), "limiter"),
        ((200, {}, "<html>"), "--set url="),
        ((308, {"Location": "/elsewhere"}, ""), "new address"),
        ((200, {}, {"results": [], "unresponsive_engines": [["google", "CAPTCHA"]]}), "google: CAPTCHA"),
    ]:
        api.queued = [reply]
        assert advice in await failure(rig)
        assert await found(rig)
