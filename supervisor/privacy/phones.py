"""Phone numbers. A run of digits is one if it could be dialled and is written as one, or a word says so."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import phonenumbers
import regex
from phonenumbers import PhoneNumber, PhoneNumberFormat, ValidationResult

from pepe.supervisor.privacy.shapes import FRACTION, Found, announcer, digits_of, scan
from pepe.supervisor.privacy.vault import Value

_WORDS = (
    r"(?:tele|cell)?phones?|tel|t[eé]l[eé](?:f[oó]n[eo]?|m[oó]vel|phone)|telefoon|mobile?|m[oó]vil|cell?|cel+ular"
    r"|fone|fax|whats(?:app)?|zap|wa\.me|sms|call|text me|dial|contac?to?|lig(?:ue|ar?)|ll[aá]ma(?:me|r)?|handy"
)
_GAP = r"(?: ?[-/] ?|[. ]|[ .-]?\(|\)[ .-]?)"
_RUN = rf"[0-9]{{1,15}}+(?:{_GAP}[0-9]{{1,12}}+){{0,7}}"
_INTERNATIONAL = regex.compile(rf"(?<![0-9])(?:\(?\+ ?\(?|(?<![A-Za-z]|[0-9][ .,:/-])00)(?=[1-9]){_RUN}")
# It may follow another number and a slash, or stand hard against a word that names it.
_START = rf"(?:(?<![A-Za-z0-9+]|[0-9][.:/-])|(?<=[ .-][0-9]{{3,4}}/|(?<![A-Za-z0-9])(?i:{_WORDS})))"
_NATIONAL = regex.compile(rf"(?=\(?[0-9])(?=(?:[ ()./-]{{0,3}}[0-9]){{8}}){_START}\(?{_RUN}")
_GROUP = regex.compile(r"[0-9]+")
_END = regex.compile(rf"(?=(?i:ext)\.? ?[0-9])|(?![A-Za-wyz0-9]|x[^0-9]|[:-][0-9]|{FRACTION})")
_DATE = regex.compile(r"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d\b|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d\b")
_WITHIN_A_ROW = regex.compile(r"(?<=[0-9] )[0-9]++(?![.-][0-9])")
_NORTH_AMERICAN = regex.compile(r"(?:1[ -])?(?:\([2-9]\d\d\) ?|[2-9]\d\d-)\d{3}-\d{4}")
_SPACED = regex.compile(r"[0-9][ ()-]")
_ARITHMETIC = regex.compile(r"\+ |\+(?!1\.[0-9]{10}$)[0-9]+\.[0-9]{5}")
_SIGNED_FIGURES = regex.compile(r"(?: -[0-9]+){2}")
_DIGITS = range(8, 18)
_NATIONAL_DIGITS = range(9, 14)


def international(text: str) -> Iterator[Found]:
    announced = announcer(_WORDS, text)

    def accept(candidate: regex.Match[str]) -> Found | None:
        for written in _beginnings(candidate):
            digits, plus = digits_of(written), "+" in written
            number = _parsed("+" + (written.partition("+")[2] if plus else written[2:]), None)
            if number is None or phonenumbers.is_possible_number_with_reason(number) != ValidationResult.IS_POSSIBLE:
                continue
            if _SIGNED_FIGURES.search(written) and not announced(candidate.start()):
                continue
            spaced = bool(_SPACED.search(written))
            if announced(candidate.start()) or (plus and spaced and "." not in written):
                return _found(candidate, written, number)
            # With 00 and no gaps it is an id that was padded.
            if not _ARITHMETIC.match(written) and (plus or written != digits) and phonenumbers.is_valid_number(number):
                return _found(candidate, written, number)
        return None

    return scan(_INTERNATIONAL, text, accept)


def national(regions: Sequence[str], text: str) -> Iterator[Found]:
    announced, last_end = announcer(_WORDS, text), -2

    def accept(candidate: regex.Match[str]) -> Found | None:
        nonlocal last_end
        start = candidate.start()
        if _DATE.match(text, start):
            return None
        said = announced(start)
        if start != last_end + 1 and _WITHIN_A_ROW.match(text, start):
            return None
        for written in _beginnings(candidate):
            if len(digits_of(written)) not in _NATIONAL_DIGITS or not (said or _could_be_grouped(written)):
                continue
            for region in regions:
                number = _parsed(written, region)
                if number and _is_national(written, number, region, said=said):
                    last_end = start + len(written)
                    return _found(candidate, written, number)
        return None

    return scan(_NATIONAL, text, accept)


def _beginnings(candidate: regex.Match[str]) -> Iterator[str]:
    """Longest first, since other figures can follow a number."""
    groups = list(_GROUP.finditer(candidate[0]))
    counts = accumulate(len(group[0]) for group in groups)
    for group, count in reversed(list(zip(groups, counts, strict=True))):
        if count in _DIGITS and _END.match(candidate.string, candidate.start() + group.end()):
            yield candidate[0][: group.end()]


def _parsed(written: str, region: str | None) -> PhoneNumber | None:
    try:
        return phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return None


def _could_be_grouped(written: str) -> bool:
    """Spares the parser most tables, decimals and ids."""
    groups = _GROUP.findall(written)
    if len(groups) < 2 or any(len(group) < 2 and group not in "019" for group in groups):
        return False
    return "." not in written or ")" in written or written.count(".") == len(groups) - 1 > 1


def _is_national(written: str, number: PhoneNumber, region: str, *, said: bool) -> bool:
    if region == "US" and _NORTH_AMERICAN.fullmatch(written.lstrip("(") if ")" not in written else written):
        return True
    if not phonenumbers.is_valid_number(number):
        return False
    if said:
        return True
    size = len(phonenumbers.national_significant_number(number))
    gaps = {gap for gap in _gaps(written) if gap < size}
    if size == 9 and gaps == {3, 6}:
        return not written.endswith("000")  # as thousands are written too
    if region == "BR" and size == 11:
        gaps.discard(8)  # the 9 that starts a mobile number often stands apart
    usual = {gap for gap in _gaps(phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)) if gap < size}
    return bool(usual) and max(usual) in gaps and gaps <= usual


def _gaps(written: str) -> list[int]:
    """How many digits follow each gap."""
    return list(accumulate(len(group) for group in reversed(_GROUP.findall(written)[1:])))


def _found(candidate: regex.Match[str], written: str, number: PhoneNumber) -> Found:
    start = candidate.start()
    if written.startswith("(") and written.count("(") > written.count(")"):
        start, written = start + 1, written[1:]
    key, digits = (
        phonenumbers.format_number(number, PhoneNumberFormat.E164),
        phonenumbers.national_significant_number(number),
    )
    return Found(start, start + len(written), Value("PHONE", written, key, digits if len(digits) in _DIGITS else ""))
