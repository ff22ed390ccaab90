"""The rows of the live region, each cut to the terminal's width."""

from collections.abc import Sequence

from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.utils import get_cwidth

from pepe.cli.console.completion import Completions
from pepe.cli.console.drawing.ink import clean
from pepe.cli.console.menu import Menu, Prompt
from pepe.cli.console.screen import Status
from pepe.protocol.text import one_line
from pepe.supervisor.sessions.queue import Delivery, Queued

Row = StyleAndTextTuples

DIM, ACCENT, CHOSEN, WARNING = "dim", "ansicyan", "ansicyan bold", "ansimagenta"
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_GAP = " · "
_QUEUED_ROWS = 3
_NEARLY_FULL = 0.8


def _flat(text: str) -> str:
    return clean(text).replace("\n", " ").replace("\t", " ")


def _head(text: str, width: int) -> str:
    used = 0
    for at, character in enumerate(text):
        if (used := used + get_cwidth(character)) > width:
            return text[:at]
    return text


def fit(text: str, width: int) -> str:
    """Any text as one safe row of at most `width` cells."""
    text = _flat(text[: max(0, width) * 4 + 1])
    return text if _head(text, width) == text else _head(text, width - 1) + "…" * (width > 0)


def _wrapped(text: str, width: int) -> list[str]:
    text, rows = _flat(text), []
    while (row := _head(text, max(2, width))) != text:
        rows.append(row[: row.rfind(" ") + 1] or row)
        text = text[len(rows[-1]) :]
    return [*rows, text]


def _count(tokens: int) -> str:
    if tokens < 1000:
        return str(tokens)
    size, unit = (tokens / 1000, "k") if tokens < 999_500 else (tokens / 1_000_000, "M")
    return f"{size:.{1 if size < 10 else 0}f}".removesuffix(".0") + unit


def status(now: Status, width: int) -> Row:
    """As room runs out the session goes, then the agent, then the longer wordings, then the end of the model's name."""
    share = now.tokens / now.window if now.window else 0
    used = f"{share:.0%}" if now.window else _count(now.tokens)
    fullness = WARNING if share >= _NEARLY_FULL else DIM
    model, agent, cost = (ACCENT, now.model), (DIM, now.agent), (DIM, now.cost)
    context = (fullness, f"context {used} of {_count(now.window)}" if now.window else f"context {used}")
    exposure = WARNING if now.sandbox == "host" else DIM
    core = [model, context, cost, (exposure, now.sandbox and f"sandbox {now.sandbox}")]
    brief = [(fullness, used), cost, (exposure, now.sandbox)]
    room = width - sum(get_cwidth(_flat(text) + _GAP) for _, text in brief if text)
    for parts in (
        [agent, *core, (DIM, f"session {now.session}")],
        [agent, *core],
        core,
        [(ACCENT, fit(now.model, max(8, room))), *brief],
    ):
        shown = [(style, _flat(text)) for style, text in parts if text]
        if get_cwidth(_GAP.join(text for _, text in shown)) <= width:
            pieces: Row = [piece for part in shown for piece in ((DIM, _GAP), part)]
            return pieces[1:]
    return [(DIM, fit(_GAP.join(text for _, text in shown), width))]


def activity(doing: str, seconds: float, width: int) -> Row:
    minutes, rest = divmod(int(seconds), 60)
    after = f"{_GAP}{minutes}m {rest:02}s" if minutes else f"{_GAP}{rest}s"
    if width >= 50:
        after += f"{_GAP}Esc aborts"
    frame = _SPINNER[int(seconds * 10) % len(_SPINNER)]
    return [(ACCENT, frame + " "), ("", fit(doing or "Working", width - 2 - len(after))), (DIM, after)]


def queue(waiting: Sequence[Queued], width: int) -> list[Row]:
    rows: list[Row] = []
    for queued in sorted(waiting, key=lambda queued: queued.delivery is not Delivery.STEER)[:_QUEUED_ROWS]:
        kind = "  steering: " if queued.delivery is Delivery.STEER else "  follow-up: "
        rows.append([(ACCENT, kind), ("", fit(one_line(queued.said.shown, width), width - len(kind)))])
    if waiting:
        more = f"and {len(waiting) - len(rows)} more{_GAP}" if len(waiting) > len(rows) else ""
        rows.append([(DIM, fit(f"  {more}Alt+Up or /dequeue to edit", width))])
    return rows


def _around(at: int, count: int, height: int) -> range:
    first = max(0, min(at - height // 2, count - height))
    return range(first, min(count, first + height))


def completions(found: Completions, width: int, height: int) -> list[Row]:
    places = _around(found.index or 0, len(found.options), height)
    labels = [fit(found.options[place].label, width - 2) for place in places]
    column = max(map(get_cwidth, labels)) + 2
    rows: list[Row] = []
    for place, label in zip(places, labels, strict=True):
        lead = (CHOSEN, "→ " + label) if place == found.index else ("", "  " + label)
        description = fit(found.options[place].description, width - 2 - column)
        rows.append([lead, (DIM, " " * (column - get_cwidth(label)) + description)])
    more = f"{_GAP}{len(found.options)} in all" if len(found.options) > len(rows) else ""
    return [*rows, [(DIM, fit(f"  Tab completes{_GAP}↑↓ choose{more}", width))]]


def menu(shown: Menu, width: int, most: int) -> list[Row]:
    """A prompt's choices are wrapped, since the end of one may matter. The rows of a list are cut."""
    at, digits = shown.at or 0, len(str(len(shown.labels)))
    room, height = width - digits - 4, max(1, most - 1)
    rows: list[Row] = []
    highlighted = 0
    for place in range(len(shown.rows)) if isinstance(shown, Prompt) else _around(at, len(shown.rows), height):
        index = shown.rows[place]
        chosen = place == shown.at
        highlighted = len(rows) if chosen else highlighted
        lead = f"{'→' if chosen else ' '} {index + 1:>{digits}}. "
        label = shown.labels[index]
        for line in _wrapped(label, room) if isinstance(shown, Prompt) else [fit(label, room)]:
            rows.append([(CHOSEN if chosen else "" if shown.ready else DIM, lead + line)])
            lead = " " * len(lead)
    after = f"  {at + 1}/{len(shown.rows)}" if len(shown.rows) > height else ""
    after += f"  filter: {_flat(shown.filter)}" if shown.filter else ""
    heading: Row = [("bold", fit(shown.heading, max(12, width - get_cwidth(after)))), (DIM, after)]
    visible = [rows[row] for row in _around(highlighted, len(rows), height)]
    return [heading, *(visible or [[(DIM, "  Nothing matches.")]])][-max(1, most) :]
