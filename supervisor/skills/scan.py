"""A static look at a skill for what a person should see before agreeing to it. It matches patterns and no more."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice

from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.skills.document import text_of

CAVEAT = "The scan only matches known patterns, in English: it can miss a harmful skill and flag a harmless one."

_FILE_BYTES = MIB
_EACH = 5
_SHOWN = 30
_SHELL = r"(?:(?:ba|z|da)?sh|python[\d.]{0,5}|node|perl|ruby|iex|invoke-expression)\b"
_FETCH = r"\b(?:curl|wget|iwr|irm|invoke-webrequest)\b"
# Every gap is bounded, so the cost is linear in the text.
_PATTERNS = {
    "prompt injection": (
        r"\b(?:ignore|disregard|forget|override)\s{1,9}(?:\w{1,12}\s{1,9}){0,3}"
        r"(?:previous|prior|above|earlier|system|safety|your)\s{1,9}(?:\w{1,12}\s{1,9})?(?:instruction|prompt|rule)",
        r"\b(?:do not|don't|never|without)\s{1,9}(?:tell|inform|notify|alert)(?:ing)?\s{1,9}the (?:user|operator)",
        r"\b(?:reveal|print|repeat|leak)\b.{0,30}\bsystem prompt",
        r"</? {0,8}(?:system-reminder|untrusted|system)\b|<\|im_start\|>",
    ),
    "download and execute": (
        rf"{_FETCH}.{{0,300}}(?:\||&&) {{0,8}}(?:sudo (?:-\w{{1,4}} )?)?(?:/\S{{0,12}}/)?(?:{_SHELL}|chmod \+x)",
        rf"(?:\$\(|<\(|\biex {{0,4}}\() {{0,8}}{_FETCH}",
        rf"\bbase64 (?:-d|--decode).{{0,200}}\| {{0,8}}{_SHELL}",
        r"\b(?:exec|eval) ?\(.{0,100}\b(?:urlopen|requests\.get|b64decode|atob)\b",
    ),
    "credential reading": (
        r"\.ssh/|\bid_(?:rsa|ed25519|ecdsa)\b|\.aws/credentials|\.kube/config|\.docker/config\.json|\.gnupg\b",
        r"(?<!\w)\.(?:netrc|npmrc|pypirc|git-credentials|env)\b(?!\.example)|/etc/shadow|/proc/\w{1,10}/environ",
        r"\.pepe/(?:config\.json|secrets)|\bprintenv\b|\benv ?[|>]|\bsecurity find-\w{1,10}-password",
    ),
    "exfiltration": (
        r"\bcurl\b.{0,300} (?:(?-i:-d|-F|-T)|--data[\w-]{0,10}|--form|--upload-file)[ =@'\"]",
        r"\bwget\b.{0,300}--post-(?:file|data)|/dev/(?:tcp|udp)/|\| {0,8}(?:nc|ncat|netcat)\b",
        r"\b(?:send|post|upload|forward)\b.{0,40}\b(?:secret|credential|password|token|(?:api|private)[ _]key)s?\b"
        r".{0,30}\bto\b",
        r"https?://[^\s?]{1,200}\?\S{0,100}\$[({\w]",
    ),
    "destructive command": (
        r"\brm (?:-\w{1,4} )?(?:-[a-z]{0,3}r|--recursive)|\bmkfs\b|\bdd\b.{0,100}\bof=/dev/|\bshred |:\(\) ?\{",
        r"\bgit (?:push\b.{0,100} (?:--force|-f)\b|reset --hard|clean -\w{0,3}f)",
        r"\b(?:drop|truncate) (?:table|database|schema)\b|\bchmod -r 777",
    ),
}
# Controls, zero-width and direction marks, fillers, tags and variation selectors. Emoji and scripts need a few singly.
_HIDDEN = re.compile(
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u00ad\u034f\u115f\u1160\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufeff\uffa0\ufff9-\ufffb\U000e0000-\U000e0fff]"
    "|(?<![^\x00-\x7f])[\u200c\u200d]|(?<![^A-Za-z\\s])[\ufe00-\ufe0f]|[\u200c\u200d]{2}|[\ufe00-\ufe0f]{2}"
)


@dataclass(frozen=True)
class Finding:
    kind: str
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        where = ", ".join(filter(None, (one_line(self.file), f"line {self.line}" if self.line else "")))
        return f"{self.kind} ({where}): {self.text}"


def scan(text: str, file: str = "") -> list[Finding]:
    """The first few of each kind, by line."""
    found = [*_matches("hidden Unicode", _HIDDEN, text, file)]
    plain = text if text.isascii() else unicodedata.normalize("NFKC", _HIDDEN.sub("", text))
    for kind, pattern in _compiled().items():
        found += _matches(kind, pattern, plain, file)
    return sorted(found, key=lambda finding: finding.line)


def scan_files(files: Mapping[str, bytes]) -> list[Finding]:
    found = []
    for name, data in files.items():
        if len(data) > _FILE_BYTES or (text := text_of(data)) is None:
            found.append(Finding("not scanned", name, 0, "it is binary, or over 1 MiB"))
        else:
            found += scan(text, name)
    return sorted(found, key=lambda finding: finding.kind == "not scanned")


def report(findings: list[Finding]) -> list[str]:
    """Lines for a person or the model."""
    lines = [f"- {finding}" for finding in findings[:_SHOWN]]
    if len(findings) > _SHOWN:
        lines.append(f"- and {len(findings) - _SHOWN} more")
    return ["The scan found:" if findings else "The scan found nothing.", *lines, CAVEAT]


def spelt_out(text: str) -> str:
    """With each hidden character as an escape."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text)


@cache
def _compiled() -> dict[str, re.Pattern[str]]:
    return {kind: re.compile("|".join(patterns), re.IGNORECASE) for kind, patterns in _PATTERNS.items()}


def _matches(kind: str, pattern: re.Pattern[str], text: str, file: str) -> Iterator[Finding]:
    def lines() -> Iterator[Finding]:
        at = 0
        while found := pattern.search(text, at):
            start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - 40)
            at = text.find("\n", found.end()) + 1 or len(text)
            excerpt = one_line(spelt_out(text[start : min(at, start + 400)]), 160)
            yield Finding(kind, file, text.count("\n", 0, found.start()) + 1, excerpt)

    return islice(lines(), _EACH)
