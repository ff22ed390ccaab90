"""The text of a `SKILL.md`: YAML frontmatter, if it has any, and then the instructions."""

import json
import re
import unicodedata
from dataclasses import dataclass

from pepe.protocol.encoding import decode, sniff
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line

ENTRY = "SKILL.md"
ENTRY_BYTES = 256 * 1024
NAME_RULE = "a name has up to 64 lowercase letters, digits, '-' and '_', and starts and ends with a letter or digit"

_FRONTMATTER_CHARACTERS = 16 * 1024
_BRACKETS = 300
_DESCRIPTION_CHARACTERS = 1024
_SUMMARY_CHARACTERS = 120
_NAME = re.compile(r"[a-z0-9]([a-z0-9_-]{0,62}[a-z0-9])?")
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*$", re.MULTILINE)
_UNQUOTED = re.compile(r"""^([\w-]+):[ \t]+([^\s"'|>].*(?:\n[ \t]+\S.*)*)""", re.MULTILINE)
_HIDING = "disable-model-invocation"
_FLAGS = {**dict.fromkeys(("true", "yes", "on"), True), **dict.fromkeys(("false", "no", "off", ""), False)}


class InvalidSkill(UsageError):
    """The message is the cause, as a clause."""


class _NotYaml(InvalidSkill):
    pass


@dataclass(frozen=True)
class Document:
    """`name` is the one that the frontmatter declares, or "". A `hidden` skill is not offered to the model."""

    name: str
    description: str
    hidden: bool
    body: str


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def text_of(data: bytes) -> str | None:
    """With LF line ends. None for a binary file."""
    return decode(data).replace("\r\n", "\n").replace("\r", "\n") if sniff(data) else None


def parse(data: bytes) -> Document:
    """Raises InvalidSkill."""
    if len(data) > ENTRY_BYTES:
        raise InvalidSkill(f"it is over {ENTRY_BYTES // 1024} KiB; move some of it to supporting files")
    if (text := text_of(data)) is None:
        raise InvalidSkill("it is not text")
    fields, body = _split(text.strip())
    description = _flat(fields.get("description", ""), _DESCRIPTION_CHARACTERS)
    description = description or _flat(body.partition("\n")[0], _SUMMARY_CHARACTERS)
    if not description:
        raise InvalidSkill("it has no description and no instructions")
    if (hidden := _FLAGS.get(fields.get(_HIDING, "").lower())) is None:
        raise InvalidSkill(f"its {_HIDING} must be true or false")
    return Document(fields.get("name", ""), description, hidden, body)


def _flat(text: str, limit: int) -> str:
    """One line, and nothing in it that a reader could not see."""
    line = one_line(text, limit)
    if line.isprintable():
        return line
    # Emoji and some scripts need the two joiners.
    return "".join(c for c in line if c in "\u200c\u200d" or unicodedata.category(c) not in ("Cc", "Cf", "Cs"))


def _split(text: str) -> tuple[dict[str, str], str]:
    first, _, rest = text.partition("\n")
    if first.rstrip() != "---":
        return {}, text
    if not (closing := _CLOSING.search(rest)):
        raise InvalidSkill("its frontmatter has no closing --- line")
    if closing.start() > _FRONTMATTER_CHARACTERS:
        raise InvalidSkill(f"its frontmatter is over {_FRONTMATTER_CHARACTERS:,} characters")
    # Text copied from a web page has no-break spaces.
    frontmatter, body = rest[: closing.start()].replace("\xa0", " "), rest[closing.end() :].strip()
    try:
        return _fields(frontmatter), body
    except _NotYaml:
        # Many skills in the wild hold `description: Use when: ...`, which is not YAML.
        return _fields(_UNQUOTED.sub(_quoted, frontmatter)), body


def _quoted(found: re.Match[str]) -> str:
    if found[1] == _HIDING:
        return found[0]
    # As many lines as before, so that an error still names the right one.
    return f"{found[1]}: {json.dumps(' '.join(found[2].split()), ensure_ascii=False)}" + "\n" * found[2].count("\n")


def _fields(frontmatter: str) -> dict[str, str]:
    import yaml

    # PyYAML takes seconds over a few thousand open brackets.
    if frontmatter.count("[") + frontmatter.count("{") > _BRACKETS:
        raise InvalidSkill(f"its frontmatter has over {_BRACKETS} opening brackets")
    try:
        # Nodes only: no tag builds an object, and no alias or merge is expanded.
        root = yaml.compose(frontmatter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 2}" if error.problem_mark else ""
        raise _NotYaml(f"its frontmatter is not YAML{where}: {one_line(error.problem or '')}") from None
    except yaml.reader.ReaderError as error:
        line = frontmatter.count("\n", 0, error.position) + 2
        raise InvalidSkill(f"its line {line} has the invisible character U+{error.character:04X}; remove it") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise InvalidSkill("its frontmatter is nested too deeply, or holds a character that YAML forbids") from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InvalidSkill("its frontmatter must be lines of `key: value`")
    fields = {}
    for key, value in root.value if root else ():
        if key.value in ("name", "description", _HIDING):
            if not isinstance(value, yaml.ScalarNode):
                raise InvalidSkill(f"its {key.value} must be one value, not a list or a map")
            fields[key.value] = value.value.strip()
    return fields
