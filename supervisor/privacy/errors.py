"""Why a text was kept from a model."""

from pepe.protocol.errors import ConfigError, PepeError


class RedactionFailed(PepeError):
    """A hook that redacts has failed, so the text that it was to clean must go nowhere."""


class RedactionRequired(ConfigError):
    """A connection takes only redacted text, and nothing would redact this call."""
