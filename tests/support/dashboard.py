"""The dashboard of a real server: over HTTP as a browser would send it, and in a real browser."""

import os
import shutil
from html.parser import HTMLParser

import httpx
import pytest

from pepe.supervisor.tokens import logins

HOSTILE = '"><script>window.owned=1</script><img src=x onerror="window.owned=1">'


class Page(HTMLParser):
    """`forms` holds, by id or else by action, each form's action and what a browser would send of it untouched."""

    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.forms, self.links, self.errors, self.tags, self._words = {}, [], {}, [], []
        self._fields, self._open, self._about, self._select = {}, None, None, None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        name = given.get("name")
        if tag == "form":
            self._fields = {}
            self.forms[given.get("id") or given.get("action")] = given.get("action"), self._fields
        elif tag == "a":
            self.links.append(given.get("href"))
        elif tag == "input" and name and (given.get("type") not in ("checkbox", "radio") or "checked" in given):
            self._fields.setdefault(name, []).append(given.get("value", "on" if "checked" in given else ""))
        elif tag == "select":
            self._select = name
        elif tag == "option" and ("selected" in given or self._select not in self._fields):
            self._fields[self._select] = [given["value"]]
        elif tag == "textarea":
            self._open = self._fields[name] = [None]
        elif given.get("id", "").endswith("-about"):
            self._about = given["id"].removesuffix("-about").partition("-")[2]
        elif given.get("class") == "error":
            self._open = self.errors[self._about] = [""]

    def handle_endtag(self, tag):
        if self._open and tag in ("textarea", "p"):
            self._open[0], self._open = self._open[0] or "", None
        if tag in ("td", "th", "dt", "dd"):
            self._words.append(" ")

    def handle_data(self, data):
        self._words.append(data)
        if self._open:
            self._open[0] = data.removeprefix("\n") if self._open[0] is None else self._open[0] + data

    def error(self, field):
        return self.errors[field][0]

    def value(self, form, field):
        return ",".join(self.forms[form][1].get(field, []))


class Panel:
    def __init__(self, client):
        self.client = client

    async def open(self, path=""):
        return Page(await self.client.get(path if path.startswith("/") else f"/dashboard/{path}"))

    async def submit(self, page, form, **typed):
        """`form` is an id, or the end of an action. True and False tick and untick."""
        (key,) = [form] if form in page.forms else [key for key in page.forms if key and key.endswith(form)]
        action, fields = page.forms[key]
        ticks = {True: ["on"], False: []}
        data = {**fields, **{name: ticks[value] if isinstance(value, bool) else value for name, value in typed.items()}}
        return Page(await self.client.post(action, data=data))


@pytest.fixture
async def panel(rig, served):
    """Logged in, and following redirects."""
    link = httpx.URL(await logins.new_link(rig.services.database, served.url))
    options = {"trust_env": False, "timeout": 60, "verify": False, "follow_redirects": True}
    async with httpx.AsyncClient(base_url=served.url, **options) as client:
        response = await client.post(link.path, data=dict(link.params), follow_redirects=False)
        assert response.status_code == 303
        yield Panel(client)


@pytest.fixture
async def browser():
    from playwright.async_api import async_playwright

    if (path := os.environ.get("PEPE_TEST_BROWSER") or shutil.which("chromium")) is None:
        reason = "There is no chromium on PATH, and PEPE_TEST_BROWSER names no browser."
        (pytest.fail if os.environ.get("PEPE_REQUIRE_BROWSER") else pytest.skip)(reason)
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    async with async_playwright() as playwright:
        started = await playwright.chromium.launch(executable_path=path, args=quiet)
        yield started
        await started.close()


@pytest.fixture
async def tab(rig, served, browser):
    """A Playwright page, logged in by a link. A script's error, a broken policy or a request elsewhere fails it."""
    from playwright.async_api import expect

    expect.set_options(timeout=30_000)
    page, faults = await browser.new_page(base_url=f"{served.url}/dashboard/"), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: sent.url.startswith((served.url, "data:")) or faults.append(sent.url))
    page.on("dialog", lambda dialog: dialog.accept())
    await page.goto(await logins.new_link(rig.services.database, served.url))
    await page.get_by_role("button", name="Log in").click()
    await page.wait_for_url("**/dashboard/")
    yield page
    await page.close()
    assert faults == []
