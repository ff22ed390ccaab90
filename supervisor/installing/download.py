"""Fetching one file over https."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pepe.protocol import limits
from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.installing.unpacking import PLUGIN, Limit

if TYPE_CHECKING:
    import httpx

_REDIRECTS = 10
_IDLE_SECONDS = 30
_SECONDS = 1800


@dataclass(frozen=True)
class Public:
    """Only public addresses may be reached, and of those only `hosts`, if given."""

    hosts: Sequence[str] | None


def without_credentials(url: str) -> str:
    """A URL fit to record and show. Tokens hide in the query and the user's name too, though not in that of ssh."""
    found = re.match(r"([^/:]+://)([^/]*@)?([^?#]*)", url)
    if not found:
        return url
    user = f"{re.split('[:@]', found[2])[0]}@" if found[2] and found[1].endswith("ssh://") else ""
    return f"{found[1]}{user}{found[3]}"


async def download(url: str, target: Path, public: Public | None = None, limit: Limit = PLUGIN) -> None:
    import httpx

    from pepe.supervisor.web.client import guarded_client, in_our_words
    from pepe.supervisor.web.errors import WebError

    try:
        with in_our_words():
            # For a URL that the operator typed, private addresses and the proxy of the environment are both allowed.
            client = guarded_client(hosts=public.hosts) if public else httpx.AsyncClient(timeout=_IDLE_SECONDS)
            client.headers["Accept-Encoding"] = "identity"
            async with client, asyncio.timeout(_SECONDS):
                await _follow(client, url, target, limit)
    except WebError as error:
        raise PepeError(f"Cannot download {without_credentials(url)}: {error}.") from None


async def _follow(client: "httpx.AsyncClient", url: str, target: Path, limit: Limit) -> None:
    request, shown = client.build_request("GET", url), without_credentials(url)
    for _ in range(_REDIRECTS + 1):
        if request.url.scheme != "https":
            raise UsageError(f"{shown} redirects to an address without https, so it was not installed.")
        response = await client.send(request, stream=True)
        try:
            if response.next_request:
                request = response.next_request
                continue
            if response.status_code != 200:
                raise PepeError(f"Cannot download {shown}: the server answered {response.status_code}. Check the URL.")
            return await _save(response, target, shown, limit)
        finally:
            await response.aclose()
    raise PepeError(f"Cannot download {shown}: it redirects more than {_REDIRECTS} times.")


async def _save(response: "httpx.Response", target: Path, shown: str, limit: Limit) -> None:
    with await asyncio.to_thread(open, target, "wb") as file:
        # Raw, since httpx would inflate a compressed body without bound.
        async for chunk in response.aiter_raw(limits.MIB):
            if file.tell() + len(chunk) > limit.size:
                raise UsageError(f"{shown} is over {limit}.")
            await asyncio.to_thread(file.write, chunk)
