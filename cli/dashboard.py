"""`pepe dashboard`"""

import asyncio
import sys
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import config_file
from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.values import checked_base_url
from pepe.supervisor.core import supervisor
from pepe.supervisor.tokens import logins

_MOST_BYTES = 8 * logins.LONGEST_PASSWORD

app = typer.Typer(help="Print a one-time link that logs in to the dashboard of `pepe serve`.")


@app.callback(invoke_without_command=True)
def link(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Where your browser reaches the server.", show_default=False),
    ] = None,
) -> None:
    if context.invoked_subcommand is None:
        asyncio.run(_link(url))


async def _link(url: str | None) -> None:
    async with supervisor(config_file()) as services:
        config = services.file.current()
        if not config.document.dashboard.enabled:
            raise UsageError("The dashboard is turned off. Take dashboard.enabled out of the config.")
        try:
            base = checked_base_url(url) if url is not None else logins.server_url(services.file.home, config)
        except ValueError:
            raise UsageError("--url takes a whole URL, such as https://pepe.example.com.") from None
        if not services.presence.is_here(SERVER):
            terminal.warn("No `pepe serve` is running for this home. Start one before you open the link.")
        terminal.say(f"This link logs in once, within {logins.LINK_SECONDS // 60} minutes:")
        terminal.answer(await logins.new_link(services.database, base))


@app.command()
def password(
    remove: Annotated[bool, typer.Option("--remove", help="Have no password: only links log in.")] = False,
) -> None:
    """Set the password, from a prompt or from standard input. Every browser is logged out."""
    if remove:
        chosen = None
    elif sys.stdin.isatty():
        chosen = typer.prompt("New password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        chosen = decode(sys.stdin.buffer.read(_MOST_BYTES)).partition("\n")[0].removesuffix("\r")
    logins.set_password(config_file(), chosen)
    asyncio.run(_log_out())
    terminal.say(f"The password is {'removed' if remove else 'set'}, and every browser is logged out.")


@app.command()
def logout() -> None:
    """Log every browser out, and end the links that are not yet used."""
    asyncio.run(_log_out())
    terminal.say("Every browser is logged out.")


async def _log_out() -> None:
    async with supervisor(config_file()) as services:
        await logins.log_everyone_out(services.database)
