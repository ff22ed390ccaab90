"""The web_search slot."""

from typing import Any

from pepe.protocol.slots import WEB_SEARCH, WebHit
from pepe.supervisor.slots.occupancy import Answered, Occupancy

DEFAULT_LIMIT = 10


async def search(slots: Occupancy, query: str, opts: dict[str, Any]) -> Answered[list[WebHit]]:
    limit = opts.get("limit") or DEFAULT_LIMIT

    async def builtin() -> list[WebHit]:
        from pepe.supervisor.web import duckduckgo

        endpoint = slots.caller.config.document.instant_answer_url or duckduckgo.ENDPOINT
        return await duckduckgo.search(query, limit, endpoint=endpoint)

    answered = await slots.ask(WEB_SEARCH, (query, opts), builtin)
    return Answered(answered.value[:limit], answered.plugin)
