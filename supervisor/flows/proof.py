"""Reading the calls out of a trace, and comparing those of two."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.text import one_line
from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.privacy.tokens import TOKEN
from pepe.supervisor.store.flows import Step
from pepe.supervisor.store.traces import Trace

_ABSENT = object()
_SHOWN = 80


@dataclass(frozen=True)
class Proof:
    """`steered_by` is the outside content that the run had read before its last call."""

    trace: Trace
    steps: tuple[Step, ...]
    steered_by: frozenset[str]


def read(trace: Trace, events: Sequence[dict[str, Any]], replacements: Sequence[str]) -> Proof:
    """`replacements` are the fixed texts that the project's redaction patterns leave in place of a value."""
    if trace.outcome != "ok" or trace.reason:
        how = ": ".join(filter(None, (trace.outcome if trace.outcome != "ok" else "stopped", trace.reason)))
        raise UsageError(f"Run {trace.id} did not end well ({one_line(how)}), so it proves nothing.")
    redacted = any(event["type"] == "hook" and event["plugin"] == PII_REDACT for event in events)
    denied = {event["id"] for event in events if event["type"] == "tool_denied"}
    failed = {event["id"] for event in events if event["type"] == "tool_result" and event["error"]}
    answered = {event["id"] for event in events if event["type"] == "tool_result"}
    steps: list[Step] = []
    read_so_far: set[str] = set()
    steered_by: frozenset[str] = frozenset()
    for event in events:
        if event["type"] == "tainted":
            read_so_far.add(event["source"])
        elif event["type"] == "tool_call":
            where = f"In run {trace.id}, step {len(steps) + 1} ({one_line(event['name'], _SHOWN)})"
            if event["id"] in failed or event["id"] not in answered:
                how = "was denied" if event["id"] in denied else "failed"
                raise UsageError(f"{where} {how}. Choose runs in which every call worked.")
            arguments = _real_arguments(event["arguments"], where, replacements if redacted else None)
            steps.append(Step(event["name"], arguments))
            steered_by = frozenset(read_so_far)
    if not steps:
        raise UsageError(f"Run {trace.id} called no tool, so there is nothing to replay.")
    return Proof(trace, tuple(steps), steered_by)


def _real_arguments(text: str, where: str, replacements: Sequence[str] | None) -> dict[str, Any]:
    """`replacements` is None for a run without redaction, in which `[ITEM_1]` is only text."""
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = None
    if MASK in text:
        raise UsageError(
            f"{where} holds a secret, which the trace has only as {MASK}, so it cannot be replayed. "
            "Have the command read it from a variable in `secrets.expose_env`, and run it again."
        )
    if not isinstance(arguments, dict):
        raise UsageError(f"{where} has arguments that the trace did not keep, so it cannot be replayed.")
    if replacements is not None:
        for piece in _texts(arguments):
            token = TOKEN.search(piece)
            mark = token[0] if token else next((fixed for fixed in replacements if fixed in piece), None)
            if mark is not None:
                raise UsageError(
                    f"{where} has {mark!r}, which {PII_REDACT} puts in place of a value that the trace does not "
                    "keep, so it cannot be replayed. Have the step read the value from a file, and run it again."
                )
    return arguments


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(item)


def differences(first: Proof, other: Proof) -> Iterator[str]:
    """Once the tools differ the steps are out of line, so nothing after that is compared."""
    a, b = first.trace.id, other.trace.id
    for number, (ours, theirs) in enumerate(zip_longest(first.steps, other.steps), 1):
        if ours is None or theirs is None or ours.tool != theirs.tool:
            did = [f"calls {step.tool}" if step else "has ended" for step in (ours, theirs)]
            yield f"step {number}: {a} {did[0]}, and {b} {did[1]}"
            return
        for path, left, right in _unequal("", ours.arguments, theirs.arguments):
            place, shown = _contrasted(left, right)
            where = f"step {number} ({ours.tool}), {one_line(path, _SHOWN)}{place}"
            yield f"{where}: {a} has {shown[0]}, and {b} has {shown[1]}"


def _unequal(path: str, left: Any, right: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in {**left, **right}:
            yield from _unequal(f"{path}.{key}" if path else key, left.get(key, _ABSENT), right.get(key, _ABSENT))
    elif isinstance(left, list) and isinstance(right, list):
        for at, pair in enumerate(zip_longest(left, right, fillvalue=_ABSENT)):
            yield from _unequal(f"{path}[{at}]", *pair)
    elif left != right or isinstance(left, bool) != isinstance(right, bool):  # to Python, true is 1
        yield path, left, right


def _contrasted(left: Any, right: Any) -> tuple[str, list[str]]:
    """Long texts are shown from just before the place where they part."""
    place = ""
    if isinstance(left, str) and isinstance(right, str):
        same = next((at for at, (a, b) in enumerate(zip_longest(left, right)) if a != b), 0)
        if same > _SHOWN // 2:
            place, start = f", at character {same + 1}", same - _SHOWN // 4
            left, right = f"…{left[start:]}", f"…{right[start:]}"
    shown = ["nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False) for value in (left, right)]
    return place, [text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…" for text in shown]
