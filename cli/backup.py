"""`pepe backup`"""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.wording import size_text
from pepe.sandbox.folder import quoted
from pepe.supervisor.config.home import Home

if TYPE_CHECKING:
    from pepe.supervisor.backup.manifest import Manifest
    from pepe.supervisor.backup.references import Needs
    from pepe.supervisor.backup.walk import Remarks

app = typer.Typer(invoke_without_command=True, subcommand_metavar="[verify FILE]")

Archive = Annotated[Path, typer.Argument(metavar="FILE", help="A file that `pepe backup` wrote.", readable=False)]
_OUTPUT = "A new file, or a folder for pepe-backup-DATE.tgz. Default: the current folder."


@app.callback()
def backup(
    context: typer.Context,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help=_OUTPUT)] = None,
    as_json: AsJson = False,
) -> None:
    """Save the config and the home in one archive, also while Pepe runs."""
    from pepe.supervisor.backup.create import create

    if context.invoked_subcommand:
        if output is not None or as_json:
            raise UsageError("An option before `verify` has no effect. Write `pepe backup verify FILE [--json]`.")
        return
    if output in ("", "-") or (output and output.endswith("/") and not Path(output).expanduser().is_dir()):
        raise UsageError(f"--output cannot be {output!r}. Name a new file, or a folder that exists.")
    clean_up_on_signals()
    made = create(Home.from_environment(), Path(output).expanduser() if output else None)
    for problem in made.problems:
        terminal.warn(problem)
    _warn_of(made.skipped, "Skipped")
    _warn_of(made.unsteady, "Perhaps not consistent")
    if as_json:
        remarks = {"skipped_paths": dict(made.skipped.first), "unsteady_paths": dict(made.unsteady.first)}
        facts = {"path": str(made.path), **made.manifest.model_dump(), **remarks}
        terminal.answer_json({**facts, "needs": vars(made.needs), "problems": made.problems})
        return
    terminal.answer(str(made.path))
    terminal.say(f"Saved {amount(made.manifest)}. The archive is not encrypted, and holds the keys in the home.")
    _say_needs(made.needs)


@app.command()
def verify(file: Archive, as_json: AsJson = False) -> None:
    """Check a backup's checksums, config and database."""
    from pepe.supervisor.backup import verify as checking
    from pepe.supervisor.backup.references import needs_of

    clean_up_on_signals()
    found = checking.verify(file)
    manifest, needs = found.manifest, needs_of(found.config, Path(found.manifest.home))
    problems = [problem for problem in (found.config_problem, found.database_problem) if problem]
    if as_json:
        facts = {"path": str(file.absolute()), **manifest.model_dump()}
        terminal.answer_json({**facts, "needs": vars(needs), "problems": problems})
    else:
        config = "none" if found.config is None else "not valid" if found.config_problem else "valid"
        database = "none" if not found.has_database else "damaged" if found.database_problem else "sound"
        terminal.answer(f"{file} is whole: {amount(manifest)}, from {manifest.home}.")
        terminal.answer(f"Made: {terminal.moment(manifest.created_at)}. Config: {config}. Database: {database}.")
        if manifest.skipped:
            terminal.warn(f"When it was made, {manifest.skipped:,} of the home's paths had to be skipped.")
        _say_needs(needs)
    if problems:
        raise PepeError("\n".join(problems))


def amount(manifest: "Manifest") -> str:
    return f"{manifest.entries:,} files and folders, {size_text(manifest.bytes)}"


def clean_up_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, frame: sys.exit(128 + received))


def _warn_of(remarks: "Remarks", heading: str) -> None:
    for path, cause in remarks.first:
        terminal.warn(f"{heading}: {quoted(path)} {cause}.")
    if more := remarks.count - len(remarks.first):
        terminal.warn(f"{heading}: {more:,} more.")


def _say_needs(needs: "Needs") -> None:
    lines = [f"  the environment variable {name}" for name in needs.variables]
    lines += [f"  {quoted(path)}" for path in needs.files]
    lines += [f"  whatever the exec: command of {quoted(place)} reads" for place in needs.commands]
    if lines:
        terminal.say("\n".join(["Not in the backup, so save these apart:", *lines]))
