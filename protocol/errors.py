"""The root of Pepe's errors. A message says what happened, to what, and what to do next."""

from collections.abc import Iterable


class PepeError(Exception):
    """The work failed."""

    exit_code = 1


class UsageError(PepeError):
    """The request cannot be right, whatever the state of the world."""

    exit_code = 2


class ConfigError(UsageError):
    """The config file is broken, or names something that is not there."""


class ToolError(PepeError):
    """A tool could not do what was asked. The message goes to the model as the call's result."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, with a space before it, or "" when none is near."""
    import difflib

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name[:200].lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else ""
