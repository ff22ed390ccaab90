"""`pepe doctor`"""

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.cli.running import interruptible
from pepe.protocol.errors import PepeError
from pepe.supervisor.config.home import Home
from pepe.supervisor.doctor import Level, examine


def command(as_json: AsJson = False) -> None:
    """Check the config, secrets, pins, confinement and sandbox. Exits with 1 if there is a problem."""
    findings = interruptible(lambda: examine(Home.from_environment()))
    if as_json:
        terminal.answer_json([vars(finding) for finding in findings])
    else:
        terminal.table(("state", "area", "finding"), ((item.level, item.area, item.text) for item in findings))
    if any(finding.level is Level.PROBLEM for finding in findings):
        raise typer.Exit(PepeError.exit_code)
