"""A template's arguments, and putting them in the places that it names."""

import re
from dataclasses import dataclass

from pepe.protocol.errors import UsageError
from pepe.protocol.limits import MIB

EXPANDED_CHARACTERS = 10 * MIB

# A quote groups only around whole words, so an apostrophe is a letter like any other. `@` keeps its own quoting.
_WORD = re.compile(
    r"""(?P<gap>\s*+)(?:
        "(?P<double>[^"]*+)"(?!\S)
        |'(?P<single>(?>[^']|(?<=\w)'(?=\w))*+)'(?!\S)
        |“(?P<curly>[^“”]*+)”(?!\S)
        |(?P<plain>@(?:"[^"\n]*+"|'[^'\n]*+'|(?>\\\ |\S)*+)\S*|\S+)
    )""",
    re.VERBOSE,
)
_PLACE = re.compile(
    r"""(?P<escape>\\)?\$(?:
        (?P<number>[1-9])(?![0-9])|(?P<verbatim>ARGUMENTS)\b|@|\{@:(?P<start>[0-9]{1,9})(?::(?P<length>[0-9]{1,9}))?\}
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Word:
    """`gap` is the space before it, kept so that pasted lines stay lines."""

    gap: str
    value: str
    typed: str


def fill(body: str, arguments: str) -> str:
    """In one pass, so that no value is expanded again. Arguments that no place takes follow the text."""
    arguments = arguments.strip()
    words = [_word(found) for found in _WORD.finditer(arguments)]
    unused, size = dict(enumerate(words)), len(body)

    def value(place: re.Match[str]) -> str:
        nonlocal size
        if place["escape"]:
            return place[0][1:]
        taken = _taken(place)
        for index in range(len(words))[taken]:
            unused.pop(index, None)
        chosen = words[taken]
        text = "".join(word.gap + word.value for word in chosen)[len(chosen[0].gap) :] if chosen else ""
        text = arguments if place["verbatim"] else text
        # `@$1` names one file, whatever is in its name.
        if body.endswith("@", 0, place.start()) and len(chosen) == 1 and " " in text and text[0] not in "@\"'":
            text = f'"{text}"'
        if (size := size + len(text)) > EXPANDED_CHARACTERS:
            raise UsageError(f"With these arguments the template is over {EXPANDED_CHARACTERS:,} characters long.")
        return text

    filled = _PLACE.sub(value, body)
    rest = "".join(word.gap + word.typed for word in unused.values()).strip()
    return f"{filled}\n\n{rest}" if rest else filled


def _word(found: re.Match[str]) -> _Word:
    assert found.lastgroup
    return _Word(found["gap"], found[found.lastgroup], found[0][len(found["gap"]) :])


def _taken(place: re.Match[str]) -> slice:
    start = max(int(place["number"] or place["start"] or 1), 1) - 1
    length = "1" if place["number"] else place["length"]
    return slice(start, None if length is None else start + int(length))
