"""Telling by its name that a value is a secret."""

import re

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig|code", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    """Whether a header or URL parameter of this name is likely to carry a secret."""
    return bool(_SECRET_NAME.search(name))


def is_secret_setting(name: str) -> bool:
    """The same for a name in the config, or that of a variable."""
    return is_secret_name(name) or "passw" in name.lower()
