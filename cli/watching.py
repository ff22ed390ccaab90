"""Showing a turn's events as they happen."""

import asyncio
import json
import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pepe.cli import terminal
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Assistant, AssistantDelta, Event, Fallback, PluginFailed, SlotAnswered
from pepe.protocol.failures import Reason
from pepe.protocol.text import one_line

Fields = dict[str, Any]


def _arguments(event: Fields) -> str:
    try:
        return one_line(json.dumps(json.loads(event["arguments"]), ensure_ascii=False), 160)
    except (ValueError, RecursionError):
        return one_line(event["arguments"], 160)


def _failed(event: Fields) -> str:
    return f"failed after {duration(event['ms'])} ({event['reason']}: {one_line(event['detail'])})"


def duration(ms: float) -> str:
    return f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.2f} ms"


# By event type, so that stored events read the same as live ones.
LINES: dict[str, Callable[[Fields], str]] = {
    "steered": lambda event: f"user, steering: {event['prompt']}",
    "tool_call": lambda event: f"> {one_line(event['name'], 80)} {_arguments(event)}",
    "tool_denied": lambda event: f"  denied: {event['reason']}",
    "tool_result": lambda event: f"  {one_line(event['output'], 160)} ({duration(event['ms'])})",
    "slot_answered": lambda event: f"  {event['slot']}: answered by {event['by']} in {duration(event['ms'])}",
    "fallback": lambda event: f"  {event['slot']}: {event['plugin']} {_failed(event)}; falling back to the builtin",
    "plugin_failed": lambda event: f"  {event['target']}: {event['plugin']} {_failed(event)}",
    "failover": lambda event: f"failover: {event['from']} to {event['to']}: {one_line(event['reason'])}",
    "retry": lambda event: f"retrying {event['model']} in {duration(event['wait_ms'])}: {one_line(event['reason'])}",
    "compaction": lambda event: (
        f"compacted by {event['by']}: about {event['tokens_before']} tokens to {event['tokens_after']}"
    ),
    "judged": lambda event: (
        f"judge: attempt {event['attempt']} of {event['max_attempts']} {'meets' if event['met'] else 'does not meet'} "
        f"the goal. {one_line(event['feedback'], 1000)}"
    ).rstrip(),
    "file": lambda event: f"file: {one_line(event['path'], 4096)} {one_line(event['caption'], 1000)}".rstrip(),
    "notice": lambda event: f"note: {event['text']}",
}


@dataclass
class Watcher:
    """An event sink. The answer goes to stdout and the rest to stderr, or with `as_json` every event to stdout."""

    as_json: bool = False
    hidden: tuple[str, ...] = ("slot_answered",)
    failures: list[Fallback | PluginFailed] = field(default_factory=list)
    answered_in_ms: float | None = None
    _task: "asyncio.Task[Any] | None" = field(default_factory=asyncio.current_task)
    # A file is read when the run is over, so it gets only whole responses, and no text that a failover voided.
    _live: bool = field(default_factory=lambda: not stat.S_ISREG(os.fstat(terminal.answers().fileno()).st_mode))
    _streamed: list[str] = field(default_factory=list)
    _line_open: bool = False
    _denied: str | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Fallback) or (isinstance(event, PluginFailed) and not is_tool_error(event)):
            self.failures.append(event)
        elif isinstance(event, SlotAnswered):
            self.answered_in_ms = event.ms
        try:
            if self.as_json:
                terminal.answer_json(event.to_json(), indent=None)
            elif event.type not in self.hidden:
                self._show(event)
        except BrokenPipeError:
            # The reader has left, as `head` does, so the work is of use to nobody.
            terminal.discard_output()
            if self._task:
                self._task.cancel()

    def refuse_failures(self) -> None:
        """For --fail-on-fallback."""
        if self.failures:
            named = dict.fromkeys(f"{event.plugin} ({event.reason})" for event in self.failures)
            raise PepeError(f"--fail-on-fallback: a plugin failed: {', '.join(named)}.")

    def _show(self, event: Event) -> None:
        if event.type in ("failover", "retry"):
            self._streamed.clear()
        if isinstance(event, AssistantDelta):
            if self._live:
                self._streamed.append(event.text)
                self._answer(event.text)
        elif isinstance(event, Assistant):
            self._end_line()
            if not streamed_as(self._streamed, event.text):
                self._answer(event.text)
                self._end_line()
            self._streamed.clear()
        # Whoever steered has seen their own words.
        elif event.type in ("done", "error", "steered"):
            self._end_line()
        elif event.type in LINES:
            fields = event.to_json()
            self._denied = fields["id"] if event.type == "tool_denied" else self._denied
            if event.type != "tool_result" or fields["id"] != self._denied:
                self._end_line()
                terminal.say(LINES[event.type](fields))

    def _answer(self, text: str) -> None:
        # The two halves of a CRLF can arrive apart.
        if text := text.removesuffix("\r"):
            terminal.write(terminal.answers(), text)
            self._line_open = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._line_open:
            self._answer("\n")


def streamed_as(deltas: Sequence[str], text: str) -> bool:
    """Whether the deltas have shown this answer. A harness can stream one thing and return another."""
    return "".join(deltas).rstrip().endswith(text.strip())


def is_tool_error(event: PluginFailed) -> bool:
    """Raising is how a tool reports an ordinary error."""
    return event.target.startswith("tool:") and event.reason == Reason.EXCEPTION
