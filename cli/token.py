"""`pepe token`"""

from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForAgent, ForProject, config_file
from pepe.supervisor.tokens.changes import add_token, revoke_token
from pepe.supervisor.tokens.describing import describe_token
from pepe.supervisor.tokens.ring import tokens

app = typer.Typer(no_args_is_help=True, help="Give clients access to `pepe serve`, and take it away.")


@app.command()
def add(
    project: ForProject = None,
    agent: ForAgent = None,
    label: Annotated[str, typer.Option(metavar="TEXT", help="Who or what it is for.", show_default=False)] = "",
    as_json: AsJson = False,
) -> None:
    """Make a token, and show it this once. Without --project or --agent it reaches every agent."""
    terminal.answers()  # a token that nobody can be shown is not made
    issued = add_token(config_file(), project=project, agent=agent, label=label)
    shown = describe_token(issued.token)
    terminal.say(f"Added the token {issued.token.id}, for {_reach(shown)}. Copy it now: it is not shown again.")
    if issued.first:
        terminal.say("From now on every request needs a token, on loopback too.")
    if as_json:
        terminal.answer_json({**shown, "token": issued.secret})
    else:
        terminal.answer(issued.secret)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the tokens, each with its first characters."""
    file = config_file()
    shown = [describe_token(token) for token in tokens(file.home, file.current())]
    if as_json:
        terminal.answer_json(shown)
    elif shown:
        rows = ((one["id"], one["prefix"] or "-", _reach(one), one["created"] or "-", one["label"]) for one in shown)
        terminal.table(("id", "starts with", "reaches", "created", "label"), rows)
    else:
        terminal.say("There are no tokens. `pepe token add` makes one.")


@app.command("remove", hidden=True)
@app.command()
def revoke(
    token: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")], as_json: AsJson = False
) -> None:
    """Revoke a token. Running servers refuse it from their next request."""
    revoked = revoke_token(config_file(), token)
    terminal.say(f"Revoked the token {revoked.id}.")
    for warning in revoked.warnings:
        terminal.warn(warning)
    if as_json:
        terminal.answer_json({"id": revoked.id, "warnings": revoked.warnings})


def _reach(shown: dict[str, Any]) -> str:
    if shown["fault"]:
        return f"nothing: {shown['fault']}"
    return next((f"{kind} {shown[kind]}" for kind in ("agent", "project") if shown[kind]), "every agent")
