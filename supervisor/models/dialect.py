"""Where providers disagree about a request, and learning from a refusal which way this one goes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pepe.supervisor.config.schema import ModelEntry


@dataclass(frozen=True)
class Dialect:
    max_tokens_field: str = "max_tokens"
    stream_usage: bool = True
    takes_temperature: bool = True
    takes_reasoning: bool = True
    needs_reasoning: bool = False
    needs_signatures: bool = False
    short_ids: bool = False


# These only save the first refused request: any other host is learnt from what it answers.
_BY_HOST = {
    "api.openai.com": Dialect(max_tokens_field="max_completion_tokens"),
    "api.mistral.ai": Dialect(short_ids=True),
    "generativelanguage.googleapis.com": Dialect(needs_signatures=True),
}

_UNWANTED = (
    r"(?=.*(unsupported|not support|unknown|unrecognized|unexpected|not permitted|not allowed|forbidden|deprecated))"
)
_LESSONS: tuple[tuple[str, dict[str, Any]], ...] = (
    (rf"{_UNWANTED}.*\bmax_tokens\b", {"max_tokens_field": "max_completion_tokens"}),
    (rf"{_UNWANTED}.*\bmax_completion_tokens\b", {"max_tokens_field": "max_tokens"}),
    (r".*\b(stream_options|include_usage)\b", {"stream_usage": False}),
    (rf"{_UNWANTED}.*\btemperature\b", {"takes_temperature": False}),
    (r"(?=.*(passed back|missing)).*\breasoning_content\b", {"needs_reasoning": True, "takes_reasoning": True}),
    (rf"{_UNWANTED}.*\b(reasoning|extra_content)", {"needs_reasoning": False, "takes_reasoning": False}),
    (r"(?=.*missing).*\bthought.?signature", {"needs_signatures": True}),
    (r"(?=.*tool.?call.?id).*(length of 9|length 9|9 (letters|characters))", {"short_ids": True}),
)


def first_guess(host: str, entry: ModelEntry) -> Dialect:
    known = _BY_HOST.get(host, Dialect())
    field = entry.max_tokens_field or known.max_tokens_field
    return replace(known, max_tokens_field=field, stream_usage=entry.stream_usage)


def alternatives(dialect: Dialect, refusal: str) -> Iterator[Dialect]:
    """The dialects that this refusal points to."""
    for pattern, change in _LESSONS:
        if re.match(pattern, refusal, re.IGNORECASE | re.DOTALL):
            yield replace(dialect, **change)
