"""A stored conversation, drawn as it was when it happened. Of a long one, only the end."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from pepe.cli.console.drawing import calls, diffs, messages
from pepe.cli.console.drawing.ink import FAINT, WARNING, cut, styled
from pepe.cli.console.drawing.markdown import MarkdownStream
from pepe.protocol.text import one_line
from pepe.protocol.wording import counted
from pepe.supervisor.sessions.tree import Role, Shown, ShownCall

_ROWS = 300
_ROWS_A_CALL = 6


def replay(branch: Sequence[Shown], width: int, colour: bool) -> Iterator[list[Text]]:
    """Groups of lines, to be set apart."""
    start = _start(branch, width)
    if start:
        above = f"… {counted(start, 'earlier message')} above. /export writes them all."
        yield list(messages.note(above, width))
    # The first entry shown can be a result, whose call is further up.
    asker = next((at for at in range(start, -1, -1) if branch and branch[at].role is not Role.TOOL), 0)
    answered = {item.answers for item in branch[asker:start]}
    waiting = [call for item in branch[asker:start] for call in item.calls if call.id not in answered]
    for item in branch[start:]:
        if item.role is Role.TOOL:
            call = next((call for call in waiting if call.id == item.answers), ShownCall("", "tool", ""))
            waiting = [other for other in waiting if other is not call]
            yield list(_call(call, item, width))
        else:
            yield list(_entry(item, width, colour))
            waiting = list(item.calls)
    for call in waiting:
        yield [calls.call(call.name, call.arguments, width)]


def _start(branch: Sequence[Shown], width: int) -> int:
    rows = 0
    for at in range(len(branch) - 1, -1, -1):
        if rows >= _ROWS:
            return at + 1
        item = branch[at]
        whole = item.role in (Role.ASSISTANT, Role.ABORTED)
        rows += 2 + item.text.count("\n") + len(item.text) // width if whole else _ROWS_A_CALL
    return 0


def _call(call: ShownCall, result: Shown, width: int) -> Iterator[Text]:
    yield calls.call(call.name, call.arguments, width)
    if not result.failed:
        yield from diffs.asked_for(call.name, calls.parsed(call.arguments) or {}, width)
    yield from calls.result(call.name, result.text, width, failed=result.failed)


def _entry(item: Shown, width: int, colour: bool) -> Iterator[Text]:
    match item.role:
        case Role.USER:
            yield from messages.said(item.typed or item.text, width)
            if item.images:
                yield styled(f"  with {counted(len(item.images), 'image')}", FAINT)
        case Role.ASSISTANT:
            yield from _reply(item.text, width, colour)
        case Role.ABORTED:
            yield from _reply(item.text, width, colour)
            yield from messages.warning(messages.ABORTED, width)
        case Role.SHELL:
            yield from messages.command(item.typed, width)
            yield from calls.result("bash", item.text, width, failed=item.failed)
        case Role.ERROR:
            yield from messages.error(item.text, width)
        case Role.COMPACTION:
            yield cut(styled(f"! compacted by {one_line(item.typed)}: {one_line(item.text, width)}", WARNING), width)
        case _:
            yield cut(styled(f"note: {one_line(calls.unwrapped(item.text), width)}", FAINT), width)


def _reply(text: str, width: int, colour: bool) -> Iterator[Text]:
    stream = MarkdownStream(lambda: width, colour)
    end = "\n".join(text[-_ROWS * width * 2 :].split("\n")[-_ROWS * 2 :])
    if skipped := len(text) - len(end):
        stream.skip(text[: text.rfind("\n", 0, skipped) + 1])
        yield from messages.note(f"… {counted(skipped, 'character')} of this reply above. /export has them.", width)
    yield from stream.feed(end)
    yield from stream.close()
