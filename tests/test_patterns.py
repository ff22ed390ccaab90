"""Regular expressions must mean the same on every Python that Pepe supports."""

import importlib
import re
from re import _parser

import pytest

from support.rig import ROOT

FOLDERS = ("cli", "protocol", "sandbox", "supervisor", "workers")
SAFE = (_parser.ATOMIC_GROUP, _parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)


def is_misread(part):
    """Before 3.11.5, a possessive repeat keeps what its last, failed round consumed, unless the round is atomic.

    Debian 12 has 3.11.2. See https://github.com/python/cpython/issues/106052.
    """
    if not isinstance(part, _parser.SubPattern | tuple | list):
        return False
    if len(part) == 2 and part[0] is _parser.POSSESSIVE_REPEAT:
        body = part[1][2]
        if len(body) != 1 or body[0][0] not in SAFE:
            return True
    return any(map(is_misread, part))


@pytest.mark.parametrize(
    ("pattern", "misread"),
    [("(?:ab?c)*+", True), ("x(y|(?=(?:a|bc)?+))", True), ("(?>ab?c)*+", False), (r"[ab]++\s*+(?:ab)*", False)],
)
def test_a_possessive_repeat_of_a_plain_group_is_found(pattern, misread):
    assert is_misread(_parser.parse(pattern)) is misread


def test_no_pattern_is_one_that_an_early_python_misreads():
    patterns = set()
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        if re.search(r"[*+?}]\+", text := path.read_text()) and "\nimport re\n" in text:
            module = importlib.import_module(".".join(["pepe", *path.relative_to(ROOT).with_suffix("").parts]))
            patterns |= {value for value in vars(module).values() if isinstance(value, re.Pattern)}
    assert len(patterns) > 20
    assert [found.pattern for found in patterns if is_misread(_parser.parse(found.pattern, found.flags))] == []
