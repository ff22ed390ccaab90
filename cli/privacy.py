"""`pepe privacy`"""

import sys
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.options import AsJson, ForProject, config_file, names
from pepe.protocol import limits
from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.text import well_formed
from pepe.supervisor.config.values import PACKS
from pepe.supervisor.privacy.settings import change, settings_of
from pepe.supervisor.privacy.texts import Kind
from pepe.supervisor.privacy.vault import Vault

app = typer.Typer(no_args_is_help=True, help="Set and try the pii_redact hook, which keeps personal data from models.")

_TESTED_BYTES = 10 * limits.MIB


@app.command("set")
def set_(
    packs: Annotated[str | None, typer.Option(metavar="A,B", help=f"What to look for: {', '.join(PACKS)}.")] = None,
    pattern: Annotated[list[str] | None, typer.Option(metavar="NAME=REGEX", help="Mask this too.")] = None,
    remove_pattern: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Mask this no longer.")] = None,
    restore_in: Annotated[
        str | None, typer.Option(metavar="A,B", help='The tools that are given real values; "" for none.')
    ] = None,
    reversible: Annotated[
        bool | None, typer.Option("--reversible/--no-reversible", help="Put the values back in replies.")
    ] = None,
    project: ForProject = None,
) -> None:
    """Change the settings of the installation, or of one project."""
    fields: dict[str, Any] = {} if reversible is None else {"reversible": reversible}
    if packs is not None:
        fields["packs"] = names(packs.lower())
    if restore_in is not None:
        fields["restore_in"] = _tools(restore_in)
    patterns = dict(map(_named_pattern, pattern or ()))
    if not (fields or patterns or remove_pattern):
        raise UsageError("Say what to change: --packs, --pattern, --remove-pattern, --restore-in or --no-reversible.")
    change(config_file(), project, fields, patterns, remove_pattern or ())
    show(project)


def _named_pattern(text: str) -> tuple[str, str]:
    name, _, pattern = text.partition("=")
    if not pattern:
        raise UsageError(f"--pattern takes NAME=REGEX, such as 'policy=POL-[0-9]+', and not {text!r}.")
    return name.strip(), pattern


def _tools(text: str) -> list[str]:
    from pepe.cli.running import supervised
    from pepe.supervisor.tools.registry import all_tools, check_names

    if tools := names(text):
        check_names(tools, list(supervised(all_tools)))
    return tools


@app.command()
def show(project: ForProject = None, as_json: AsJson = False) -> None:
    """Show the settings in force in a project, and which of its agents have the hook."""
    from pepe.supervisor.plugins.enabling import hooks_of

    config = config_file().current()
    owner = config.project(project)
    settings = settings_of(config, owner)
    agents = [agent for agent in config.agents if agent.project is owner] or [config.default_agent(owner)]
    redacted = [agent.handle for agent in agents if PII_REDACT in hooks_of(agent)]
    if as_json:
        custom = [entry.model_dump(include={"name", "pattern", "replace"}) for entry in settings.custom]
        terminal.answer_json({"project": owner.name, **vars(settings), "custom": custom, "agents": redacted})
        return
    rows = {
        "project": owner.name,
        "packs": ", ".join(settings.packs),
        **{f"pattern {entry.name}": entry.pattern for entry in settings.custom},
        "reversible": "yes" if settings.reversible else "no",
        "restore_in": ", ".join(settings.restore_in),
        "agents": ", ".join(redacted) or f"none; turn it on with `pepe agent set NAME hooks {PII_REDACT}`",
    }
    terminal.answer("\n".join(f"{key}: {value or 'none'}" for key, value in rows.items()))


@app.command("test")
def try_(
    text: Annotated[str, typer.Argument(help="A text, or - for standard input.")],
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Show a text as a model would be sent it. No model is asked."""
    from pepe.supervisor.privacy.redactor import Redactor

    config, vault = config_file().current(), Vault()
    redactor = Redactor(settings_of(config, config.project(project)), vault)
    [masked] = redactor.mask([(Kind.OUTSIDE, well_formed(_standard_input() if text == "-" else text))])
    if as_json:
        terminal.answer_json({"text": masked, "values": {token: value.text for token, value in vault.values.items()}})
    else:
        terminal.answer(masked.removesuffix("\n"))


def _standard_input() -> str:
    if len(data := sys.stdin.buffer.read(_TESTED_BYTES + 1)) > _TESTED_BYTES:
        raise UsageError(f"The text is over {_TESTED_BYTES // limits.MIB} MiB. Try a part of it.")
    return decode(data)
