"""The models that a provider offers."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pepe.protocol import limits
from pepe.protocol.text import well_formed
from pepe.supervisor.models.faults import Fault, Kind, fault_of
from pepe.supervisor.models.lenient import as_count, as_object, as_objects, as_text

_WINDOW_FIELDS = ("context_length", "context_window", "max_context_length", "max_model_len")


@dataclass(frozen=True)
class Offered:
    id: str
    context_window: int | None = None


async def read_listing(chunks: AsyncIterator[bytes]) -> list[Offered]:
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limits.MESSAGE_BYTES:
            raise Fault(Kind.RUNAWAY, f"its list of models is over {limits.MESSAGE_BYTES // limits.MIB} MiB")
    try:
        listing = json.loads(data)
    except (ValueError, RecursionError):
        raise Fault(Kind.REFUSED, "its list of models is not JSON", "Check its base_url.") from None
    if as_object(listing).get("error"):
        raise fault_of(200, listing)
    found = {}
    for item in as_objects(as_object(listing).get("data") or listing):
        if name := well_formed(as_text(item.get("id"))):
            found[name] = Offered(name, next(filter(None, (as_count(item.get(key)) for key in _WINDOW_FIELDS)), None))
    return [found[name] for name in sorted(found)]
