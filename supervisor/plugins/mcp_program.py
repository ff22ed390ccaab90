"""What a stdio server's command must be able to read in order to run. Nothing here runs it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pepe.protocol.errors import UsageError
from pepe.sandbox.confinement.system import FOR_PROGRAMS

_SCRIPTS = (".py", ".pyz", ".js", ".mjs", ".cjs", ".ts", ".sh", ".jar", ".rb")
_CODE_FOLDERS = ("dist", "build", "lib", "src", "out")
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def as_typed(command: str, args: Sequence[str]) -> list[str]:
    """`locate`, for a command typed in the current folder."""
    whole = [os.path.abspath(os.path.expanduser(arg)) for arg in args]
    script = script_in(whole)
    command = os.path.abspath(os.path.expanduser(command)) if os.sep in command else command
    return locate(command, [path if path == script else arg for arg, path in zip(args, whole, strict=True)])


def locate(command: str, args: Sequence[str]) -> list[str]:
    """The program's whole path, then its arguments. The current folder plays no part. Raises UsageError."""
    # Links stay: a virtual environment's Python finds its packages by the name that it was started under.
    program = shutil.which(os.path.expanduser(command))
    if program is None or not os.path.isabs(program):
        raise UsageError(f"There is no program {command!r}. Give its name or whole path, and its arguments in args.")
    return [program, *args]


def script_in(args: Sequence[str]) -> str | None:
    return next((arg for arg in args if arg.endswith(_SCRIPTS) and os.path.isabs(arg) and os.path.isfile(arg)), None)


def program_paths(argv: Sequence[str]) -> list[str]:
    """Without the system's folders, which every server can read. Never a script's folder, which may hold anything."""
    needed = [*_for_program(Path(argv[0]))]
    if script := script_in(argv[1:]):
        needed += _for_file(Path(script))
    found = list(dict.fromkeys(path.resolve() for path in needed if path.exists()))
    covering = {*found, *map(Path, FOR_PROGRAMS)}
    return [str(path) for path in found if str(path) not in FOR_PROGRAMS and covering.isdisjoint(path.parents)]


def search_path(program: str, readable: Sequence[str]) -> str:
    """The server's PATH, on which a `#!/usr/bin/env node` finds the interpreter that it was granted."""
    programs = [program, *filter(_is_program, readable)]
    return os.pathsep.join(dict.fromkeys([*map(os.path.dirname, programs), *_SYSTEM_PATH]))


def _for_program(program: Path) -> Iterator[Path]:
    if program.name == "uvx":
        yield program.resolve().with_name("uv")  # which does its work
    for path in filter(None, (program, _interpreter_of(program))):
        yield from _for_file(path)
        if (environment := path.parent.parent / "pyvenv.cfg").is_file():
            yield from (environment, path.parent, environment.with_name("lib"))
            yield from _base_python(environment)
        yield from _standard_library(path.resolve().parent.parent) if path.resolve().name.startswith("python") else ()


def _for_file(file: Path) -> Iterator[Path]:
    file = file.resolve()
    yield file
    if file.suffix not in (".js", ".mjs", ".cjs", ".ts"):
        return
    if holders := [folder for folder in file.parents if folder.name == "node_modules"]:
        yield holders[-1]
    elif package := next((folder for folder in file.parents if _is_node_package(folder)), None):
        yield from (package / "package.json", package / "node_modules")
        if (first := file.relative_to(package).parts[0]) in _CODE_FOLDERS:
            yield package / first


def _is_node_package(folder: Path) -> bool:
    return (folder / "package.json").is_file() or (folder / "node_modules").is_dir()


def _interpreter_of(program: Path) -> Path | None:
    try:
        with open(program, "rb") as file:
            line = file.readline(512)
    except OSError:
        return None
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") and b"\0" not in line else []
    if words and os.path.basename(words[0]) == "env":
        words = [shutil.which(word) or "" for word in words[1:] if not word.startswith("-")]
    # The line is the server's own, so it must not be a way to name just any file.
    return Path(words[0]) if words and _is_program(words[0]) else None


def _base_python(environment: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        for line in environment.read_text().splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home":
                yield from _standard_library(Path(value.strip()).parent)


def _standard_library(prefix: Path) -> Iterator[Path]:
    if any(prefix.glob("lib/python3*/os.py")):
        yield prefix / "lib"


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
