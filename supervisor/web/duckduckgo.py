"""The builtin web search: DuckDuckGo's Instant Answer API, which knows topics and gives no ranked pages."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any

from pepe.protocol.encoding import decode
from pepe.protocol.errors import ToolError
from pepe.protocol.slots import WebHit
from pepe.protocol.text import well_formed
from pepe.supervisor.web import body
from pepe.supervisor.web.errors import WebError, bad_status

ENDPOINT = "https://api.duckduckgo.com/"
SECONDS = 15
QUERY_CHARACTERS = 500

# The field of a reply that holds a text, and the one that holds its source.
_SUMMARIES = (("Answer", ""), ("AbstractText", "AbstractURL"), ("Definition", "DefinitionURL"))


async def search(query: str, limit: int, *, endpoint: str = ENDPOINT) -> list[WebHit]:
    """Often empty. Raises ToolError, which holds nothing that the server wrote."""
    if not (query := " ".join(well_formed(query).split())):
        raise ToolError("The query is empty. Say what to search for.")
    if len(query) > QUERY_CHARACTERS:
        raise ToolError(f"The query has more than {QUERY_CHARACTERS} characters. Use a few keywords.")
    try:
        async with asyncio.timeout(SECONDS):
            reply = await _ask(endpoint, query)
    except (WebError, TimeoutError) as error:
        cause = error if isinstance(error, WebError) else f"it took more than {SECONDS} seconds"
        raise ToolError(f"The search on DuckDuckGo failed: {cause}.") from error
    hits: dict[str, WebHit] = {}
    for hit in _hits(reply):
        if hit["snippet"] and len(hits) < limit:
            hits.setdefault(hit["snippet"], hit)
    return list(hits.values())


async def _ask(endpoint: str, query: str) -> dict[str, Any]:
    from pepe.supervisor.web.client import guarded_client, in_our_words

    # Without `no_redirect`, a query such as `!w cats` is answered with a redirect to another site.
    parameters = {"q": query, "format": "json", "no_html": "1", "no_redirect": "1", "t": "pepe"}
    with in_our_words():
        # The model does not choose the endpoint, and no redirect is followed, so any address will do.
        async with (
            guarded_client(allows=lambda _: True) as client,
            client.stream("GET", endpoint, params=parameters) as response,
        ):
            if not response.is_success:
                raise bad_status(response.status_code)
            data = await body.read(response)
    # It labels its JSON as JavaScript, and sends status 202 both with real answers and when it throttles.
    try:
        reply = await asyncio.to_thread(lambda: json.loads(decode(data).strip() or "null"))
    except (ValueError, RecursionError):
        reply = None
    if isinstance(reply, dict):
        return reply
    if response.status_code == 202:
        raise WebError("it is limiting requests, so try again later")
    if data.strip():
        raise WebError("its answer is not the JSON that was asked for")
    return {}


def _hits(reply: dict[str, Any]) -> Iterator[WebHit]:
    heading = _text(reply, "Heading") or None
    for text, url in _SUMMARIES:
        # An answer that the site would draw as a widget is an object, which at best has a `result`.
        snippet = _text(reply, text) or _text(reply.get(text), "result")
        yield WebHit(title=heading, url=_text(reply, url) or None, snippet=snippet)
    for item in (*_items(reply, "Results"), *_items(reply, "RelatedTopics")):
        # An item is a topic, or a named group of them.
        for topic in _items(item, "Topics") or [item]:
            yield WebHit(title=None, url=_text(topic, "FirstURL") or None, snippet=_text(topic, "Text"))


def _text(holder: Any, key: str) -> str:
    value = holder.get(key) if isinstance(holder, dict) else None
    return well_formed(str(value)).strip() if type(value) in (str, int, float) else ""


def _items(holder: Any, key: str) -> list[Any]:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, list) else []
