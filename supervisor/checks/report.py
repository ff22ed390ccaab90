"""What the checks came to."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    """Public: these are the fields of `--json`. `detail` and `traceback` may be the plugin's own words."""

    subject: str
    name: str
    status: Status
    detail: str
    ms: float | None = None
    traceback: str = ""


@dataclass
class Report:
    """`on_check` and `on_note` hear of each as it is added."""

    on_check: Callable[[Check], None] = lambda check: None
    on_note: Callable[[str], None] = lambda text: None
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, check: Check) -> None:
        self.checks.append(check)
        self.on_check(check)

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.on_note(text)

    @property
    def counts(self) -> dict[Status, int]:
        return {status: sum(check.status is status for check in self.checks) for status in Status}

    @property
    def ok(self) -> bool:
        return not self.counts[Status.FAILED]

    def to_json(self) -> dict[str, Any]:
        counts = {status.value: count for status, count in self.counts.items()}
        return {"ok": self.ok, **counts, "notes": self.notes, "checks": [asdict(check) for check in self.checks]}
