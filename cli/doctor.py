"""`pepe doctor`"""

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson
from pepe.cli.running import interruptible
from pepe.protocol.errors import PepeError
from pepe.supervisor.config.file import ConfigFile
from pepe.supervisor.config.home import Home
from pepe.supervisor.core import supervisor
from pepe.supervisor.doctor import Finding, Level, examine


def command(as_json: AsJson = False) -> None:
    """Check the config, secrets, pins, confinement and sandbox. Exits with 1 if there is a problem."""
    findings = interruptible(lambda: _findings(Home.from_environment()))
    if as_json:
        terminal.answer_json([vars(finding) for finding in findings])
    else:
        terminal.table(("state", "area", "finding"), ((item.level, item.area, item.text) for item in findings))
    if any(finding.level is Level.PROBLEM for finding in findings):
        raise typer.Exit(PepeError.exit_code)


async def _findings(home: Home) -> list[Finding]:
    """A config or a database that keeps the supervisor from starting is a finding too."""
    findings: list[Finding] = []
    file = ConfigFile(home, lambda text: findings.append(Finding(Level.WARNING, "config", text)))
    try:
        file.current()
        state = "is valid" if home.config.exists() else "is not there yet"
        findings.append(Finding(Level.OK, "config", f"{home.config} {state}"))
        async with supervisor(file) as services:
            async for finding in examine(services):
                findings.append(finding)
    except PepeError as error:
        findings.append(Finding(Level.PROBLEM, "config", str(error)))
    return findings
