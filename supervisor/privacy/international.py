"""Email addresses, payment cards and IBANs."""

from collections.abc import Iterator

import regex
from stdnum import luhn

from pepe.supervisor.privacy.shapes import END, Found, announcer, digits_of, scan, start_after
from pepe.supervisor.privacy.tables import passes_by_chance
from pepe.supervisor.privacy.vault import Value

# Only scripts that put spaces between words, or an address would swallow the sentence around it.
_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Mn}"
_LOCAL = rf"[{_LETTER}0-9_.%+-]"
# A name such as mary.o'brien, but not the b of b'ann@example.com'.
_BEFORE_APOSTROPHE = rf"{_LOCAL}{{1,40}}+(?<=(?<![{_LETTER}])[oOdDnN])"
_EMAIL = regex.compile(
    rf"(?<!{_LOCAL})(?:[.%+-]*+)(?P<address>(?:{_BEFORE_APOSTROPHE}['\u2019])?{_LOCAL}++@"
    rf"(?P<domain>(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}(?:xn--[a-z0-9]{{2,59}}|[{_LETTER}]{{2,24}})))"
)
_FILE_SUFFIX = regex.compile(r"(?i)\.(?:png|jpe?g|gif|svg|webp|js|ts|css|json|txt|csv|pdf|eml|html|service|tgz)$")
_VERSION = regex.compile(r"v?[0-9]+\.[0-9x]+\b")

_CARD_WORDS = r"cards?|cc|pan|visa|master(?:card)?|amex|credit|debit|cart[aã]o|tarjeta|carte|karte"
_EXPIRY = r"(?=-[01][0-9]/[0-9]{2})"
_CARDS = [
    regex.compile(rf"(?=[2-6][0-9]{{3}}){start_after(_CARD_WORDS)}(?:{shape})(?:{END}|{_EXPIRY})")
    for shape in (
        r"[2-6][0-9]{3}(?:[ .-][0-9]{4}){3}[ .-][0-9]{3}",
        r"[2-6][0-9]{3}(?:[0-9]{9,15}|(?:(?: ?[.-] ?| {1,2})[0-9]{4}){3}|[ .-][0-9]{6}[ .-][0-9]{4,5}"
        r"|(?:[ .-][0-9]{4}){2}[ .-][0-9]{1,3})",
    )
]
_ISSUERS = regex.compile(
    r"""4(?:\d{12}|\d{15}|\d{18})                                    # Visa
    | (?:5[0-8]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard, Maestro, Elo
    | 220[0-4]\d{12}                                                 # Mir
    | 3[47]\d{13} | 3(?:0[0-5]|[689]\d)\d{11}                        # American Express, Diners
    | 35(?:2[89]|[3-8]\d)\d{12}                                      # JCB
    | 6[02-57]\d{14} | 62\d{17}                                      # Discover, UnionPay, Maestro, Hipercard
    """,
    regex.VERBOSE,
)
_IBAN = regex.compile(r"(?<![A-Za-z0-9](?<!IBAN))[A-Za-z]{2} ?[0-9]{2}(?:[ .-]?[A-Za-z0-9]){11,30}(?![A-Za-z0-9])")
_GROUP = regex.compile(r"[A-Za-z0-9]+")
_SHORTEST_IBAN = 15


def emails(text: str) -> Iterator[Found]:
    for found in _EMAIL.finditer(text) if "@" in text else ():
        address, start = _FILE_SUFFIX.sub("", found["address"]), found.start("address")
        local, _, domain = address.partition("@")
        if "." in domain and local != "git" and not _VERSION.match(domain):
            yield Found(start, start + len(address), Value("EMAIL", address, address.casefold()))


def cards(text: str) -> Iterator[Found]:
    announced = announcer(_CARD_WORDS, text)

    def accept(candidate: regex.Match[str]) -> Found | None:
        digits, start = digits_of(candidate[0]), candidate.start()
        if not _is_card(digits) or (passes_by_chance(text, start, candidate[0], _is_card) and not announced(start)):
            return None
        return Found(*candidate.span(), Value("CARD", candidate[0], digits, digits))

    for shape in _CARDS:
        yield from scan(shape, text, accept)


def _is_card(digits: str) -> bool:
    return bool(_ISSUERS.fullmatch(digits) and luhn.is_valid(digits))


def ibans(text: str) -> Iterator[Found]:
    return scan(_IBAN, text, _iban)


def _iban(candidate: regex.Match[str]) -> Found | None:
    from stdnum import iban

    # The words after an IBAN look like more of its groups.
    compact = ""
    for group in _GROUP.finditer(candidate[0]):
        compact += group[0].upper()
        if len(compact) >= _SHORTEST_IBAN and iban.is_valid(compact, check_country=False):
            written = candidate[0][: group.end()]
            account = compact[2:] if compact[2:].isdigit() else ""
            return Found(candidate.start(), candidate.start() + len(written), Value("IBAN", written, compact, account))
    return None
