"""`pepe model`: connections to model providers."""

import re
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.arguments import ModelName, NewName
from pepe.cli.options import AsJson, Everywhere, ForProject, config_file, names
from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.config import connections
from pepe.supervisor.config.schema import ModelEntry
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Config, Connection
from pepe.supervisor.usage import money

app = typer.Typer(no_args_is_help=True, help="Add, list and test model connections.")

NameOrDefault = Annotated[
    str | None, typer.Argument(metavar="MODEL", help="A model connection's name, if not the default's.")
]
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="Such as https://api.openai.com/v1.")]
ApiKey = Annotated[
    str | None,
    typer.Option(
        metavar="KEY",
        help="'${VAR}', file:PATH or exec:COMMAND. A key itself, or - to read one from stdin, goes to a private file.",
    ),
]
ModelId = Annotated[str | None, typer.Option(metavar="ID", help="The provider's name for the model.")]
ContextWindow = Annotated[int | None, typer.Option(min=1, metavar="TOKENS", help="How much the model can read.")]
Price = Annotated[str | None, typer.Option(metavar="PRICE", help="For a million tokens; none removes it.")]

_PRICES = ("input_price", "cached_input_price", "output_price")
_NONE = "No model is configured. Add one with `pepe setup`."


@app.command()
def add(
    name: ModelName,
    base_url: BaseUrl = None,
    api_key: ApiKey = None,
    model: ModelId = None,
    fallbacks: Annotated[str | None, typer.Option(metavar="A,B", help="Connections to try when this is down.")] = None,
    context_window: ContextWindow = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, metavar="TOKENS", help="The longest reply.")] = None,
    temperature: Annotated[
        float | None, typer.Option(min=0, max=2, metavar="NUMBER", help="How freely the model samples.")
    ] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="'NAME: VALUE'", help="Send this too.")] = None,
    input_price: Price = None,
    output_price: Price = None,
    cached_input_price: Price = None,
    require_redaction: Annotated[
        bool | None,
        typer.Option("--require-redaction/--no-require-redaction", help="Refuse agents that have no redaction hook."),
    ] = None,
    default: Annotated[bool, typer.Option("--default", help="Make it the default.")] = False,
    project: ForProject = None,
) -> None:
    """Add a connection, or change only the given fields of one."""
    given: dict[str, Any] = {
        "base_url": base_url,
        "model": model,
        "fallbacks": None if fallbacks is None else names(fallbacks),
        "context_window": context_window,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "headers": dict(map(_header, header)) if header else None,
        "require_redaction": require_redaction,
    }
    fields = {key: value for key, value in given.items() if value is not None}
    for key, text in zip(_PRICES, (input_price, cached_input_price, output_price), strict=True):
        if text is not None:
            fields[key] = _price(key, text)
    if api_key is not None:
        fields["api_key"] = key_given(api_key)
    connection, new = connections.save_connection(config_file(), name, fields, project=project, default=default)
    verb = "Added" if new else "Updated"
    terminal.answer(f"{verb} the connection {connection.name}. Try it with `pepe model test {connection.name}`.")


@app.command("list")
def list_(
    project: ForProject = None,
    everywhere: Everywhere = False,
    as_json: AsJson = False,
) -> None:
    """List the connections. No key is shown."""
    if everywhere and project:  # other commands refuse this, but here a release has allowed it
        terminal.warn("--all covers every project, so --project narrows nothing.")
    config = config_file().current()
    found = [
        (connections.describe(config, item, connections.owner_of(config, item.name, project)), item.entry)
        for item in (config.connections if everywhere else config.visible_connections(config.project(project)))
    ]
    if as_json:
        more = (*_PRICES, "require_redaction")
        terminal.answer_json([asdict(item) | {key: getattr(entry, key) for key in more} for item, entry in found])
    elif found:
        header = ("name", "model", "base url", "key", "window", "fallbacks", "price in/cached/out", "notes")
        terminal.table(header, (_row(*pair) for pair in found))
    else:
        terminal.say(_NONE)


@app.command("test")
def try_(name: NameOrDefault = None, project: ForProject = None) -> None:
    """Ask a connection one short question, with no retry and no fallback."""
    from pepe.supervisor.usage.trial import try_out

    file = config_file()
    config, secrets = file.current(), Secrets(file.home)
    secrets.learn_from(config)
    connection = _named_or_default(config, name, project)
    trial = try_out(file, connection, secrets, connections.owner_of(config, name or connection.name, project))
    terminal.answer(f"{connection.name} ({connection.entry.model}) answered in {trial.ms} ms: {one_line(trial.text)}")


@app.command()
def default(name: NameOrDefault = None, project: ForProject = None) -> None:
    """Choose the connection for agents that name none, or show it."""
    if name is None:
        terminal.answer(_named_or_default(config_file().current(), None, project).name)
    else:
        terminal.answer(f"The default is now {connections.choose_default(config_file(), name, project).name}.")


@app.command()
def rename(old: ModelName, new: NewName, project: ForProject = None) -> None:
    """Rename a connection, and all in the config that names it."""
    from pepe.supervisor.agents import rename_connection

    handle, warnings = rename_connection(config_file(), old, new, project)
    for warning in warnings:
        terminal.warn(warning)
    terminal.answer(f"Renamed the connection {old} to {handle}.")


@app.command()
def remove(name: ModelName, project: ForProject = None) -> None:
    """Remove a connection, and the key file that Pepe made for it."""
    connection, changed = connections.remove_connection(config_file(), name, project)
    also = f" It is no longer a fallback of {', '.join(changed)}." if changed else ""
    terminal.answer(f"Removed the connection {connection.name}.{also}")


def key_given(option: str) -> str | None:
    """The value of `--api-key`. An empty one means no key."""
    if option != "-":
        return option.strip() or None
    if key := sys.stdin.readline().strip():
        return key
    raise UsageError("--api-key - found no key on stdin. Pipe one in.")


def _header(option: str) -> tuple[str, str]:
    name, colon, value = option.partition(":")
    if not colon or len(name.split()) != 1:
        raise UsageError("Write a header as --header 'NAME: VALUE'.")
    return name.strip(), value.strip()


def _price(key: str, text: str) -> float | None:
    if text.strip().lower() in ("", "none"):
        return None
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,12})?|\.[0-9]{1,12}", text.strip()):
        flag = f"--{key.replace('_', '-')}"
        raise UsageError(f"{flag} {text!r} is not a price. Write a plain number for a million tokens, such as 0.25.")
    return float(text)


def _named_or_default(config: Config, name: str | None, project: str | None) -> Connection:
    if name is not None:
        return config.connection(name, connections.owner_of(config, name, project))
    if found := config.default_connection(config.project(project)):
        return found
    raise UsageError(_NONE)


def _row(item: connections.Description, entry: ModelEntry) -> tuple[object, ...]:
    notes = {
        "default": item.default,
        "from the environment": item.source != "config",
        "requires redaction": entry.require_redaction,
    }
    prices = [getattr(entry, key) for key in _PRICES]
    price = "/".join(map(money.price, prices)) if any(value is not None for value in prices) else "-"
    address = item.name, item.model, item.base_url, item.api_key or "-"
    return *address, item.context_window, ",".join(item.fallbacks) or "-", price, ", ".join(filter(notes.get, notes))
