"""`pepe restore`"""

from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.backup import Archive, amount, clean_up_on_signals
from pepe.supervisor.config.home import Home


def command(
    file: Archive,
    force: Annotated[bool, typer.Option("--force", help="Replace what the home holds, and keep that aside.")] = False,
) -> None:
    """Put a backup into the home. No other Pepe process may be using it."""
    from pepe.supervisor.backup.restore import restore

    clean_up_on_signals()
    home, archive = Home.from_environment(), file.resolve()
    done = restore(home, file, force=force)
    made = terminal.moment(done.manifest.created_at)
    terminal.answer(f"Restored the backup of {made} into {home.root}: {amount(done.manifest)}.")
    if done.previous:
        along = "" if archive.exists() else f", along with {archive.name}"
        terminal.answer(f"What was there before is in {done.previous}{along}. Delete that once you are sure.")
    for warning in done.warnings:
        terminal.warn(warning)
