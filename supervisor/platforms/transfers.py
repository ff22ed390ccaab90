"""Moving a file to or from an address that a platform names."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pepe.protocol.limits import MIB
from pepe.supervisor.platforms.errors import PlatformError, TryAgain

TRANSFER_SECONDS = 120


def checked_url(url: str, hosts: Collection[str], api_url: str) -> str:
    """Raises PlatformError unless it is HTTPS on one of `hosts`, or at the origin of the operator's `api_url`."""
    import httpx  # the parser that the request will use

    try:
        given, ours = httpx.URL(url), httpx.URL(api_url)
        origins = [(ours.scheme, ours.netloc), *(("https", host.encode()) for host in hosts)]
        if (given.scheme, given.netloc) in origins and not given.userinfo:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise PlatformError("The file's address is not on the platform's own host, so it was not called.")


def too_large(most_bytes: int) -> PlatformError:
    return PlatformError(f"It is larger than the limit of {most_bytes / MIB:g} MiB.")


@contextmanager
def repeatable() -> Iterator[None]:
    """For an upload that shows nobody anything yet: a second one does no harm."""
    try:
        yield
    except TryAgain as error:
        error.unsure = False
        raise
