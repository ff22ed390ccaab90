"""`pepe project reset-budget` and `reset-messages`"""

import typer

from pepe.cli import terminal
from pepe.cli.arguments import ProjectName
from pepe.cli.running import supervised
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.caps import Cap
from pepe.supervisor.usage.terms import after_reset


def register(app: typer.Typer) -> None:
    app.command("reset-budget")(reset_budget)
    app.command("reset-messages")(reset_messages)


def reset_budget(name: ProjectName) -> None:
    """Count the project's spend from zero again. The ledger keeps every call."""
    _reset(name, Cap.BUDGET)


def reset_messages(name: ProjectName) -> None:
    """Count the project's customer messages from zero again."""
    _reset(name, Cap.MESSAGES)


def _reset(name: str, cap: Cap) -> None:
    async def work(services: Services) -> None:
        config = services.file.current()
        project = config.project(name)
        before = await services.accounts.reset(config, project, cap)
        terminal.say(after_reset(config, project, cap, before))

    supervised(work)
