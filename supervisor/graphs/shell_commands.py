"""Which commands would run a value, or take it for an option or a path, however well it is quoted.

A script can store a value and use it later, so every expansion counts as one wherever text is run.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from pepe.supervisor.graphs.placeholders import TemplateError
from pepe.supervisor.graphs.shell_syntax import ARITHMETIC, HOLE, UNKNOWN, Command, Script, Word

_DEEPEST = 8
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[.*\])?\+?=", re.DOTALL)
# Bash, or a program that it starts, runs these or loads code by them.
_POTENT = re.compile(
    r"BASH\w*|LD_\w+|GIT_(?!AUTHOR|COMMITTER)\w+|PYTHON\w+|PERL\w+|RUBY\w+|NODE_OPTIONS|\w*(?:PATH|PAGER|EDITOR)|PS\d"
    r"|PROMPT_COMMAND|ENV|IFS|HOME|PWD|TMPDIR|SHELL|VISUAL|S?RANDOM|SECONDS|OPTIND|HISTCMD|LINENO|MAILCHECK|PEPE_VALUE_\d+"
)
_HOST = re.compile(f"(?:[\\w-]+=)?[a-z][a-z0-9+.-]*://[^/?#\\s]*{HOLE}", re.IGNORECASE)
_COMPARISONS = frozenset(("-eq", "-ne", "-lt", "-le", "-gt", "-ge"))
_RUN_TEXT = re.compile("alias|at|batch|compgen|complete|coproc|crontab|eval|fc|let|parallel|xargs")
_TAKE_NAMES = re.compile("declare|getopts|local|mapfile|read|readarray|readonly|typeset|unset|wait")
# The first kind also runs what comes on its standard input.
_READ_CODE = re.compile("duckdb|ed|ex|mariadb|mongosh|mysql|psql|runuser|script|sqlite3|ssh|su|vim")
_JOIN_TO_CODE = re.compile(f"{_READ_CODE.pattern}|enable|flock|hash|make|tmux|trap|watch")
# With `run` or `exec`, these start a program that is named somewhere among their arguments.
_LAUNCHERS = re.compile("bundle|conda|docker|docker-compose|kubectl|micromamba|npm|pdm|pipenv|pnpm|podman|poetry|uv")
# These run the command that follows their options. Beside each: the options that take a word of their own.
_WRAPPERS = {
    **dict.fromkeys(("builtin", "busybox", "command", "nohup", "setsid", "time"), ""),
    "doas": "-u",
    "env": "-u -C",
    "exec": "-a",
    "ionice": "-c -n",
    "nice": "-n",
    "stdbuf": "-i -o -e",
    "sudo": "-u -g",
    "timeout": "-s -k",
}
_PRINTERS = ("echo", "printf")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# Their first operand is a program, or the name of one. Beside each: the options that take words of their own.
_INTERPRETERS: dict[str, dict[str, int]] = {
    **{name: {"-o": 1, "-O": 1} for name in _SHELLS},
    **{name: {"-F": 1, "-v": 1} for name in ("awk", "gawk", "mawk")},
    **{name: {"-I": 1, "-r": 1} for name in ("ruby", "node", "perl")},
    **{name: {} for name in ("sed", "php", "lua", "elixir", "Rscript", "fish", "pwsh", "source", ".")},
    "python": {"-W": 1, "-X": 1},
    "jq": {"--arg": 2, "--argjson": 2, "--indent": 1},
}
_CODE_OPTION = re.compile(r"-[A-Za-z]{0,8}[cefEr]|--(?:eval|expression|file|print|source|command)")
_STANDARD_INPUT = re.compile(r"-|/dev/.*|/proc/.*")
_AS_ARGUMENT = "Keep the code fixed and pass values after it, as in bash -c 'echo \"$1\"' _ {{input}}."


@dataclass(frozen=True)
class Guard:
    """Once it is filled in, the word must not match `refused`."""

    word: Word
    refused: re.Pattern[str]
    reason: str


_AS_OPTION = "would be taken for an option. Put -- before it, or join it to its option, as in --name={{input}}."
_OPTION = re.compile(rf"\A{UNKNOWN}*-")
_OPTION_OF = {
    "echo": re.compile(rf"\A{UNKNOWN}*-[neE]+\Z"),
    "find": re.compile(rf"\A{UNKNOWN}*(?:-|[!(),;+]\Z)"),
    **dict.fromkeys(("test", "["), re.compile(r"\A(?:-[A-Za-z]{1,2}|[!()])\Z")),
}
_CLIMBING = re.compile(r"(?:\A|[/=])\.\.(?:/|\Z)")
_LEAVING = re.compile(rf"\A{UNKNOWN}*/|{_CLIMBING.pattern}")


def guards(script: Script, depth: int = 0) -> Iterator[Guard]:
    """What is left to check when the values are known. Raises TemplateError where no check would do."""
    if depth > _DEEPEST:
        raise TemplateError(f"Shells and wrappers are nested more than {_DEEPEST} deep.")
    for command in script.commands:
        for operator, target in command.redirects:
            if target.varies and (operator.endswith("&") or target.text.startswith("/dev/")):
                raise TemplateError("A value cannot name a descriptor or a device. Redirect to a file with > or <.")
            if target.holes:
                yield Guard(target, _CLIMBING if target.text[0] != HOLE else _LEAVING, "would leave its folder.")
        yield from _of_command(command, command.words, depth)


def _of_command(command: Command, words: list[Word], depth: int) -> Iterator[Guard]:
    if depth > _DEEPEST:
        raise TemplateError(f"Shells and wrappers are nested more than {_DEEPEST} deep.")
    start = next((at for at, word in enumerate(words) if not _is_assignment(word)), len(words))
    if start == len(words):
        return
    if words[start].varies:
        raise TemplateError("A value or a variable would choose the program that runs. Write the program's name out.")
    name, rest = _program(words[start]), words[start + 1 :]
    if name in _WRAPPERS:
        yield from _of_command(command, _wrapped(name, rest), depth + 1)
        return
    _check_builtin(name, rest)
    if _RUN_TEXT.fullmatch(name) or _is_given_code(name, rest, command):
        raise TemplateError(f"{name} could run a value as code. Move it to a node without values, or to a script file.")
    if name in _INTERPRETERS:
        _check_interpreter(name, rest, command, depth)
    elif name not in _PRINTERS:
        _check_inner(name, rest, command, depth)
    if name not in ("[[", "case", "for", "select", "export", "printf"):
        yield from _of_operands(name, rest)


def _is_given_code(name: str, words: list[Word], command: Command) -> bool:
    if _READ_CODE.fullmatch(name) and (
        command.after_pipe or any(operator == "<" and source.varies for operator, source in command.redirects)
    ):
        return True
    return bool(_JOIN_TO_CODE.fullmatch(name)) and any(word.varies for word in (*words, *command.fed))


def _takes_code(word: Word) -> bool:
    return (name := _program(word)) != "." and (name in _INTERPRETERS or bool(_READ_CODE.fullmatch(name)))


def _program(word: Word) -> str:
    name = word.text.rpartition("/")[2]
    return "python" if re.fullmatch(r"(?:python|pypy)[\d.]*", name) else name


def _is_assignment(word: Word) -> bool:
    if not (found := _ASSIGNMENT.match(word.text)):
        return False
    if found[2]:
        raise TemplateError(f"A command with values cannot assign to an array. {ARITHMETIC}")
    # Adding a fixed folder to $PATH is common, and gives a value no way in.
    extends_path = found[1] == "PATH" and not word.holes and word.text.count(UNKNOWN) == 1 and word.text[-2:] == ":\1"
    if word.varies and not extends_path:
        _check_name(found[1])
    return True


def _check_name(name: str) -> None:
    if _POTENT.fullmatch(name):
        raise TemplateError(f"A value in {name} could be run as code. Use a variable with a name in lower case.")


def _wrapped(name: str, words: list[Word]) -> list[Word]:
    at = 0
    while at < len(words) and not words[at].varies and re.match(r"-|\d", option := words[at].text):
        if name in ("env", "sudo") and re.match(r"-[A-Za-z]*[Ssi]|--(?:split|shell|login)", option) and option != "-i":
            raise TemplateError(f"{name} {option} could run a value as code. Leave that option out.")
        takes = option in _WRAPPERS[name].split()
        if (name, option) == ("sudo", "-i") or any(word.varies for word in words[at + 1 : at + 1 + takes]):
            raise TemplateError(f"A value cannot go with {name} {option}. Write it out, or leave that option out.")
        at += 1 + takes
    return words[at:]


def _check_builtin(name: str, words: list[Word]) -> None:
    texts, varies = [word.text for word in words], any(word.varies for word in words)
    if name == "[[" and varies and _COMPARISONS.intersection(texts):
        raise TemplateError(f"[[ ... ]] compares numbers by arithmetic. {ARITHMETIC}")
    if name in ("[[", "[", "test") and varies and ("-v" in texts or (name != "[[" and any(w.splits for w in words))):
        raise TemplateError(
            f"{name} could take a value for a variable's name. Quote every variable, and do without -v."
        )
    if name == "printf":
        if texts and re.match("-v.", texts[0]):
            raise TemplateError("Put a space between printf's -v and the variable's name.")
        start = 2 if texts[:1] == ["-v"] else 0
        if any(word.varies for word in words[: start + 1 + (texts[start : start + 1] == ["--"])]):
            raise TemplateError("A value would be printf's format. Write printf '%s' {{input}}.")
        _check_name(texts[1] if start and texts[1:] else "")
    if name in ("for", "select") and texts:
        _check_name(texts[0])
    if name == "export" and any(word.varies and not _is_assignment(word) for word in words):
        raise TemplateError("A value would name a variable. Write export NAME={{input}}.")
    if _TAKE_NAMES.fullmatch(name):
        evaluates = name in ("declare", "local", "typeset") and any(re.match(r"-\w*[in]", text) for text in texts)
        if varies or evaluates or any("[" in text or text.startswith("-C") for text in texts):
            raise TemplateError(f"{name} could evaluate a value. Assign it plainly, as in name={{{{input}}}}.")
        for text in texts:
            _check_name(text)


def _check_interpreter(name: str, words: list[Word], command: Command, depth: int) -> None:
    refusal = TemplateError(f"{name} would read a value as code. {_AS_ARGUMENT}")
    at = 0
    while at < len(words) and re.match("[-+].", words[at].text) and not words[at].varies:
        option = words[at].text
        at += 1 + _INTERPRETERS[name].get("-o" if name in _SHELLS and re.fullmatch(r"[-+]\w*o", option) else option, 0)
    code = [*words[at : at + 1]]
    # Some take more code after their first piece.
    if name not in (*_SHELLS, "python", "jq"):
        code += [word for before, word in pairwise(words) if _CODE_OPTION.fullmatch(before.text)]
        code += [word for word in words if re.match("-[ef]|--(?:expr|eval|file|source)", word.text)]
    from_input = name in _SHELLS and any(re.fullmatch(r"-[a-z]*s[a-z]*", word.text) for word in words[:at])
    if from_input or not code or _STANDARD_INPUT.fullmatch(code[0].text):
        if not command.fed and name != "jq" and not any(word.text in ("--version", "-V") for word in words):
            raise refusal
        code = command.fed
    if any(word.varies for word in code):
        raise refusal
    if name in _SHELLS:
        for word in code:
            list(guards(Script(word.text, command.after_pipe), depth + 1))


def _check_inner(name: str, words: list[Word], command: Command, depth: int) -> None:
    """A command within another's arguments, as in `find -exec` and `docker exec box sh -c`."""
    if _LAUNCHERS.fullmatch(name) and any(word.text in ("run", "exec") for word in words):
        # Of two in a row, the first is an image or a container that is named after its program.
        known = pairwise([*map(_takes_code, words), False])
        if (at := next((at for at, (this, after) in enumerate(known) if this and not after), None)) is not None:
            list(_of_command(command, words[at:], depth + 1))
    inner = [
        at
        for at, word in enumerate(words[:-1])
        if (name == "find" and word.text in ("-exec", "-execdir", "-ok", "-okdir"))
        or (_program(word) in _INTERPRETERS and word.text != "." and _CODE_OPTION.fullmatch(words[at + 1].text))
    ]
    for at, end in zip(inner, [*inner[1:], len(words)], strict=False):
        if words[at].text.startswith("-"):
            list(_of_command(command, words[at + 1 : end], depth + 1))
        else:
            _check_interpreter(_program(words[at]), words[at + 1 : end], command, depth)


def _of_operands(name: str, words: list[Word]) -> Iterator[Guard]:
    options = True
    for position, word in enumerate(words):
        if name == "echo" and position and not words[position - 1].varies and words[position - 1].text[:1] != "-":
            options = False
        options = options and (word.text != "--" or name in _OPTION_OF)
        if not word.holes:
            continue
        before = word.text[: word.text.index(HOLE)].replace(UNKNOWN, "")
        if options and name != "echo" and re.fullmatch(r"-[\w-]*", before):
            raise TemplateError(f"A value would complete the option {before}. Put a space or = between them.")
        if options and (not before or name == "echo"):
            yield Guard(word, _OPTION_OF.get(name, _OPTION), _AS_OPTION)
        if name == "echo" or any(map(str.isspace, word.text)):
            continue
        if _HOST.match(word.text):
            raise TemplateError("A value could change the host. Write the host out, with a / before the first value.")
        if "/" in word.text:
            yield Guard(word, _CLIMBING if word.text[0] != HOLE else _LEAVING, "would leave its folder.")
