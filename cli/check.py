"""`pepe plugin check`, and the report that it shares with `pepe slot check`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.cli.running import interruptible
from pepe.protocol.errors import UsageError

if TYPE_CHECKING:
    from pepe.supervisor.checks.report import Check, Report

Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write the report as JUnit XML.")]
FullHang = Annotated[bool, typer.Option("--full-hang", help="Let the injected hang last the whole timeout.")]


def plugin_check(
    path: Annotated[Path, typer.Argument(help="A .py file, a folder with plugin.py, or a .tar.gz.")],
    cases: Annotated[
        Path | None, typer.Option("--cases", metavar="FILE", help="Your own calls, settings and HTTP replies.")
    ] = None,
    as_json: AsJson = False,
    junit: Junit = None,
    full_hang: FullHang = False,
    allow_sockets: Annotated[
        bool, typer.Option("--allow-sockets", help="Grant sockets if it asks: the real network, this machine included.")
    ] = False,
    read_paths: Annotated[
        list[Path] | None, typer.Option("--read-path", metavar="PATH", help="Let it read this.")
    ] = None,
    run_harness: Annotated[
        bool, typer.Option("--run-harness", help="Run a harness in this process, unconfined, with your rights.")
    ] = False,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Where the kernel cannot confine it, run it with your rights.")
    ] = False,
) -> None:
    """Try a plugin in a temporary home: its contract, its latency, and the fallback when it fails."""
    from pepe.supervisor.checks.cases import Cases, read_cases
    from pepe.supervisor.checks.plugin import check_plugin
    from pepe.supervisor.checks.scratch import Allowed

    given = read_cases(cases) if cases else Cases(version=1)
    allowed = Allowed(allow_sockets, tuple(read_paths or ()), allow_unconfined)
    run_checks(
        lambda report: check_plugin(report, path, given, allowed, full_hang=full_hang, run_harness=run_harness),
        as_json=as_json,
        junit=junit,
    )


def run_checks(work: Callable[["Report"], Awaitable[None]], *, as_json: bool, junit: Path | None) -> None:
    """Show each check as it ends, and exit with 1 if any failed."""
    from pepe.supervisor.checks.junit import junit_xml
    from pepe.supervisor.checks.report import Report

    if junit:
        # Emptied first: a bad path shows at once, and no earlier report outlives a run that breaks off.
        _write(junit, b"")
    terminal.reserve_stdout()
    report = Report(on_check=(lambda check: None) if as_json else _show, on_note=terminal.say)
    interruptible(lambda: work(report))
    if junit:
        _write(junit, junit_xml(report.checks))
    if as_json:
        terminal.answer_json(report.to_json())
    elif report.checks:
        terminal.answer("\n" + ", ".join(f"{count} {status}" for status, count in report.counts.items()))
    if not report.ok:
        raise typer.Exit(1)


def _show(check: "Check") -> None:
    first, *rest = f"{check.detail}\n{check.traceback}".rstrip().splitlines() or [""]
    # Indented, so that a plugin's words never start a line: a CI runner takes some such lines as commands.
    lines = [f"{check.status.upper():8}{check.subject}  {check.name}: {first}", *(f"      | {line}" for line in rest)]
    terminal.answer("\n".join(lines))


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write the report {path}: {error.strerror}. Give --junit another path.") from error
