"""Telling from a provider's error what kind of fault it is."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pepe.supervisor.models.lenient import as_object, as_text

_REASON_CHARACTERS = 8192
_ERROR_NESTING = 8


class Kind(Enum):
    OUTAGE = auto()
    """A network fault, a stall, a broken stream or a server error."""
    RATE_LIMIT = auto()
    NO_CREDIT = auto()
    RUNAWAY = auto()
    """The reply passed its deadline or its size, and would again."""
    MISTAKE = auto()
    """The model wrote nothing, or a call that the server could not read."""
    OVERFLOW = auto()
    REFUSED = auto()


@dataclass(eq=False)
class Fault(Exception):
    """One request failed. `reason` may still hold a secret, `advice` is for the operator and `hint` for the model."""

    kind: Kind
    reason: str
    advice: str = ""
    hint: str = ""
    retry_after: float | None = None


class Disconnected(Fault):
    """The connection broke, which does no harm once the answer is whole."""


@dataclass(frozen=True)
class _Rule:
    """Applies when any one of a status, a structured code or the wording matches."""

    kind: Kind
    statuses: Sequence[int] = ()
    codes: Sequence[str] = ()
    wording: Sequence[str] = ()
    advice: str = ""
    hint: str = ""


_OVERFLOW_WORDING = (
    r"exceeds? (the )?(model's |available |max |maximum )?context (window|size|length|limit)",
    r"exceeded max context length",
    r"maximum (context|prompt) length",
    r"(prompt|input) (is )?too long",
    r"input token count.{0,60}exceeds the maximum",
    r"reduce the length of the messages",
    r"greater than the context length",
    r"context[_ ](overflow|length[_ ]exceeded)",
    r"tokens in request more than max tokens allowed",
)
# The first that applies wins. Prose about quotas proves nothing, so only a code says that the credit is gone.
_BEFORE_OVERFLOW = (
    _Rule(Kind.REFUSED, [401], ["invalid_api_key", "authentication_error"], advice="Check its API key."),
    _Rule(
        Kind.NO_CREDIT,
        [402],
        ["insufficient_quota", "usage_limit_reached", "terminal_quota_exhausted", "budget_exceeded"],
        advice="Waiting will not help: check the account's credit and limits.",
    ),
    _Rule(
        Kind.MISTAKE,
        codes=["tool_use_failed"],
        hint="Your last tool call could not be read. Call only the tools on offer, with JSON that fits their schemas.",
    ),
    # One request above the budget for a whole minute can never pass.
    _Rule(Kind.OVERFLOW, wording=[r"request too large.{0,300}tokens per min"]),
    _Rule(
        Kind.RATE_LIMIT,
        codes=["rate_limit_exceeded", "rate_limit_error", "resource_exhausted"],
        wording=[r"rate.?limit", r"too many requests", r"tokens per (min|hour|day)"],
    ),
    _Rule(Kind.OVERFLOW, [413], ["context_length_exceeded", "context_overflow", "exceed_context_size_error"]),
)
_AFTER_OVERFLOW = (
    _Rule(
        Kind.REFUSED,
        wording=["no user query found in messages"],
        advice="The server may have cut the prompt short. For Ollama, raise OLLAMA_CONTEXT_LENGTH.",
    ),
    # A chat template's complaint comes as a 500, and is no outage.
    _Rule(Kind.REFUSED, wording=["roles must alternate", "system message must be", "unexpected role"]),
    # So can a bad image, and one client's must not rest the connection for all.
    _Rule(Kind.REFUSED, wording=["(identify|load|decode) image", "image: unknown format", "image input is not"]),
    _Rule(Kind.RATE_LIMIT, [429]),
    _Rule(Kind.REFUSED, [404, 405, 501], ["model_not_found"], advice="Check its base_url and its model."),
    _Rule(Kind.OUTAGE, [408, 425, 498, *range(500, 600)]),
    _Rule(Kind.REFUSED, range(300, 500), ["invalid_request_error", "permission_error", "content_filter"]),
)


def fault_of(status: int, body: Any, overflow_phrases: Sequence[str] = ()) -> Fault:
    """`body` is the error as text or decoded JSON. Within an HTTP 200, the error's own code stands for the status."""
    if isinstance(body, str):
        body = _decoded(body)
    found = list(_read(body, _ERROR_NESTING))
    codes = [value.lower() for label, value in found if label == "code"]
    said = ": ".join(dict.fromkeys(value for label, value in found if label == "text"))[:_REASON_CHARACTERS]
    if status == 200:
        status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), status)
    reason = said or ", ".join(codes) or (json.dumps(body)[:_REASON_CHARACTERS] if body else "no reason given")
    if status != 200:
        reason = f"HTTP {status}: {reason}"
    # Cerebras reports an overflow as a 400 with no body.
    wording = [*_OVERFLOW_WORDING, *map(re.escape, overflow_phrases)]
    overflow = _Rule(Kind.OVERFLOW, [] if body else [400], wording=wording)
    for rule in (*_BEFORE_OVERFLOW, overflow, *_AFTER_OVERFLOW):
        if (
            status in rule.statuses
            or any(code in codes for code in rule.codes)
            or any(re.search(pattern, said, re.IGNORECASE | re.DOTALL) for pattern in rule.wording)
        ):
            return Fault(rule.kind, reason, rule.advice, rule.hint)
    return Fault(Kind.OUTAGE, reason)


def blames_input(fault: Fault) -> bool:
    """By its wording, since a 400 is as often the fault of the connection's settings."""
    about = re.search(r"image|multimodal|content.(filter|policy|management)", fault.reason, re.IGNORECASE)
    return fault.kind is Kind.REFUSED and not fault.advice and about is not None


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        title = re.search(r"<title>([^<]{1,200})</title>", text, re.IGNORECASE)
        return title[1] if title else text.strip()


def _read(error: Any, depth: int) -> Iterator[tuple[str, str]]:
    """The texts and codes in an error. Fields that echo the request or the model's output are passed over."""
    if not depth:
        return
    if isinstance(error, str):
        inner = _decoded(error) if error.startswith(("{", "[")) else error
        if not isinstance(inner, str):
            yield from _read(inner, depth - 1)
        elif inner.strip():
            yield "text", inner.strip()
    elif isinstance(error, list):
        for item in error[:10]:
            yield from _read(item, depth - 1)
    elif isinstance(error, dict):
        for key in ("code", "type", "status"):
            if type(error.get(key)) in (str, int):
                yield "code", str(error[key])
        if isinstance(place := error.get("loc"), list):
            yield "text", ".".join(map(str, place))
        for key in ("error", "message", "msg", "detail"):
            yield from _read(error.get(key), depth - 1)
        yield from _read(as_text(as_object(error.get("metadata")).get("raw")), depth - 1)
