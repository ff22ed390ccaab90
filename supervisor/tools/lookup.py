"""The tools that look things up: on the web, and in the agent's memory."""

import asyncio
from typing import Literal

from pepe.protocol.errors import ToolError
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.slots import memory
from pepe.supervisor.slots import web_search as web_search_slot
from pepe.supervisor.tools.tool import Output, ToolContext

_MOST_HITS = 200
_FULLER_BACKEND = (
    "The builtin search knows only DuckDuckGo's instant answers, so most queries find nothing. Try a short topic "
    "name, or fetch_url with a known address. For full search, the operator can install a web_search plugin "
    "(`pepe plugin install PATH`) and pin it (`pepe slot set web_search NAME`)."
)


async def fetch_url(ctx: ToolContext, url: str, raw: bool = False) -> Output:
    """Fetch a public web page as readable text.

    Args:
        raw: Return the page's source instead.
    """
    from pepe.supervisor.web.fetch import fetch

    text = await fetch(url, raw=raw, hosts=ctx.slots.caller.agent.entry.fetch_hosts)
    return Output(text, outside=Outside("fetch_url"))


async def web_search(ctx: ToolContext, query: str) -> Output:
    """Search the web."""
    answered = await web_search_slot.search(ctx.slots, _checked(query), {"limit": web_search_slot.DEFAULT_LIMIT})
    if not answered.value:
        return Output("No results." if answered.plugin else f"No results. {_FULLER_BACKEND}")
    hits = ("\n".join(filter(None, (hit.get("title"), hit.get("url"), hit["snippet"]))) for hit in answered.value)
    # The web's text is outside content whoever fetched it, a trusted plugin too.
    return Output("\n\n".join(hits), outside=Outside("web_search"))


async def memory_search(
    ctx: ToolContext,
    query: str,
    limit: int = memory.DEFAULT_LIMIT,
    mode: Literal["keyword", "vector", "hybrid"] | None = None,
) -> Output:
    """Search your memory: MEMORY.md, USER.md and people.md under workspace/. A short keyword works best.

    Args:
        mode: Match by words, by meaning or by both, where the backend can.
    """
    if limit < 1:
        raise ToolError("limit must be at least 1.")
    slots, opts = ctx.slots, {"limit": min(limit, _MOST_HITS), **({"mode": mode} if mode else {})}
    answered = await memory.search(slots, slots.caller.agent.handle, _checked(query), opts)
    if not answered.value:
        return Output("Nothing in memory matches.")
    outside = slots.outside(answered.plugin) if answered.plugin else None
    sources = answered.plugin is not None
    if outside is not None and await asyncio.to_thread(memory.only_quotes, answered.value, slots.place.workspace):
        # Only a hit's `source` would be the plugin's own text, so that is left out.
        outside, sources = None, False
    lines = (
        f"[{hit['file']}] {hit['entry']}" + (f" (source: {hit['source']})" if sources and hit.get("source") else "")
        for hit in answered.value
    )
    return Output("\n".join(lines), outside=outside)


def _checked(query: str) -> str:
    if not query.strip():
        raise ToolError("The query is empty.")
    return query
