"""All pages, with markup in every text that a model, a tool, a plugin or a customer can write."""

from urllib.parse import parse_qs, quote, urljoin, urlsplit

import pytest
from starlette.routing import compile_path

from pepe.supervisor.dashboard import app
from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.graphs import runs
from pepe.supervisor.schedule import jobs, watches
from pepe.supervisor.store.schedules import Work
from pepe.supervisor.store.watches import Terms
from support.channels import at_rest
from support.dashboard import HOSTILE
from support.graph_runs import imported, node
from support.waiting import until

pytestmark = pytest.mark.anyio
MARKDOWN = f"{HOSTILE} ![x](https://example.com/pixel.png) [go](javascript:window.owned=1)"
NO_PAGES = {
    "/schedules/times",
    "/login",
    "/static/{name}",
    "/usage/export",
    "/chat/{id}/stream",
    "/chat/{id}/files/{run}/{position}",
}
PLUGIN = f"""
slot = "memory"

def search(agent_name, query, opts):
    raise ValueError({HOSTILE!r})

def shout(ctx, text: str) -> str:
    {HOSTILE!r}
    ctx.log(text)
    return text * 100

tools = [shout]
"""
CHECK = """() => ({
    owned: window.owned ?? null,
    planted: [...document.querySelectorAll('script:not([src]), [onerror], img[src="x"], [href^="javascript"]')].length,
    overflow: document.title && Math.max(document.documentElement.scrollWidth - innerWidth, 0),
    unnamed: [...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
        .filter((field) => !field.labels.length && !field.ariaLabel && !field.hasAttribute("aria-labelledby"))
        .map((field) => field.name),
})"""


async def furnish(rig, connect):
    calls = [
        call("shout", text=HOSTILE),
        call("memory_search", query=HOSTILE),
        call("write_file", path=HOSTILE, content=""),
    ]
    rig.script([MARKDOWN, *calls], MARKDOWN, Status(400, {"error": {"message": HOSTILE}}), MARKDOWN, model=HOSTILE)
    rig.plugin("stranger", PLUGIN, pin="memory")
    tools = ["shout", "memory_search", "write_file"]
    rig.agent(description=HOSTILE, system_prompt=HOSTILE, tools=tools, auto_approve=["shout"])
    rig.configure(
        projects={"default": {"description": HOSTILE, "budget": 5}},
        plugins={"stranger": {"settings": {HOSTILE: HOSTILE}}},
        api_tokens={"test": {"label": HOSTILE}},
    )
    await rig.send(MARKDOWN, key=HOSTILE)
    platform = connect("webhook", allowed_senders=[HOSTILE])
    await platform.say(HOSTILE, HOSTILE)
    await platform.deliver(platform.message(f"x{HOSTILE}", "hello", sender_name=HOSTILE))
    await at_rest(rig.services)
    graph = await imported(rig, node("write", "agent", "ask", prompt=HOSTILE), node("ask", "human", ask="{{write}}"))
    await runs.start(rig.services, graph, HOSTILE)
    agent = rig.services.file.current().agent()
    await jobs.add(rig.services, agent, Work("prompt", HOSTILE), "0 0 29 2 *", name=HOSTILE)
    await watches.pause(rig.services, await watches.add(rig.services, agent, Terms(HOSTILE, probe_command="false")))
    await rig.stored()
    await until(rig.home.plugin_log("stranger").exists)


def route_of(url):
    path = urlsplit(url).path.removeprefix("/dashboard").replace("%2B", "+")
    return next(one.path for one in app.endpoints() if one.method == "GET" and compile_path(one.path)[0].match(path))


async def crawl(panel):
    """By route, the URLs that links lead to, and whether each shows the hostile text."""
    waiting, found = ["/dashboard/", f"/dashboard/nowhere{quote(HOSTILE, safe='')}"], {}
    seen = {(url,) for url in waiting}
    for url in waiting:
        page = await panel.open(url)
        assert page.status == (404 if "nowhere" in url else 200), url
        if not page.response.headers["content-type"].startswith("text/plain"):
            assert "<script>window" not in page.html, url
            assert "<img src=x" not in page.html, url
        found.setdefault(route_of(url), {})[url] = "window.owned" in page.html
        named = (
            value
            for _, given in page.tags
            for name, value in given.items()
            if name == "href" or name.startswith("data-")
        )
        for link in (urljoin(url, value).partition("#")[0] for value in named if value and value[0] in "/?"):
            kind = urlsplit(link).path, *sorted(parse_qs(urlsplit(link).query))
            if link.startswith("/dashboard/") and kind not in seen and route_of(link) not in NO_PAGES:
                seen.add(kind)
                waiting.append(link)
    return found


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_markup_is_inert_and_every_page_fits_a_phone(rig, connect, panel, tab):
    await furnish(rig, connect)
    found = await crawl(panel)
    assert set(found) == {one.path for one in app.endpoints() if one.method == "GET"} - NO_PAGES
    showing = {route.split("/")[1] for route, pages in found.items() if any(pages.values())}
    assert showing >= {
        "",
        "traces",
        "chat",
        "graphs",
        "schedules",
        "agents",
        "models",
        "plugins",
        "channels",
        "projects",
    }
    await tab.set_viewport_size({"width": 390, "height": 800})
    faults = {}
    for pages in found.values():
        for url in sorted(pages, key=pages.get)[-2:]:
            await tab.goto(url)
            await tab.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true; })")
            faults[url] = {name: value for name, value in (await tab.evaluate(CHECK)).items() if value}
    assert {url: fault for url, fault in faults.items() if fault} == {}
