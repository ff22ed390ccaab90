"""Values in a shell command. Each is set as a variable ahead of the command, so bash never parses it as part of one."""

import shlex
from collections.abc import Callable

from pepe.protocol.text import one_line
from pepe.supervisor.graphs.placeholders import Filling, Part, Reference, TemplateError, references
from pepe.supervisor.graphs.shell_commands import Guard, guards
from pepe.supervisor.graphs.shell_syntax import HOLE, UNKNOWN, Quoting, Script
from pepe.supervisor.tools.commands import ARGUMENT_BYTES

_TOO_LONG = f"The command is over {ARGUMENT_BYTES:,} bytes. Save long text with write_file, and read the file."


def prepared(parts: list[Part]) -> Callable[[Filling], str]:
    """Raises TemplateError for a command that cannot be made safe. The result raises for a value that cannot."""
    literals = [part for part in parts if isinstance(part, str)]
    if any(HOLE in text or UNKNOWN in text for text in literals):
        raise TemplateError("The command holds a control character. Remove it.")
    if len(text := HOLE.join(literals)) > ARGUMENT_BYTES:
        raise TemplateError(_TOO_LONG)
    script = Script(text)
    checks = list(guards(script))
    holes = dict(zip((at for at, character in enumerate(text) if character == HOLE), references(parts), strict=True))
    live = dict.fromkeys(reference for at, reference in holes.items() if script.quoting[at] is not Quoting.COMMENT)
    names = {reference: f"PEPE_VALUE_{number}" for number, reference in enumerate(live, 1)}
    edits = script.edits | {at: script.quoting[at].value % names.get(item, item.key) for at, item in holes.items()}
    body = "".join(edits.get(at, character) for at, character in enumerate(text))

    def fill(filling: Filling) -> str:
        values = {reference: filling.counted(filling.value(reference)) for reference in names}
        for reference, value in values.items():
            if HOLE in value:
                raise TemplateError(f"The value of {reference} holds a NUL character, which no command can be given.")
        command = "".join(f"{names[reference]}={shlex.quote(value)}\n" for reference, value in values.items()) + body
        if len(command.encode(errors="replace")) > ARGUMENT_BYTES:
            raise TemplateError(_TOO_LONG)
        for guard in checks:
            _check(guard, [holes[at] for at in guard.word.holes], values, filling)
        return command

    return fill


def _check(guard: Guard, within: list[Reference], values: dict[Reference, str], filling: Filling) -> None:
    first, *others = guard.word.text.split(HOLE)
    # The folders that the template itself spells out are its author's business.
    folder, slash, start = first.rpartition("/")
    filled = "".join(filling.counted(values[item] + text) for item, text in zip(within, others, strict=True))
    if guard.refused.search(slash + start + filled):
        shown = one_line(folder + slash + start + filled, 80).replace(UNKNOWN, "$…")
        raise TemplateError(f"With the value of {within[0]}, {shown!r} {guard.reason}")
