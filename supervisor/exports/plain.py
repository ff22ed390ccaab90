"""A transcript as lines for a terminal. What others wrote is indented, so that it cannot pass for a heading."""

from collections.abc import Callable, Iterator

from pepe.protocol.text import one_line
from pepe.supervisor.exports.transcript import LABELS, Transcript, arguments_of, gist, steps
from pepe.supervisor.sessions.tree import Role, Shown

_DEEPEST = 12


def branch(transcript: Transcript, moment: Callable[[float], str]) -> Iterator[str]:
    for step in steps(transcript.main):
        item = step.item
        yield f"\n#{item.id} {LABELS[item.role]}, {moment(item.at)}"
        if item.role is Role.SHELL:
            yield _behind("  ! ", item.typed)
        if item.role is Role.USER and item.typed != item.text:
            yield from (_behind("  ", item.typed), "  sent as:", _behind("    | ", item.text))
        elif item.text:
            yield _behind("    | " if item.role in (Role.SHELL, Role.TOOL) else "  ", item.text)
        for url in item.images:
            yield f"  [image: {one_line(url.partition(';base64,')[0])}]"
        for call, result in step.calls:
            yield f"  > {one_line(call.name)}{' (no result)' if result is None else ' (failed)' * result.failed}"
            for name, value in arguments_of(call):
                yield "    " + (f"{name}: {value}" if name else value).rstrip("\n").replace("\n", "\n      ")
            if result and result.text:
                yield _behind("    | ", result.text)


def outline(transcript: Transcript) -> Iterator[str]:
    """A line for each entry. The main branch runs down the left, and each side branch hangs where it leaves."""
    main = {item.id for item in transcript.main}
    pending: list[tuple[int, int, bool]] = []

    def push(parent: int | None, depth: int) -> None:
        children = transcript.children(parent)
        # Off the main branch the newest child goes straight on, so that many retries do not drift to the right.
        onward = [child for child in children if child in main] if depth == 0 else children[-1:]
        pending.extend((child, depth, False) for child in onward)
        pending.extend((child, depth + 1, True) for child in reversed(children) if child not in onward)

    push(None, 0)
    while pending:
        id_, depth, first = pending.pop()
        rails = "|  " * (min(depth, _DEEPEST) - 1) + ("+- " if first else "|  ") if depth else "* "
        item = transcript.entry(id_)
        yield f"{rails}{id_} {item.role}: {_gist(item)}".rstrip()
        push(id_, depth)


def _gist(item: Shown) -> str:
    text = item.typed if item.role in (Role.USER, Role.SHELL) else item.text
    return one_line(" ".join([text[:500], *(f"> {call.name} {gist(call)}" for call in item.calls[:5])]), 56)


def _behind(mark: str, text: str) -> str:
    return "\n".join((mark + line).rstrip(" ") for line in text.rstrip("\r\n").replace("\r\n", "\n").split("\n"))
