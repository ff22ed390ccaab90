"""What can go wrong with a platform. No message holds a secret, a URL or a sender's text."""

from pepe.protocol.errors import PepeError


class Unverified(PepeError):
    """The request is not shown to come from the platform. The cause is for the operator's log alone."""


class Malformed(PepeError):
    """The request comes from the platform, and cannot be read."""


class PlatformError(PepeError):
    """A call has failed, and would again."""


class TryAgain(PlatformError):
    """`after` is the seconds that the platform asks for. With `unsure`, the call may have taken effect."""

    def __init__(self, message: str, *, after: float | None = None, unsure: bool = False) -> None:
        super().__init__(message)
        self.after = after
        self.unsure = unsure


class Unauthorized(TryAgain):
    """The channel's own credentials are missing or refused. What waits goes out once the operator has mended them."""
