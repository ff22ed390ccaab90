"""Why a call to a plugin gave no answer."""

from enum import StrEnum

from pepe.protocol.errors import PepeError


class Reason(StrEnum):
    """Public: these values appear in events, traces and `--json` output."""

    EXCEPTION = "exception"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MALFORMED = "malformed"
    OVERSIZED = "oversized"
    FLOOD = "flood"
    PROTOCOL = "protocol"
    LOAD_ERROR = "load_error"
    STARTUP_TIMEOUT = "startup_timeout"
    STARTING = "starting"
    BUSY = "busy"
    MISSING = "missing"
    UNCONFINED = "unconfined"
    UNAVAILABLE = "unavailable"
    BREAKER_OPEN = "breaker_open"
    OVER_LIMIT = "over_limit"
    REVOKED = "revoked"
    CHANGED = "changed"


class PluginFailure(PepeError):
    """`detail` and `traceback` may be the plugin's own words.

    `at_fault` is false when the failure says nothing of the plugin's health, and `may_have_acted` is true
    when the call reached a worker that had the means to change something outside its own data.
    """

    def __init__(self, reason: Reason, detail: str, *, traceback: str = "", at_fault: bool = True) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.traceback = traceback
        self.at_fault = at_fault
        self.may_have_acted = False


class PeerError(PluginFailure):
    """A worker sent what the wire does not allow. Our own mistakes are never this error."""

    def __init__(self, detail: str, reason: Reason = Reason.PROTOCOL) -> None:
        super().__init__(reason, detail)


class NotGranted(PepeError):
    """A plugin asked its `ctx` for what the operator has not allowed. It meets this as a PermissionError."""
