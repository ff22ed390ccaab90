"""A URL as text for the model."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing

from pepe.protocol.errors import ToolError
from pepe.protocol.text import one_line, printable
from pepe.protocol.wording import counted
from pepe.supervisor.web import body, content
from pepe.supervisor.web.addresses import AddressRule, Resolver, is_public, system_resolver
from pepe.supervisor.web.errors import WebError, bad_status
from pepe.supervisor.web.readable import readable

SECONDS = 30
REDIRECTS = 5

_ACCEPT = "text/html, text/*;q=0.9, application/json;q=0.9, */*;q=0.5"
_SCHEME = re.compile("https?://", re.IGNORECASE)


async def fetch(
    url: str,
    *,
    raw: bool = False,
    hosts: Sequence[str] | None = None,
    allows: AddressRule = is_public,
    resolve: Resolver = system_resolver,
) -> str:
    """HTML comes as readable text unless `raw`. Raises ToolError, which holds nothing that a server wrote."""
    from pepe.supervisor.web.client import guarded_client, in_our_words

    url, redirects = url.strip(), 0
    try:
        if not _SCHEME.match(url):
            raise WebError("the URL must start with http:// or https://")
        async with asyncio.timeout(SECONDS), guarded_client(hosts=hosts, allows=allows, resolve=resolve) as client:
            with in_our_words():
                response = await client.send(client.build_request("GET", url, headers={"Accept": _ACCEPT}), stream=True)
                while response.next_request is not None:
                    await response.aclose()
                    if redirects == REDIRECTS:
                        raise WebError("it redirects again, and no more are followed")
                    redirects += 1
                    response = await client.send(response.next_request, stream=True)
                async with aclosing(response):
                    if not response.is_success:
                        raise bad_status(response.status_code)
                    content_type = response.headers.get("content-type", "")
                    content.refuse_binary(content_type)
                    data = await body.read(response)
            # The credentials of a URL must not be copied into every link of its page.
            base = str(response.url.copy_with(userinfo=b""))
            return await asyncio.to_thread(_as_text, data, content_type, base, raw)
    except (WebError, TimeoutError) as error:
        cause = error if isinstance(error, WebError) else f"it took more than {SECONDS} seconds"
        after = f"after {counted(redirects, 'redirect')}, " if redirects else ""
        raise ToolError(f"Cannot fetch {printable(one_line(url))}: {after}{cause}.") from error


def _as_text(data: bytes, content_type: str, url: str, raw: bool) -> str:
    text = content.text_of(data, content_type)
    if not text.strip():
        return "[The answer is empty.]"
    if raw or not content.is_html(text, content_type):
        return text
    return readable(text, url) or "[The page has no text, perhaps because scripts build it. raw=true gives its HTML.]"
