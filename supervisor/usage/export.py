"""A month's statement as CSV or Markdown, in which every name stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from enum import StrEnum

from pepe.protocol.text import printable
from pepe.supervisor.store.ledger import Sums
from pepe.supervisor.usage import money
from pepe.supervisor.usage.reports import Line, Reports

_LABELS = ("month", "project", "project_id", "agent", "agent_id", "connection", "model")
_AMOUNTS = ("list_cost", "billable_cost")
_FORMULA_STARTS = ("=", "+", "-", "@", "\N{MINUS SIGN}")
# All ASCII punctuation that means something to a renderer, autolinks included. An underscore within a word does not.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#@:{}]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE)


class Format(StrEnum):
    MD = "md"
    CSV = "csv"

    @property
    def encoding(self) -> str:
        """Of a file. Without the byte order mark, Excel reads it in the system's own encoding."""
        return "utf-8-sig" if self is Format.CSV else "utf-8"


def as_text(format_: Format, lines: Sequence[Line], reports: Reports, project: str, month: str) -> str:
    currency = reports.config.document.currency
    if format_ is Format.CSV:
        return as_csv(lines, currency)
    return as_markdown(lines, currency, project, month, str(reports.zone))


def as_csv(lines: Sequence[Line], currency: str) -> str:
    """It has no row of totals, which a sum over a column would count twice."""
    sheet = io.StringIO()
    writer = csv.writer(sheet, quoting=csv.QUOTE_ALL)
    writer.writerow([*_LABELS, *vars(Sums()), "currency"])
    for line in lines:
        figures = (money.exact(value) if name in _AMOUNTS else value for name, value in vars(line.sums).items())
        writer.writerow([*(csv_text(line.labels[name] or "") for name in _LABELS), *figures, csv_text(currency)])
    return sheet.getvalue()


def as_markdown(lines: Sequence[Line], currency: str, project: str, month: str, zone: str) -> str:
    """For the project's customer, so it leaves out the cost before markup."""
    total = sum((line.sums for line in lines), Sums())

    def row(labels: Sequence[str], sums: Sums) -> str:
        figures = (
            sums.calls,
            sums.input_tokens,
            sums.cached_tokens,
            sums.output_tokens,
            money.exact(sums.billable_cost),
        )
        return f"| {' | '.join([*labels, *map(str, figures)])} |"

    page = [
        f"# Usage of {markdown_text(project)} in {month}",
        "",
        f"Amounts are in {markdown_text(currency)}, and the month is that of {markdown_text(zone)}.",
        "",
        "| Agent | Connection | Model | Calls | Input tokens | Of those, cached | Output tokens | Amount |",
        "|---|---|---|--:|--:|--:|--:|--:|",
        *(
            row([markdown_text(line.labels[name] or "-") for name in ("agent", "connection", "model")], line.sums)
            for line in lines
        ),
        row(["**Total**", "", ""], total),
    ]
    return "\n".join([*page, *(f"\n{doubt}" for doubt in doubts(total))]) + "\n"


def doubts(sums: Sums) -> list[str]:
    counted = {
        "Calls whose tokens are estimated, as the provider gave no full count": sums.estimated_calls,
        "Calls to a connection that lacked a price, so that the amount is too low": sums.unpriced_calls,
    }
    return [f"{said}: {count} of {sums.calls}." for said, count in counted.items() if count]


def csv_text(text: str) -> str:
    """An apostrophe goes before a formula. Where lists are written with semicolons, a cell can begin at one."""
    return ";".join(f"'{part}" if _is_formula(part) else part for part in _one_line(text).split(";"))


def markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _one_line(text))


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _is_formula(text: str) -> bool:
    """Spreadsheets read full-width signs as the plain ones, and may skip blanks, invisible marks and quotes."""
    plain = unicodedata.normalize("NFKC", text)
    visible = (char for char in plain if char != '"' and unicodedata.category(char)[0] not in "CMZ")
    return next(visible, "") in _FORMULA_STARTS
