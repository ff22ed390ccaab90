"""National identity and tax numbers, each checked by python-stdnum."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from pepe.supervisor.privacy.shapes import END, Found, announcer, scan, start_after
from pepe.supervisor.privacy.tables import passes_by_chance
from pepe.supervisor.privacy.vault import Value

_GAPS = regex.compile(r"[ ./-]")
_TIMESTAMP = regex.compile(r"(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")


@dataclass(frozen=True)
class NationalId:
    """In `shape`, `_` is a gap that may be left out. What also fits `telling` needs none of `words` before it.

    One number in ten passes a single check digit, so those are `telling` only in a form that little else has.
    """

    label: str
    module: str
    shape: str
    telling: str
    words: str

    def __call__(self, text: str) -> Iterator[Found]:
        written_as = f"(?:{self.shape.replace('_', '[ ./-]?')})"
        shape = regex.compile(f"(?={written_as}){start_after(self.words)}{written_as}{END}", regex.I | regex.ASCII)
        announced = announcer(self.words, text)

        def accept(candidate: regex.Match[str]) -> Found | None:
            written = candidate[0]
            telling = regex.fullmatch(self.telling, written) and not _TIMESTAMP.fullmatch(written)
            if not (telling or announced(candidate.start())):
                return None
            rules, bare = importlib.import_module(f"stdnum.{self.module}"), _GAPS.sub("", written).upper()
            if not rules.is_valid(bare) or len(set(bare)) == 1:
                return None
            if passes_by_chance(text, candidate.start(), written, rules.is_valid) and not announced(candidate.start()):
                return None
            key = rules.compact(bare)
            return Found(*candidate.span(), Value(self.label, written, key, key if key.isdigit() else ""))

        return scan(shape, text, accept)


_ANY, _NONE = ".*", ""
_US, _US_DASHED = r"\d{3}_\d\d_\d{4}", r"\d{3}-\d\d-\d{4}"
_NINE = r"\d{3}_\d{3}_\d{3}"

BY_PACK = {
    "br": (
        NationalId("CPF", "br.cpf", rf"{_NINE}_\d\d", _ANY, "cpf"),
        NationalId(
            "CNPJ", "br.cnpj", r"[0-9A-Z]{2}(?:_[0-9A-Z]{3}){2}_[0-9A-Z]{4}_\d\d", r"[\d .-]+|.*/.{4}-\d\d", "cnpj"
        ),
    ),
    "us": (
        NationalId("SSN", "us.ssn", _US, _US_DASHED, "ssn|social security|social"),
        NationalId("ITIN", "us.itin", _US, _US_DASHED, "itin|tin|taxpayer"),
        NationalId("EIN", "us.ein", r"\d\d_\d{7}", _NONE, "f?ein|tax id|employer id"),
    ),
    "pt": (
        NationalId("NIF", "pt.nif", rf"(?:PT ?)?{_NINE}", "PT.*", "nif|nipc|contribuinte|vat"),
        NationalId("CC", "pt.cc", r"\d{8}_\d_[A-Z]{2}\d", r"[^a-z]+", "cc|cidad[aã]o"),
    ),
    "es": (
        NationalId("DNI", "es.dni", r"\d\d_\d{3}_\d{3}_[A-Z]", r".*\d-?[A-Z]", "dni|nif"),
        NationalId("NIE", "es.nie", r"[XYZ]_\d{7}_[A-Z]", _ANY, "nie"),
    ),
    "uk": (
        NationalId("NHS", "gb.nhs", r"\d{3}_\d{3}_\d{4}", r"\d{3} \d{3} \d{4}", "nhs"),
        NationalId("UTR", "gb.utr", r"\d{5}_\d{5}", _NONE, "utr|taxpayer"),
    ),
    "fr": (
        NationalId("NIR", "fr.nir", r"[12]_\d\d_\d\d_\d[\dAB]_\d{3}_\d{3}_\d\d", _ANY, "nir|insee|s[eé]cu(?:rit[eé])?"),
    ),
    "de": (NationalId("IDNR", "de.idnr", rf"\d\d_{_NINE}", r"\d\d( \d{3}){3}", r"idnr|steuer\p{L}*|tax id"),),
    "it": (NationalId("CF", "it.codicefiscale", r"[A-Z]{3}_[A-Z]{3}_\d\d[A-Z]\d\d_[A-Z][0-9A-Z]{3}[A-Z]", _ANY, "cf"),),
    "nl": (NationalId("BSN", "nl.bsn", rf"{_NINE}|\d{{4}}_\d\d_\d{{3}}", _NONE, "bsn|burgerservicenummer"),),
    "ca": (NationalId("SIN", "ca.sin", _NINE, r"\d{3}-\d{3}-\d{3}", "sin|nas|social insurance"),),
    "in": (
        NationalId("AADHAAR", "in_.aadhaar", r"\d{4}_\d{4}_\d{4}", r"\d{4} \d{4} \d{4}", "aadhaa?r|uid"),
        NationalId("PAN", "in_.pan", r"[A-Z]{5}\d{4}[A-Z]", r"[^a-z]+", "pan"),
    ),
    "mx": (NationalId("CURP", "mx.curp", r"[A-Z]{4}\d{6}[A-Z]{6}[0-9A-Z]\d", _ANY, "curp"),),
}
