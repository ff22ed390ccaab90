"""How every command shows its `--help`, and says that it was called wrongly."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup

from pepe.cli import terminal


def summary(command: Any) -> str:
    """Its whole first sentence, where Typer would cut it at the end of the line."""
    return re.split(r"(?<=\w\.|`\.|/\.) (?=[A-Z`@])", " ".join(command.help.split()))[0]


def placeholder(parameter: Any) -> str:
    """What stands for its value. Nothing does for a switch."""
    if parameter.param_type_name == "argument":
        word: str = parameter.metavar or parameter.name.upper()
        return word if parameter.required or word.startswith("[") else f"[{word}]"
    return "" if parameter.is_flag else parameter.metavar or parameter.display_type(None).strip("<>")


def row(parameter: Any) -> tuple[str, str]:
    """How it is written, and what it means."""
    notes = [parameter.help or ""]
    if parameter.param_type_name == "argument":
        name = placeholder(parameter)
    else:
        flags = ", ".join(sorted(parameter.opts, key=lambda flag: flag.startswith("--")))
        name = f"{' / '.join([flags, *parameter.secondary_opts])} {placeholder(parameter)}".rstrip()
        notes += ["Can be repeated."] * parameter.multiple + ["Required."] * parameter.required
    if parameter.min is not None:
        notes.append(f"From {parameter.min:,}{'' if parameter.max is None else f' to {parameter.max:,}'}.")
    if parameter.default is True:
        notes.append("Default: yes.")
    elif parameter.default and parameter.show_default:
        notes.append(f"Default: {getattr(parameter.default, 'value', parameter.default)}.")
    return name, " ".join(notes)


def _write(formatter: Any, sections: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)


def _parameters(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    shown = [one for one in command.get_params(ctx) if not one.hidden]
    kinds = {"Arguments": "argument", "Options": "option"}
    return {title: [row(one) for one in shown if one.param_type_name == kind] for title, kind in kinds.items()}


class Command(TyperCommand):
    def get_help_option_names(self, ctx: Any) -> list[str]:
        # Where a value may start with a dash, any h in it would be read as -h.
        return ["--help"] if ctx.ignore_unknown_options else super().get_help_option_names(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(placeholder(one) for one in self.params if one.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write(formatter, _parameters(self, ctx))


class Group(TyperGroup):
    sections: ClassVar[Mapping[str, Sequence[str]]] = {}

    def list_commands(self, ctx: Any) -> list[str]:
        ordered = [name for names in self.sections.values() for name in names if name in self.commands]
        return ordered or list(self.commands)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[COMMAND]" if self.invoke_without_command else "COMMAND"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        shown = {name: summary(command) for name, command in self.commands.items() if not command.hidden}
        width = max(map(len, shown))
        for title, names in (self.sections or {"Commands": list(shown)}).items():
            _write(formatter, {title: [(name.ljust(width), shown[name]) for name in names if name in shown]})
        _write(formatter, _parameters(self, ctx))

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        with _usage_errors(kwargs.get("parent")):
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: Any) -> Any:
        with _usage_errors(ctx):
            return super().invoke(ctx)


def adopt(app: typer.Typer) -> None:
    """Have all that is registered in `app` use these pages."""
    for command in app.registered_commands:
        command.cls = command.cls if command.cls and issubclass(command.cls, Command) else Command
    for group in app.registered_groups:
        group.cls = Group
        if group.typer_instance:
            adopt(group.typer_instance)


def _path(fault: Any, group: Any) -> str:
    """Some complaints do not know their command, but the group that was calling it does."""
    if own := getattr(fault, "ctx", None):
        return str(own.command_path)
    return f"{group.command_path} {group.invoked_subcommand or ''}".rstrip() if group else "pepe"


@contextmanager
def _usage_errors(group: Any) -> Iterator[None]:
    """Gives the parser's complaints the form that Pepe's own errors have."""
    try:
        yield
    except typer.TyperException as error:
        fault: Any = error
        # A bare noun raises one whose message is the whole help.
        if type(error).__name__ == "NoArgsIsHelpError":
            raise
        parameter = getattr(fault, "param", None)
        if parameter and parameter.param_type_name == "argument":
            fault.param_hint = placeholder(parameter)
        message = fault.format_message()
        ending = "" if message.endswith((".", "?")) else "."
        terminal.say(f"error: {message}{ending}\nSee `{_path(fault, group)} --help`.")
        raise typer.Exit(fault.exit_code) from None
