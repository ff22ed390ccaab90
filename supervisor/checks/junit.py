"""Checks as JUnit XML, with a suite for each subject."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pepe.protocol.text import printable
from pepe.supervisor.checks.report import Check, Status

_TAGS = {Status.PASSED: "system-out", Status.FAILED: "failure", Status.SKIPPED: "skipped"}
# All that XML 1.0 forbids and `printable` lets through.
_NONCHARACTERS = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


def junit_xml(checks: Sequence[Check]) -> bytes:
    root = Element("testsuites", {"name": "pepe", **_totals(checks)})
    for subject in dict.fromkeys(check.subject for check in checks):
        own = [check for check in checks if check.subject == subject]
        suite = SubElement(root, "testsuite", {"name": _legal(subject), **_totals(own)})
        for check in own:
            names = {"classname": _legal(subject), "name": _legal(check.name)}
            case = SubElement(suite, "testcase", names, time=_seconds([check]))
            message = {} if check.status is Status.PASSED else {"message": _legal(check.detail)}
            SubElement(case, _TAGS[check.status], message).text = _legal(f"{check.detail}\n{check.traceback}".rstrip())
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _totals(checks: Sequence[Check]) -> dict[str, str]:
    failures, skipped = (sum(check.status is status for check in checks) for status in (Status.FAILED, Status.SKIPPED))
    counts = {"tests": len(checks), "failures": failures, "errors": 0, "skipped": skipped}
    return {**{name: str(count) for name, count in counts.items()}, "time": _seconds(checks)}


def _seconds(checks: Sequence[Check]) -> str:
    return f"{sum(check.ms or 0 for check in checks) / 1000:.3f}"


def _legal(text: str) -> str:
    return printable(text).translate(_NONCHARACTERS)
