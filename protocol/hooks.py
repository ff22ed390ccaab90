"""The contract of a hook: `hook(stage, text)` and `transform_context(messages)`."""

from typing import Any, Literal

from pepe.protocol.slots import WrongShape

TIMEOUT_MS = 5_000
PII_REDACT = "pii_redact"
"""The builtin hook. No plugin can take its name."""

Stage = Literal["system", "inbound", "tool_result", "outbound"]


def hook_text(value: Any) -> str | None:
    """None leaves the text as it is."""
    if value is not None and not isinstance(value, str):
        raise WrongShape(f"the answer must be a string or None, not {type(value).__name__}")
    return value
