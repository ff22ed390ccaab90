"""Telling a verifier its words, and reading which one it chose. In doubt there is no verdict."""

import re
from collections.abc import Collection

WORD = re.compile(r"[^\W_](?:[\w-]{0,62}[^\W_])?")
_LABEL = re.compile(
    r"(?:(?:my|the|final|overall) ){0,2}(?:verdict|decision|result|answer)(?: is\W+|[\s*_`]*[:=\u2013\u2014-])"
)
_LONGEST_LINE = 200
# What dresses a word up. A tilde, which strikes it out, is not among them.
_BEFORE = " \t*_`#>-+\"'([<\u201c\u2018\u00ab\u2022\u2705\u274c\u2714\ufe0f"
_AFTER = " \t*_`#\"')]>.!?:;,\u201d\u2019\u00bb\u3002\u2705\u274c\u2714\ufe0f"


def instruction(words: Collection[str]) -> str:
    """To follow the verifier's prompt."""
    return f"Give your reasons first. Then end with a line that holds exactly one of these words: {', '.join(words)}."


def reminder(words: Collection[str]) -> str:
    """For a reply from which no verdict could be read."""
    return f"Your reply did not end with one verdict. Answer with exactly one of these words: {', '.join(words)}."


def read(reply: str, words: Collection[str]) -> str | None:
    """The word that is alone on the last line, unless the lines that close the reply name different ones."""
    by_folded = {word.casefold(): word for word in words}
    found = None
    for line in reversed(reply.splitlines()):
        if not line.strip(" \t`-*_="):
            continue
        word = _word_of(line, by_folded)
        if word is None:
            break
        if found not in (None, word):
            return None
        found = word
    return found


def _word_of(line: str, by_folded: dict[str, str]) -> str | None:
    if len(line := line.strip()) > _LONGEST_LINE or "[ ]" in line:
        return None
    bare = line.casefold().lstrip(_BEFORE).rstrip(_AFTER)
    if bare not in by_folded and (label := _LABEL.match(bare)):
        bare = bare[label.end() :].lstrip(_BEFORE)
    return by_folded.get(bare)
