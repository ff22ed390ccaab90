"""The tools that run commands, through the sandbox slot."""

import asyncio
from pathlib import PurePath

from pepe.protocol.errors import ToolError, suggest
from pepe.supervisor.slots import sandbox
from pepe.supervisor.tools.tool import Output, ToolContext

# Linux takes 128 KiB in one argument.
ARGUMENT_BYTES = 120_000
_LONGEST_TIMEOUT_MS = 3_600_000
# By language: the program, its file suffixes, and the arguments before inline code and between that and its own.
_LANGUAGES = {
    "python": ("python3", (".py",), "-c", ()),
    "node": ("node", (".js", ".mjs", ".cjs"), "-e", ("--",)),
    "ruby": ("ruby", (".rb",), "-e", ("--",)),
    "bash": ("bash", (".sh", ".bash"), "-c", ("script",)),
    "elixir": ("elixir", (".exs",), "-e", ("--",)),
}
_ALIASES = {"python3": "python", "py": "python", "javascript": "node", "js": "node", "sh": "bash", "shell": "bash"}


async def bash(ctx: ToolContext, command: str, timeout_ms: int = sandbox.DEFAULT_TIMEOUT_MS) -> Output:
    """Run a shell command in the working folder, inside the sandbox. Each call starts afresh, and whatever it
    leaves running is ended.

    Args:
        timeout_ms: When to stop it. The default is 60000.
    """
    return await run_command(ctx, "bash", ["-c", command], timeout_ms)


async def run_script(
    ctx: ToolContext,
    language: str | None = None,
    code: str | None = None,
    file: str | None = None,
    args: list[str] | None = None,
) -> Output:
    """Run a program inside the sandbox, for up to a minute. Give either code or file.

    Args:
        language: python, node, ruby, bash or elixir. The default follows the file's name, else python.
    """
    if bool(code) == bool(file):
        raise ToolError("Give either `code` or `file`, and not both.")
    by_suffix = (name for name, (_, suffixes, _, _) in _LANGUAGES.items() if PurePath(file or "").suffix in suffixes)
    name = _ALIASES.get(language.lower(), language.lower()) if language else next(by_suffix, "python")
    if name not in _LANGUAGES:
        raise ToolError(f"The language must be one of {', '.join(_LANGUAGES)}.{suggest(name, _LANGUAGES)}")
    program, _, inline, between = _LANGUAGES[name]
    script = [inline, code, *between] if code else [await asyncio.to_thread(_script_path, ctx, file or "")]
    return await run_command(ctx, program, [*script, *(args or ())], sandbox.DEFAULT_TIMEOUT_MS)


def _script_path(ctx: ToolContext, file: str) -> str:
    with ctx.reach.at(file) as (folder, relative), folder.open(relative, 2**62):
        return str(folder.root / relative)


async def run_command(ctx: ToolContext, program: str, argv: list[str], timeout_ms: int) -> Output:
    if not 0 < timeout_ms <= _LONGEST_TIMEOUT_MS:
        raise ToolError(f"timeout_ms must be from 1 to {_LONGEST_TIMEOUT_MS}.")
    if any("\0" in argument for argument in argv):
        raise ToolError("A command cannot hold a NUL character.")
    if any(len(argument.encode()) > ARGUMENT_BYTES for argument in argv):
        raise ToolError(f"That is over {ARGUMENT_BYTES} bytes. Save it with write_file, and run the file.")
    opts = {"env": await ctx.command_environment(), "timeout_ms": timeout_ms}
    answered = await sandbox.run(ctx.slots, program, argv, opts)
    output, status = answered.value
    text = f"{output.rstrip()}\n[exit status {status}]".lstrip("\n") if status else output or "[no output]"
    return Output(text, error=bool(status), outside=ctx.slots.outside(answered.plugin) if answered.plugin else None)
