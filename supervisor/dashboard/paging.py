"""One page of a list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pepe.supervisor.dashboard.visit import Visit

T = TypeVar("T")
SIZE = 50


@dataclass(frozen=True)
class Paged(Generic[T]):
    """`previous` and `next` are the URLs of those pages."""

    items: Sequence[T]
    number: int
    previous: str | None
    next: str | None


def fetched(visit: Visit, fetch: Callable[[int, int], Sequence[T]], key: str = "page", size: int = SIZE) -> Paged[T]:
    """`fetch` takes a limit and an offset. Nothing is counted."""
    given = visit.query.get(key, "")
    number = max(int(given), 1) if given.isascii() and given.isdigit() and len(given) < 10 else 1
    found = fetch(size + 1, (number - 1) * size)

    def link(to: int) -> str:
        return f"?{visit.request.url.include_query_params(**{key: to}).query}"

    more = len(found) > size
    return Paged(found[:size], number, link(number - 1) if number > 1 else None, link(number + 1) if more else None)


def paged(visit: Visit, items: Sequence[T], key: str = "page", size: int = SIZE) -> Paged[T]:
    return fetched(visit, lambda limit, offset: items[offset : offset + limit], key, size)
