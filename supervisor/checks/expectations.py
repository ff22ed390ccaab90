"""Whether what came of a call is what its case expects."""

import json
from collections.abc import Iterator
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.signature import BadArguments
from pepe.protocol.slots import MEMORY, WEB_SEARCH
from pepe.protocol.text import one_line
from pepe.supervisor.checks.calling import Outcome, kind_of
from pepe.supervisor.checks.cases import Case


def unmet(case: Case, outcome: Outcome) -> str | None:
    """Why the case fails, or None. Whatever the builtin answered counts for nothing."""
    if failure := outcome.failure:
        if case.raises is None:
            return described(failure)
        raised = not isinstance(failure, PluginFailure) or failure.reason is Reason.EXCEPTION
        matches = raised and case.raises in str(failure)
        return None if matches else f"it should raise {_shown(case.raises)}, but: {described(failure)}"
    if outcome.error:
        return outcome.error
    if case.raises is not None:
        return f"it should raise {_shown(case.raises)}, but returned {_shown(outcome.value)}"
    if "returns" in case.model_fields_set and not _returned(case, outcome.value):
        return f"it should return {_shown(case.returns)}, but returned {_shown(outcome.value)}"
    if case.contains and not any(case.contains in text for text in _texts([outcome.value, _decoded(outcome.value)])):
        return f"its answer should contain {_shown(case.contains)}, but is {_shown(outcome.value)}"
    return None


def described(failure: PepeError) -> str:
    if isinstance(failure, PluginFailure):
        return f"{failure.reason}: {failure.detail}"
    return f"it refused the arguments: {failure}" if isinstance(failure, BadArguments) else str(failure)


def _returned(case: Case, value: Any) -> bool:
    expected = case.returns
    if kind_of(case.call) == "tool" and not isinstance(expected, str):
        value = _decoded(value)
    if case.call in (MEMORY.name, WEB_SEARCH.name) and isinstance(expected, list):
        value, expected = [*map(_without_nulls, value)], [*map(_without_nulls, expected)]
    return _same(expected, value)


def _same(expected: Any, value: Any) -> bool:
    """As JSON sees it: a tuple is a list, and true is not 1."""
    if isinstance(expected, list) and isinstance(value, list | tuple):
        return len(expected) == len(value) and all(map(_same, expected, value))
    if isinstance(expected, dict) and isinstance(value, dict):
        return expected.keys() == value.keys() and all(_same(item, value[key]) for key, item in expected.items())
    return isinstance(expected, bool) == isinstance(value, bool) and bool(expected == value)


def _without_nulls(hit: Any) -> Any:
    return {key: value for key, value in hit.items() if value is not None} if isinstance(hit, dict) else hit


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item


def _shown(value: Any) -> str:
    return one_line(json.dumps(value, ensure_ascii=False, default=repr, skipkeys=True), 1000)
