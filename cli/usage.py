"""`pepe usage`: what model calls have cost."""

import dataclasses
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from pepe.cli import terminal, usage_tables
from pepe.cli.options import AsJson, Everywhere, ForAgent, ForProject, check_scope, config_file
from pepe.cli.running import supervised
from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import replace_file
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.ledger import Selection
from pepe.supervisor.usage import export, money, periods
from pepe.supervisor.usage.accounts import Accounts
from pepe.supervisor.usage.export import Format
from pepe.supervisor.usage.periods import Granularity
from pepe.supervisor.usage.reports import Reports

app = typer.Typer(help="Show what model calls have cost, and how near each project is to its caps.")

Limit = Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The most to show.")]


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    project: ForProject = None,
    everywhere: Everywhere = False,
    agent: ForAgent = None,
    granularity: Annotated[Granularity, typer.Option(help="The length of a period.")] = Granularity.MONTH,
    limit: Limit = 12,
    as_json: AsJson = False,
) -> None:
    if command := context.invoked_subcommand:
        # Left unread, a --project here would have another project's statement exported.
        if any(context.params[option.name] != option.default for option in context.command.params if option.name):
            raise UsageError(f"Put the options after the word {command}: pepe usage {command} ...")
        return

    def show(reports: Reports, accounts: Accounts) -> None:
        selection, config = _select(reports, project, agent, everywhere), reports.config
        shown = [item for item in config.projects if everywhere or item.id == selection.project_id]
        lines = list(reports.by_period(selection, granularity, limit))
        usage_tables.overview(reports, lines, [accounts.standing(config, item) for item in shown], as_json)

    _reading(show)


@app.command()
def runs(
    run_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run's id, its start, or last.")] = None,
    project: ForProject = None,
    everywhere: Everywhere = False,
    agent: ForAgent = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs from there, such as cli.")] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Only runs of this session.")] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest runs with their cost, or the calls of one."""

    def show(reports: Reports, accounts: Accounts) -> None:
        selection = _select(reports, project, agent, everywhere)
        selection = dataclasses.replace(selection, source=source, session_key=session)
        if run_id is None:
            usage_tables.runs(reports, reports.runs(selection, limit), as_json)
        else:
            usage_tables.one_run(reports, reports.run(run_id, selection), as_json)

    _reading(show)


@app.command("export")
def export_(
    project: ForProject = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="This month, if left out.")] = None,
    format_: Annotated[
        Format | None, typer.Option("--format", help="If left out: csv for a file named *.csv, else md.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Write a project's statement for one month."""
    chosen = format_ or (Format.CSV if output and output.suffix.lower() == ".csv" else Format.MD)

    def write(reports: Reports, accounts: Accounts) -> None:
        selection, zone = reports.select(project), reports.zone
        span = periods.month_of(periods.now(), zone) if month is None else periods.month_named(month, zone)
        lines, name = reports.statement(selection, span), reports.name("project", selection.project_id or "")
        period = periods.label(span[0], zone, Granularity.MONTH)
        text = export.as_text(chosen, lines, reports, name, period)
        if output is None or str(output) == "-":
            terminal.write(terminal.answers(), text)
        else:
            _save(output, text.encode(chosen.encoding))
            terminal.say(f"Wrote the usage of project {name} in {period} to {output}.")
        if not lines:
            terminal.say(f"note: The project {name} made no model call in {period}.")

    _reading(write)


@app.command()
def prices(project: ForProject = None, everywhere: Everywhere = False, as_json: AsJson = False) -> None:
    """List what each connection charges for a million tokens."""
    check_scope(project, everywhere)
    config = config_file().current()
    owner, currency = config.project(project), config.document.currency
    found = config.connections if everywhere else config.visible_connections(owner)
    rows = [
        {
            "connection": item.name,
            "model": item.entry.model,
            "input_price": item.entry.input_price,
            "cached_input_price": money.cached_price(item.entry),
            "output_price": item.entry.output_price,
        }
        for item in found
    ]
    markup = None if everywhere else owner.entry.markup
    if as_json:
        terminal.answer_json({"currency": currency, "markup": markup, "prices": rows})
        return
    if not rows:
        terminal.say("No model is configured. Add one with `pepe setup`.")
        return
    cells = ([money.price(value) if not isinstance(value, str) else value for value in row.values()] for row in rows)
    terminal.table(("connection", "model", "input", "cached input", "output"), cells)
    billed = f" The project {owner.name} is billed {markup:g} times that." if markup not in (None, 1) else ""
    terminal.say(f"In {currency} for a million tokens.{billed}")
    if any(money.missing_prices(item.entry) for item in found):
        terminal.say("A missing price counts as 0. Set it with `pepe model add NAME --input-price X --output-price Y`.")


def _reading(work: Callable[[Reports, Accounts], None]) -> None:
    async def read(services: Services) -> None:
        work(Reports(services.accounts.ledger, services.file.current()), services.accounts)

    supervised(read)


def _select(reports: Reports, project: str | None, agent: str | None, everywhere: bool) -> Selection:
    check_scope(project or agent, everywhere)
    return Selection() if everywhere else reports.select(project, agent)


def _save(path: Path, data: bytes) -> None:
    try:
        # An agent's command may have left a link here.
        if os.path.lexists(path) and not stat.S_ISREG(path.lstat().st_mode):
            raise UsageError(f"{path} is a folder, a link or a device. Name a plain file, or leave out --output.")
        replace_file(path, data)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file with --output.") from error
