"""Text for WhatsApp, whose marks have no escape. What could be taken for markup goes in monospace, where none acts."""

import itertools
import re

from pepe.supervisor.platforms.styled import Style, Styled

_FENCE = "```"
_MARKS = {Style.BOLD: "*", Style.ITALIC: "_", Style.STRIKE: "~"}
_LINE_MARK = re.compile(r"^[ \t]*([-*>])[ \t]", re.MULTILINE)
# With a zero-width space in these places, no backtick of the text can be part of a fence.
_BY_A_FENCE = re.compile(r"\A(?=`)|(?<=`)(?=`|\Z)")
_GAP = "\u200b"


def literal(piece: Styled) -> str:
    """All or nothing, with no guess at where a client lets a mark begin: a permission prompt depends on it."""
    text = piece.text
    risky = "`" in text or _LINE_MARK.search(text) or any(text.count(mark) > 1 for mark in _MARKS.values())
    return _fenced(text) if risky else text


def formatted(piece: Styled) -> str:
    text = piece.text
    styles = [{span.style for span in spans} for run, spans in piece.runs() for _ in run]
    fixed = [Style.CODE in over or Style.BLOCK in over for over in styles]
    marks = [""] * (len(text) + 1)
    for line in re.finditer(r"[^\n]+", text):
        start, end = line.span()
        in_block = fixed[start] and start > 0 and fixed[start - 1]
        for first, last in _mistakable(line[0]):
            fixed[start + first : start + last] = [True] * (last - first)
        if Style.QUOTE in styles[start] and Style.BLOCK not in styles[start] and not in_block:
            marks[start] += "> "
        bare = {text[at] for at in range(start, end) if not fixed[at]}
        pairs = []
        for style, mark in _MARKS.items():
            over = [mark not in bare and style in styles[at] and not fixed[at] for at in range(start, end)]
            for first, last in _stretches(line[0], over):
                # A mark acts only at the edge of a word, and stays in sight anywhere else.
                edges = [at for at in (start + first - 1, start + last) if start <= at < end]
                if not any(text[at].isalnum() or fixed[at] for at in edges):
                    pairs.append((start + first, start + last, mark))
        for first, last, mark in sorted(pairs, key=lambda pair: (pair[0], -pair[1])):
            marks[first], marks[last] = marks[first] + mark, mark + marks[last]
    parts = []
    for is_fixed, group in itertools.groupby(range(len(text)), key=fixed.__getitem__):
        places = list(group)
        if is_fixed:
            parts.append(marks[places[0]] + _fenced(text[places[0] : places[-1] + 1]))
        else:
            parts += [marks[at] + text[at] for at in places]
    return "".join(parts) + marks[-1]


def _fenced(text: str) -> str:
    return f"{_FENCE}{_BY_A_FENCE.sub(_GAP, text)}{_FENCE}" if text.strip() else text


def _mistakable(line: str) -> list[tuple[int, int]]:
    """The words with a mark that a client might act on. Inside a word, as in a_b_c, it does not."""
    twice = "".join(mark for mark in _MARKS.values() if line.count(mark) > 1)
    risky = re.compile(rf"`|(?<![^\W_])[{twice}]|[{twice}](?![^\W_])" if twice else "`")
    words = [word for word in re.finditer(r"\S+", line) if risky.search(word[0])]
    leading = _LINE_MARK.match(line)
    return [word.span() for word in words] + ([leading.span(1)] if leading else [])


def _stretches(line: str, over: list[bool]) -> list[tuple[int, int]]:
    """Where `over` holds, without the spaces at either end."""
    found = []
    for holds, group in itertools.groupby(range(len(line)), key=over.__getitem__):
        if holds and (places := [at for at in group if not line[at].isspace()]):
            found.append((places[0], places[-1] + 1))
    return found
