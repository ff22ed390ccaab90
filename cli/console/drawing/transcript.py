"""The conversation as the console shows it: finished lines for the scrollback, and a tail that still changes."""

from collections.abc import Callable, Iterable, Sequence

from rich.text import Text

from pepe.cli.console.drawing import calls, diffs, messages, questions, tables
from pepe.cli.console.drawing.ink import clean, paint, styled
from pepe.cli.console.drawing.markdown import MarkdownStream
from pepe.cli.console.drawing.replay import replay
from pepe.cli.watching import LINES, is_tool_error, streamed_as
from pepe.protocol import events
from pepe.protocol.text import one_line
from pepe.supervisor.models.recovery import RESTING
from pepe.supervisor.permissions.person import Question
from pepe.supervisor.sessions.tree import Shown

_NARROWEST = 20
_THINKING = "Thinking"
_WARNINGS = ("fallback", "plugin_failed", "failover", "retry", "compaction")
_NOTES = ("file", "judged", "notice")


class Transcript:
    """`print_` is given whole lines, with no newline after the last. Only code and a command's output can be wider
    than `width`: the terminal wraps those, so that they can be copied.

    `activity` is what the agent is doing, as one line of plain text, and empty between turns.
    """

    def __init__(self, width: Callable[[], int], print_: Callable[[str], None], colour: bool) -> None:
        self.activity = ""
        self._columns = width
        self._print = print_
        self._colour = colour
        self._stream: MarkdownStream | None = None
        self._streamed: list[str] = []
        self._tail: tuple[tuple[int, int], str] | None = None
        self._call: events.ToolCall | None = None
        self._denied = False
        self._asked = False
        self._detour: tuple[str, str] | None = None
        # What the last lines belonged to. A blank line goes between those of different owners.
        self._owner: object = None

    def event(self, event: events.Event) -> None:
        match event:
            case events.AssistantDelta():
                self._streamed.append(event.text)
                self._feed(event.text)
                self.activity = "Writing"
            case events.Assistant():
                self._answer(event.text)
            case events.RunStarted():
                self.activity, self._detour = _THINKING, None
            case events.Failover() if event.reason == RESTING and (event.from_, event.to) == self._detour:
                pass  # each step of the turn goes the same way round
            case events.Done() | events.Error():
                self._end(event)
            case events.ToolCall() | events.ToolDenied() | events.FileChanged() | events.ToolResult():
                self._tool(event)
            case events.PluginFailed() if is_tool_error(event):
                pass  # its result says the same
            case _:
                self._report(event)

    def said(self, text: str) -> None:
        self._put(messages.said(text, self._width()))

    def note(self, text: str) -> None:
        self._put(messages.note(text, self._width()), "notes")

    def error(self, text: str) -> None:
        self._put(messages.error(text, self._width()), "notes")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [[styled(" ".join(str(cell).split())) for cell in row] for row in rows]
        self._put(tables.table([styled(title) for title in header], cells, self._width()))

    def output(self, command: str, text: str, *, failed: bool, kept: bool) -> None:
        self._put([*messages.command(command, self._width()), *messages.output(text, failed=failed, kept=kept)])

    def replay(self, branch: Sequence[Shown]) -> None:
        self._close()
        for lines in replay(branch, self._width(), self._colour):
            self._put(lines)

    def question(self, question: Question) -> None:
        self._close()
        self._asked = True
        self._put(questions.question(question, self._width()), "call")

    def asking(self, text: str) -> None:
        self._close()
        self._asked = True
        self._put(questions.asking(text, self._width()), "call")

    def tail(self, max_lines: int) -> str:
        """At most `max_lines` rows, none wider than the terminal."""
        if self._stream is None or max_lines < 1:
            return ""
        size = (self._width(), max_lines)
        if self._tail is None or self._tail[0] != size:
            lines = self._stream.tail(max_lines)
            self._tail = size, self._painted(self._set_apart(lines, self._stream)[-max_lines:])
        return self._tail[1]

    def _feed(self, text: str) -> None:
        self._stream, self._tail = self._stream or MarkdownStream(self._width, self._colour), None
        self._put(self._stream.feed(text), self._stream)

    def _close(self) -> None:
        if stream := self._stream:
            self._stream = None
            self._put(stream.close(), stream)

    def _answer(self, text: str) -> None:
        self._close()
        if not streamed_as(self._streamed, text):
            self._void("The text above was a draft. The answer follows.")
            self._feed(text)
            self._close()
        self._streamed.clear()

    def _void(self, why: str) -> None:
        self._close()
        if any(piece.strip() for piece in self._streamed):
            self._put(messages.warning(why, self._width()), "notes")
        self._streamed.clear()

    def _end(self, event: events.Done | events.Error) -> None:
        """Why a turn failed is for its caller to say, who also knows of failures outside a turn."""
        self._close()
        if isinstance(event, events.Error) and event.cancelled:
            self._put(messages.warning(messages.ABORTED, self._width()), "notes")
        self._streamed.clear()
        self.activity = ""

    def _tool(self, event: events.ToolCall | events.ToolDenied | events.FileChanged | events.ToolResult) -> None:
        width = self._width()
        if isinstance(event, events.ToolCall):
            self._close()
            self._put([calls.call(event.name, event.arguments, width)])
            self._owner, self._call, self._denied, self._asked = "call", event, False, False
            self.activity = f"Running {clean(one_line(event.name, 40))}"
        elif isinstance(event, events.ToolDenied):
            self._denied = True
            self._put(calls.denial(event.reason, width), "call")
        elif isinstance(event, events.FileChanged):
            self._put(self._diff(event, width), "call")
        else:
            if not self._denied:
                ms = 0 if self._asked else event.ms  # it would count the person's time
                self._put(calls.result(event.name, event.output, width, failed=event.error, ms=ms), "call")
            self._owner, self._denied, self.activity = "result", False, _THINKING

    def _diff(self, change: events.FileChanged, width: int) -> Iterable[Text]:
        name, arguments = (self._call.name, self._call.arguments) if self._call else ("", "")
        # Whoever was asked has just read all of it, except for what a write has replaced.
        if self._asked and (name == "edit_file" or not change.removed):
            return ()
        withheld = change.truncated and not change.diff
        return diffs.asked_for(name, calls.parsed(arguments) or {}, width) if withheld else diffs.diff(change, width)

    def _report(self, event: events.Event) -> None:
        if isinstance(event, events.Failover):
            self._detour = event.from_, event.to
        if isinstance(event, events.Failover | events.Retry):
            self._void("The reply above broke off, and is discarded.")
            self.activity = "Retrying" if self.activity else ""
        if event.type in (*_WARNINGS, *_NOTES):
            draw = messages.warning if event.type in _WARNINGS else messages.note
            line = " ".join(LINES[event.type](event.to_json()).strip().split("\n"))
            self._put(draw(line, self._width()), "call" if self._owner == "call" else "notes")

    def _put(self, lines: Iterable[Text], owner: object = None) -> None:
        owner = owner or object()
        if drawn := self._set_apart(list(lines), owner):
            self._owner, self._tail = owner, None
            self._print(self._painted(drawn))

    def _set_apart(self, lines: list[Text], owner: object) -> list[Text]:
        return [Text(), *lines] if lines and lines[0] and self._owner not in (None, owner) else lines

    def _painted(self, lines: Iterable[Text]) -> str:
        return "\n".join(paint(line, self._colour) for line in lines)

    def _width(self) -> int:
        return max(self._columns(), _NARROWEST)
