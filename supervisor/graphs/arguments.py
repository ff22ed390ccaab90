"""Values in a tool node's arguments. What an argument is for decides how a value may enter it."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from pepe.protocol.text import one_line
from pepe.supervisor.graphs import shell
from pepe.supervisor.graphs.definition import texts_in
from pepe.supervisor.graphs.placeholders import Filling, Part, TemplateError, parse, references

Fill = Callable[[Filling], str]
Rule = Callable[[list[Part]], Fill]
"""Raises TemplateError for a template that no value is safe in. What it returns raises for a value that is not."""

_SCHEME = re.compile(r"\s*[a-z][a-z0-9+.-]{0,30}://", re.IGNORECASE)
_PAST_HOST = re.compile(r"\s*(?>[a-z][a-z0-9+.-]{0,30}://)?+[^/?#\s]+[/?#]", re.IGNORECASE)
_OTHER_FOLDERS = ("", "~", "shared", "skills", "workspace")
_SHELLS = ("bash", "sh", "shell")
_PROSE = ("content", "message", "prompt", "query", "old_string", "new_string", "caption", "question")


def filled(tool: str, args: Mapping[str, Any], filling: Filling) -> dict[str, Any]:
    def fill(name: str, value: Any) -> Any:
        if isinstance(value, str):
            return _prepared(tool, args, name, value)(filling)
        if isinstance(value, list):
            return [fill(name, item) for item in value]
        return {key: fill(name, item) for key, item in value.items()} if isinstance(value, dict) else value

    _check_script(tool, args)
    return {name: fill(name, value) for name, value in args.items()}


def unsafe(tool: str, args: Mapping[str, Any]) -> Iterator[str]:
    """Why templates cannot stand where they do. Those that do not parse are left to the check that says so."""
    for name, value in args.items():
        for place, text in texts_in(value, f"args.{one_line(name, 60)}"):
            faults: list[str] = []
            parse(text, faults)
            try:
                if not faults:
                    _prepared(tool, args, name, text)
            except TemplateError as error:
                yield f"In {one_line(place, 80)}: {error}"
    try:
        _check_script(tool, args)
    except TemplateError as error:
        yield f"In args.code: {error}"


def _prepared(tool: str, args: Mapping[str, Any], name: str, text: str) -> Fill:
    parts = parse(text)
    return (_rule(tool, args, name, parts) if len(parts) > 1 else _text)(parts)


def _rule(tool: str, args: Mapping[str, Any], name: str, parts: list[Part]) -> Rule:
    if (tool, name) == ("run_script", "code") and _is_shell(args):
        return shell.prepared
    if rule := _RULES.get((tool, name)):
        return rule
    if name in ("url", "uri") or name.endswith("_url"):
        return _address
    if name in ("path", "file", "folder", "directory") or name.endswith("_path"):
        return _path
    literal = "".join(part for part in parts if isinstance(part, str))
    return _address if name not in _PROSE and _SCHEME.match(str(parts[0])) and len(literal.split()) == 1 else _text


def _is_shell(args: Mapping[str, Any]) -> bool:
    return str(args.get("language")).lower() in _SHELLS


def _check_script(tool: str, args: Mapping[str, Any]) -> None:
    """A shell script that is given values as its arguments must not run them either."""
    if tool != "run_script" or not _is_shell(args) or not isinstance(code := args.get("code"), str):
        return
    parts = parse(code, [])
    if len(parts) == 1 and any(references(parse(text, [])) for _, text in texts_in(args.get("args"), "")):
        shell.prepared(parts)


def _text(parts: list[Part]) -> Fill:
    return lambda filling: filling.text(parts)


def _never(reason: str) -> Rule:
    def refuse(parts: list[Part]) -> Fill:
        raise TemplateError(f"{parts[1]} {reason}")

    return refuse


def _address(parts: list[Part]) -> Fill:
    if len(parts) == 3 and parts[0] == parts[2] == "":  # the value is the address, so there is no host to change
        return lambda filling: filling.text(parts).strip()
    if not _PAST_HOST.match(str(parts[0])):
        raise TemplateError(f"{parts[1]} could change the host. Write the host out, with a / before the first value.")

    def fill(filling: Filling) -> str:
        pieces = (part if isinstance(part, str) else quote(filling.value(part), "", errors="replace") for part in parts)
        address = "".join(map(filling.counted, pieces))
        path = re.split("[?#]", address, maxsplit=1)[0][str(parts[0]).rfind("/") + 1 :]
        if ".." in re.split(r"[/\\]", unquote(path)):
            raise TemplateError(f"The address {one_line(address)!r} climbs out of its path with '..'.")
        return address

    return fill


def _path(parts: list[Part]) -> Fill:
    folder = str(parts[0])[: str(parts[0]).rfind("/") + 1]

    def fill(filling: Filling) -> str:
        path = filling.text(parts)
        steps = path[len(folder) :].split("/")
        if ".." in steps or (not folder and steps[0] in _OTHER_FOLDERS):
            raise TemplateError(
                f"With its values, the path {one_line(path)!r} leaves {folder or 'the working folder'}."
            )
        if not path[len(folder) :].isprintable():
            raise TemplateError(f"With its values, the path {path[:200]!r} holds a line break or a control character.")
        return path

    return fill


_CHOOSES_PROGRAM = _never("would choose the program that runs. Write that out, and pass values in 'args'.")
_RULES: dict[tuple[str, str], Rule] = {
    ("bash", "command"): shell.prepared,
    ("run_script", "code"): _never("would be read as code. Pass it in 'args', which the script gets as its arguments."),
    ("run_script", "file"): _CHOOSES_PROGRAM,
    ("run_script", "language"): _CHOOSES_PROGRAM,
    ("run_script", "args"): _text,
    ("manage_mcp", "command"): _never("would choose the program that runs. Write it out."),
    ("manage_mcp", "args"): _never("could choose the program that runs. Write it out."),
    ("manage_graph", "nodes"): _never("would be read as a template of the new graph. Put it in that graph's state."),
    ("move_file", "from"): _path,
    ("move_file", "to"): _path,
}
