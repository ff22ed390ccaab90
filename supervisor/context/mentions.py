"""The words of a message that start with `@`, and the paths that they may mean."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pepe.protocol.errors import suggest
from pepe.sandbox.folder import PATH_BYTES

# Code is matched first, to pass over it: `curl -d @body.json` is no request for that file.
_MENTION = re.compile(
    r"""```.*?```|`[^`\n]*`
    |(?<![^\s(\[{"'“«¿¡,])@(?:
        "(?P<double>[^"\x00-\x1f]+)"|'(?P<single>[^'\x00-\x1f]+)'|(?P<bare>(?>\\[^\x00-\x1f]|(?!,@)[^\x00-\x20])++)
    )""",
    re.VERBOSE | re.DOTALL,
)
_TAIL = re.compile(r"""(?:[.,;:!?)\]}>"'*”»…。、\uff0c\uff1f]|['\u2019]s|:\d{1,9}(?:[-:]\d{1,9})?)\Z""")
_TAILS = 6
_FILE_SUFFIX = re.compile(
    r"\.(?:c|cpp|css|csv|gif|go|h|html|java|jpe?g|jsx?|json|log|md|pdf|png|py|rb|rs|sh|sql|toml|tsx?|txt|webp|xml|ya?ml)\Z",
    re.IGNORECASE,
)
_NEIGHBOURS = 2000


@dataclass(frozen=True)
class Mention:
    """`readings` go from the whole word down to the word without what a sentence puts after it."""

    readings: tuple[str, ...]
    quoted: bool = False

    @property
    def name(self) -> str:
        return self.readings[-1]

    def path(self, folder: Path | None) -> Path | None:
        """The first reading at which there is something, be it only a broken link."""
        paths = (located(reading, folder) for reading in self.readings)
        return next((path for path in paths if path and os.path.lexists(path)), None)

    def looks_like_a_path(self, folder: Path | None) -> bool:
        """Unlike `@bob`, `@scope/package` and `@app.route`."""
        if self.quoted or self.name.startswith(("/", "./", "../", "~/")) or _FILE_SUFFIX.search(self.name):
            return True
        first, slash, _ = self.name.partition("/")
        return bool(slash and folder and os.path.isdir(folder / first))


def mentions(text: str) -> list[Mention]:
    """In order, each once."""
    found = []
    for match in _MENTION.finditer(text):
        if len(match[0]) > PATH_BYTES:
            continue
        if name := match["double"] or match["single"]:
            found.append(Mention((name,), quoted=True))
        elif match["bare"] and (readings := _readings(re.sub(r"\\(.)", r"\1", match["bare"]))):
            found.append(Mention(readings))
    return list(dict.fromkeys(found))


def located(name: str, folder: Path | None) -> Path | None:
    """None for a relative name when there is no working folder."""
    path = Path(os.path.expanduser(name))
    return path if path.is_absolute() else folder / path if folder else None


def nearest(name: str, folder: Path | None) -> str:
    """As `suggest`, among the files beside one that is not there."""
    above, last = os.path.split(name)
    if directory := located(above, folder):
        with suppress(OSError, ValueError), os.scandir(directory) as scan:
            return suggest(last, [entry.name for entry in islice(scan, _NEIGHBOURS)])
    return ""


def _readings(word: str) -> tuple[str, ...]:
    readings = [word]
    while len(readings) <= _TAILS and (tail := _TAIL.search(readings[-1], max(0, len(readings[-1]) - 20))):
        readings.append(readings[-1][: tail.start()])
    return tuple(readings) if readings[-1] else ()
