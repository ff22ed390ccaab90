"""Enough of bash's grammar to tell how each value is quoted, and which word of which command it is in.

A value stands in the text as one HOLE. Whatever is not understood raises, so nothing is let through on a guess.
"""

import re
from dataclasses import dataclass, field
from enum import Enum

from pepe.supervisor.graphs.placeholders import TemplateError

HOLE = "\0"
UNKNOWN = "\1"
"""In a word's text: an expansion, which may hold a value that the script has stored."""
_DEEPEST = 40
_BLANK = re.compile(r"(?>[ \t]|\\\n)*+")
_REDIRECT = re.compile(r"(?:\d{1,9}|\{\w{1,64}\})?(<<<|<<-|<<|&>>|&>|>>|>\||>&|<&|<>|<(?!\()|>(?!\())")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*+|[\d@*#?$!-])", re.ASCII)
_BRACED = re.compile(
    r"""\$\{\#?([A-Za-z_]\w*+|\d++|[@*#?])(?:\[(?:[@*]|\d++)\])?
        (?: :[\d :-]*+ | (?::?[-+?]|[#%/^,])(?>[^\0$`'"\\{}()]|\$\w)*+ )?\}""",
    re.ASCII | re.VERBOSE,
)
_SUM = re.compile(r"\(\((?>[\d\s+*/%<>=!&|^~?:,-]|\([\d\s+*/%-]*+\))*+\)\)")
_ARRAY = re.compile(r"[A-Za-z_]\w*\+?=")
_SET_BY_THE_SYSTEM = ("HOME", "PWD", "TMPDIR", "$", "?", "#")
_OPENERS = ("!", "{", "}", "if", "then", "elif", "else", "do", "while", "until", "time")
ARITHMETIC = "Bash runs commands that it finds in arithmetic. Use `expr`, or `[ ... ]` to compare."


class Quoting(Enum):
    """What takes a hole's place, so that its variable expands to one piece of text."""

    BARE = '"${%s}"'
    DOUBLE = "${%s}"
    SINGLE = "'\"${%s}\"'"
    ANSI = "'\"${%s}\"$'"
    COMMENT = "%s"


@dataclass
class Word:
    """`text` is without its quotes, and `holes` are the positions of its HOLEs. It `splits` at a bare expansion."""

    text: str = ""
    holes: list[int] = field(default_factory=list)
    quoted: bool = False
    splits: bool = False

    @property
    def varies(self) -> bool:
        return HOLE in self.text or UNKNOWN in self.text


@dataclass
class Command:
    """`fed` are its here-documents and here-strings. One that comes anywhere `after_pipe` may be reading from it."""

    words: list[Word] = field(default_factory=list)
    redirects: list[tuple[str, Word]] = field(default_factory=list)
    fed: list[Word] = field(default_factory=list)
    after_pipe: bool = False


_Document = tuple[Command, str, Word, range]
"""A here-document whose body starts on the next line: its operator, its delimiter, and where that is written."""


class Script:
    """`quoting` is by the position of each hole. `edits` replace the character at a position."""

    def __init__(self, text: str, after_pipe: bool = False) -> None:
        self._after_pipe = after_pipe
        self.commands: list[Command] = []
        self.quoting: dict[int, Quoting] = {}
        self.edits: dict[int, str] = {}
        self._text, self._at, self._end, self._depth = text, 0, len(text), 0
        self._list(nested=False)

    def _sees(self, *starts: str) -> bool:
        return self._text.startswith(starts, self._at, self._end)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at, self._end):
            self._at = found.end()
        return found

    def _line_end(self) -> int:
        found = self._text.find("\n", self._at, self._end)
        return self._end if found < 0 else found

    def _new_command(self) -> Command:
        self.commands.append(Command(after_pipe=self._after_pipe))
        return self.commands[-1]

    def _list(self, nested: bool) -> None:
        """Commands up to the end or, if `nested`, to the closing parenthesis."""
        self._depth += 1
        if self._depth > _DEEPEST:
            raise TemplateError(f"The command is nested more than {_DEEPEST} deep.")
        cases, documents = 0, list[_Document]()
        while True:
            cases = max(0, cases + self._command(documents))
            mark = self._text[self._at : min(self._at + 1, self._end)]
            if self._sees("||"):
                self._at += 1
            elif mark == "|":
                self._after_pipe = True
            self._at += len(mark)
            if not mark or (mark == ")" and not cases):
                break
            if mark == "(":
                self._list(nested=True)
            while mark == "\n" and documents:
                self._document(*documents.pop(0))
        if nested != bool(mark) or documents:
            raise TemplateError("Its parentheses do not match, or a here-document is never closed.")
        self._depth -= 1

    def _command(self, documents: list[_Document]) -> int:
        """Reads up to a separator, and gives the number of `case` statements opened, less those closed."""
        command, cases = self._new_command(), 0
        while self._take(_BLANK) and self._at < self._end:
            testing = bool(command.words) and command.words[0].text == "[[" and command.words[-1].text != "]]"
            if self._sees("#"):
                end = self._line_end()
                self.quoting |= {at: Quoting.COMMENT for at in range(self._at, end) if self._text[at] == HOLE}
                self._at = end
            elif testing and self._sees(*"&|()<>\n") and not self._sees("<(", ">("):
                self._at += 1
            elif redirect := self._take(_REDIRECT):
                self._redirect(command, redirect[1], documents)
            elif self._sees("(("):
                self._sum()
            elif self._sees(*";&|()\n"):
                break
            else:
                word = self._word()
                keyword = "" if command.words or word.quoted else word.text
                cases += (keyword == "case") - (keyword == "esac")
                if keyword not in _OPENERS:
                    command.words.append(word)
                if len(command.words) in (2, 3) and _ends_heading(command.words):
                    command = self._new_command()
        return cases

    def _redirect(self, command: Command, operator: str, documents: list[_Document]) -> None:
        self._take(_BLANK)
        start, target = self._at, self._word()
        if operator in ("<<", "<<-"):
            documents.append((command, operator, target, range(start, self._at)))
        elif operator == "<<<":
            command.fed.append(target)
        else:
            command.redirects.append((operator, target))

    def _sum(self) -> None:
        if not self._take(_SUM):
            raise TemplateError(f"A command with values can do arithmetic only on plain numbers. {ARITHMETIC}")

    def _word(self) -> Word:
        word = Word()
        while self._at < self._end:
            if self._sees("<(", ">("):
                self._after_pipe |= self._sees(">(")
                self._at += 2
                self._list(nested=True)
                word.text += UNKNOWN
            elif self._sees("(") and _ARRAY.fullmatch(word.text):
                raise TemplateError('A command with values cannot build an array. Use `set -- A B`, and "$@".')
            elif self._sees(*" \t\n;&|()<>"):
                break
            elif self._sees("'", "$'"):
                self._single(word)
            elif self._sees('"', '$"'):
                self._at += 1 + self._sees("$")
                word.quoted = True
                while not self._sees('"'):
                    self._character(word, Quoting.DOUBLE)
                self._at += 1
            else:
                self._character(word, Quoting.BARE)
        return word

    def _single(self, word: Word) -> None:
        quoting = Quoting.ANSI if self._sees("$") else Quoting.SINGLE
        self._at += 1 + self._sees("$")
        word.quoted = True
        while not self._sees("'"):
            if quoting is Quoting.ANSI and self._sees("\\"):
                word.text += "\\" + self._escaped()
            else:
                self._literal(word, quoting)
        self._at += 1

    def _literal(self, word: Word, quoting: Quoting) -> None:
        if self._at >= self._end:
            raise TemplateError("A quote is never closed.")
        if self._sees(HOLE):
            self.quoting[self._at] = quoting
            word.holes.append(self._at)
        word.text += self._text[self._at]
        self._at += 1

    def _escaped(self) -> str:
        if self._sees("\\" + HOLE):
            raise TemplateError("A backslash stands right before a value. Remove it, or write two.")
        self._at += 2
        return self._text[self._at - 1 : min(self._at, self._end)]

    def _character(self, word: Word, quoting: Quoting) -> None:
        """The next character or expansion, where bash expands."""
        if self._sees("\\"):
            escaped = self._escaped()
            if escaped != "\n":
                word.quoted = True
                word.text += escaped if quoting is Quoting.BARE or escaped in '$`"\\' else "\\" + escaped
        elif self._sees("`"):
            raise TemplateError("A command with values cannot use backticks. Write $(...).")
        elif self._sees("$" + HOLE):
            self.edits[self._at] = "\\$"
            self._literal(word, quoting)
        elif self._sees("$(("):
            self._at += 1
            self._sum()
            word.text += "0"
        elif self._sees("$("):
            self._at += 2
            self._list(nested=True)
            word.text += UNKNOWN
            word.splits |= quoting is Quoting.BARE
        elif variable := self._take(_VARIABLE) or self._take(_BRACED):
            fixed = variable[0].strip("${}") in _SET_BY_THE_SYSTEM or variable[0] == "$$"
            word.text += variable[0] if fixed else UNKNOWN
            word.splits |= quoting is Quoting.BARE and not fixed
        elif self._sees("${", "$["):
            raise TemplateError(
                "A command with values can use only plain forms of ${...}, with no value inside, since bash "
                "evaluates the others. Set a variable first, as in name={{input}}."
            )
        else:
            self._literal(word, quoting)

    def _document(self, command: Command, operator: str, delimiter: Word, written: range) -> None:
        if not re.fullmatch(r"[\w.-]+", delimiter.text):
            raise TemplateError("End a here-document with a plain word, such as EOF.")
        start = stop = self._at
        while (line := self._text[stop : self._line_end()]).lstrip("\t" * (operator == "<<-")) != delimiter.text:
            self._at = stop = stop + len(line) + 1
            if stop > self._end:
                raise TemplateError(f"The here-document has no line {delimiter.text!r} to end it.")
        after, outer_end, body = min(stop + len(line) + 1, self._end), self._end, Word()
        if not delimiter.quoted and "\\\n" in self._text[start:stop]:
            raise TemplateError("A line of a here-document ends in a backslash. Join the two lines.")
        self._at, self._end = start, stop
        while self._at < stop:
            (self._literal if delimiter.quoted else self._character)(body, Quoting.DOUBLE)
        if delimiter.quoted and body.holes:
            # Nothing expands in a quoted one, so it becomes an unquoted one in which all else is escaped.
            self.edits |= dict.fromkeys(written, "") | {written[0]: f" {delimiter.text}"}
            self.edits |= {at: "\\" + self._text[at] for at in range(start, stop) if self._text[at] in "\\$`"}
        command.fed.append(body)
        self._at, self._end = after, outer_end


def _ends_heading(words: list[Word]) -> bool:
    """A command can follow `function NAME` and `for NAME do` with no separator."""
    first = words[0].text
    return first == "function" or (first in ("for", "select") and len(words) == 3 and words[2].text == "do")
