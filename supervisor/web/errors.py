"""Why a request failed, in our words alone."""

from http import HTTPStatus

from pepe.protocol.errors import ToolError


class WebError(ToolError):
    """A cause, as a clause for the caller to finish.

    Errors reach the model unmarked, so it holds nothing that a server wrote. That rules out the host's name too, which
    a redirect can have chosen.
    """


class PrivateAddress(WebError):
    """The host has an address that may not be reached."""


class TooLarge(WebError):
    """The body is over the limit, as sent or as unpacked."""


class BadCompression(WebError):
    """The body cannot be unpacked."""


def bad_status(code: int) -> WebError:
    phrase = next((f" ({status.phrase})" for status in HTTPStatus if status == code), "")
    return WebError(f"the server answered with status {code}{phrase}")
