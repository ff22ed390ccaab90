"""Stored events as the rows of a timeline."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.text import clip, one_line, unquoted
from pepe.supervisor.dashboard.rendering import duration, url

Fields = Mapping[str, Any]
SHOWN_CHARACTERS = 4000
_ON_ITS_LINE = 160


@dataclass
class Text:
    """`number` is that of its event, which has the whole of one that is `clipped`."""

    label: str
    text: str
    prose: bool = False
    number: int = 0
    clipped: bool = False


@dataclass
class Row:
    """`ms` is how long it took, up to its event. `texts` are folded under the title, unless it is `open`."""

    kind: str
    title: str
    tone: str = ""
    ms: float | None = None
    texts: list[Text] = field(default_factory=list)
    link: str = ""
    open: bool = False
    note: str = ""
    number: int = 0
    starts: float = 0.0


@dataclass(frozen=True)
class Axis:
    starts: float
    ends: float

    def bar(self, row: Row) -> tuple[float, float]:
        """Its left edge and its width, in percent. An instant gets a sliver."""
        span = self.ends - self.starts or 1.0
        left, right = ((at - self.starts) / span * 100 for at in (row.starts, row.starts + (row.ms or 0)))
        left = min(max(left, 0.0), 98.5)
        return round(left, 2), round(max(min(right, 100.0) - left, 1.5), 2)


def _said(kind: str, text: str, tone: str = "", *, prose: bool = False) -> Row:
    if len(text) <= _ON_ITS_LINE and "\n" not in text:
        return Row(kind, text, tone)
    title = f"{len(text):,} characters" if prose else one_line(text, 60)
    return Row(kind, title, tone, texts=[Text("", text, prose)], open=prose)


def _because(kind: str, title: str, reason: str, tone: str, ms: float | None = None) -> Row:
    whole = f"{title}: {reason}" if reason else title
    brief = len(whole) <= _ON_ITS_LINE and "\n" not in whole
    return Row(kind, whole, tone, ms, [] if brief else [Text("", reason)])


def _call(event: Fields) -> Row:
    arguments = brief = event["arguments"]
    if len(arguments) <= SHOWN_CHARACTERS:
        with suppress(ValueError, RecursionError):
            read = json.loads(arguments)
            arguments, brief = json.dumps(read, indent=2, ensure_ascii=False), json.dumps(read, ensure_ascii=False)
    title = f"{event['name']} {one_line(brief, 80)}"
    return Row("Tool", title, "info", texts=[Text("Arguments", arguments)], note="no result")


def _result(event: Fields) -> Row:
    tone, note = ("bad", "failed") if event["error"] else ("info", "")
    return Row("Result", event["name"], tone, event["ms"], [Text("Result", unquoted(event["output"]))], note=note)


def _usage(event: Fields) -> Row:
    cached = f" ({event['cached_tokens']:,} cached)" if event["cached_tokens"] else ""
    tokens = (
        f"{'about ' * event['estimated']}{event['input_tokens']:,} tokens in{cached}, {event['output_tokens']:,} out"
    )
    return Row("Model", f"{event['model']}: {tokens}", "good")


def _triage(event: Fields) -> Row:
    title = f"{event['verdict']} (asked {event['triage_model']}), so {event['chosen_model'] or 'its own model'} answers"
    return _because("Triage", title, event["detail"], "warn" if event["verdict"] == "failed" else "", event["ms"])


def _judged(event: Fields) -> Row:
    title = f"Attempt {event['attempt']} of {event['max_attempts']} {'meets' if event['met'] else 'misses'} the goal"
    return _because("Judge", title, event["feedback"], "good" if event["met"] else "warn")


def _changed(event: Fields) -> Row:
    diff = Text("The start of the diff" if event["truncated"] else "Diff", event["diff"])
    return Row("Changed", f"{event['path']} +{event['added']} -{event['removed']}", texts=[diff])


def _fallback(event: Fields) -> Row:
    title = f"{event['plugin']} failed in {event['slot']} ({event['reason']}), so the builtin answers"
    return _because("Fallback", title, event["detail"], "warn", event["ms"])


def _plugin_failed(event: Fields) -> Row:
    title = f"{event['plugin']} failed in {event['target']} ({event['reason']})"
    return _because("Plugin", title, event["detail"], "bad", event["ms"])


def _hook(event: Fields) -> Row:
    title = f"{event['plugin']} at {event['stage']}: {'changed it' if event['changed'] else 'no change'}"
    return Row("Hook", title, ms=event["ms"])


def _done(event: Fields) -> Row:
    tone, final = "good" if event["stop"] == "answered" else "warn", Text("Final answer", event["content"], prose=True)
    return Row("Done", event["stop"].replace("_", " "), tone, texts=[final] if final.text else [])


RENDERINGS: dict[str, Callable[[Fields], Row]] = {
    "run_started": lambda event: _said("Prompt", event["prompt"]),
    "steered": lambda event: _said("Steered", event["prompt"]),
    "assistant": lambda event: _said("Answer", event["text"], prose=True),
    "tool_call": _call,
    "tool_denied": lambda event: _because("Denied", event["name"], event["reason"], "bad"),
    "tool_result": _result,
    "slot_answered": lambda event: Row("Slot", f"{event['slot']} answered by {event['by']}", ms=event["ms"]),
    "fallback": _fallback,
    "plugin_failed": _plugin_failed,
    "failover": lambda event: _because("Failover", f"From {event['from']} to {event['to']}", event["reason"], "warn"),
    "retry": lambda event: _because(
        "Retry", f"{event['model']} again in {duration(event['wait_ms'])}", event["reason"], "warn"
    ),
    "usage": _usage,
    "compaction": lambda event: Row(
        "Compacted", f"About {event['tokens_before']:,} tokens to {event['tokens_after']:,}, by {event['by']}"
    ),
    "triage": _triage,
    "hop": lambda event: Row("Hop", f"{event['to']} takes it up", "info", link=url("traces", event["run_id"])),
    "judged": _judged,
    "file": lambda event: _because("File", f"{event['path']} ({event['size']:,} bytes)", event["caption"], ""),
    "file_changed": _changed,
    "hook": _hook,
    "tainted": lambda event: Row("Tainted", f"Outside content from {event['source']}", "warn"),
    "notice": lambda event: _said("Notice", event["text"], "warn"),
    "done": _done,
    "error": lambda event: _said("Cancelled" if event["cancelled"] else "Error", event["reason"], "bad"),
}
# These end a model call but have no time of their own, so they are given that since the event before.
_WAITED = ("usage", "retry", "failover")


def rows(events: Sequence[Fields], first: int, began: float, mask: Callable[[str], str]) -> list[Row]:
    """`first` is the number of the first event, and `began` the time of the one before. A result joins its call."""
    found: list[Row] = []
    calls: dict[str, Row] = {}
    for number, event in enumerate(events, first):
        row, kind, call_id = _row(event, mask), event.get("type"), str(event.get("id"))
        for text in row.texts:
            whole = mask(text.text)  # again, since JSON's escapes may have hidden a secret
            text.number, text.clipped, text.text = number, len(whole) > SHOWN_CHARACTERS, clip(whole, SHOWN_CHARACTERS)
        if kind in _WAITED:
            row.ms = max(event["at_ms"] - began, 0)
        row.number, row.title = number, one_line(mask(row.title), _ON_ITS_LINE)
        row.starts, began = max(event["at_ms"] - (row.ms or 0), 0), event["at_ms"]
        if kind == "tool_result" and (call := calls.pop(call_id, None)):
            call.tone, call.note = row.tone, call.note if call.note == "denied" else row.note
            call.ms, call.texts = began - call.starts, call.texts + row.texts
            continue
        if kind == "tool_call":
            calls[call_id] = row
        elif kind == "tool_denied" and call_id in calls:
            calls[call_id].note = "denied"
        found.append(row)
    return found


def _row(event: Fields, mask: Callable[[str], str]) -> Row:
    """One that another release wrote, of a type or with fields that this one does not know, is shown as it is."""
    event = {name: mask(value) if isinstance(value, str) else value for name, value in event.items()}
    with suppress(KeyError, TypeError, ValueError):
        return RENDERINGS[event["type"]](event)
    fields = {name: value for name, value in event.items() if name not in ("type", "at_ms")}
    return Row("Event", str(event.get("type")), texts=[Text("", json.dumps(fields, indent=2, ensure_ascii=False))])
