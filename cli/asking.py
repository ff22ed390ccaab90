"""Putting questions to the person at the terminal."""

import json
import os
import sys
import termios
from collections.abc import Mapping, Sequence

from pepe.cli import terminal
from pepe.cli.reading import typed_bytes
from pepe.protocol.text import one_line
from pepe.supervisor.permissions.person import Answer, Question

_LABELS = {
    Answer.ONCE: "Allow once",
    Answer.RUN: "Allow every {tool} call for the rest of this run",
    Answer.SESSION: "Allow every {tool} call for this session",
    Answer.ALWAYS: "Always allow {agent} to use {tool}",
    Answer.DENY: "Deny",
}


def labels(question: Question) -> list[str]:
    return [_LABELS[answer].format(tool=question.tool, agent=question.agent) for answer in question.answers]


def remarks(question: Question) -> list[str]:
    """Our own lines about why the question is asked."""
    lines = []
    if caution := question.caution:
        lines += [*caution.notes, f"This needs your yes each time: {caution.reason}."]
    if question.tainted_by:
        sources = ", ".join(question.tainted_by)
        lines.append(f"This run has read outside content ({sources}), so earlier approvals do not count in it.")
    return lines


class TerminalPerson:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def find(cls) -> "TerminalPerson | None":
        """Someone who can see a question and type an answer, also when the prompt came through a pipe."""
        if not os.isatty(2):
            return None
        try:
            descriptor = 0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY)
        except OSError:
            return None
        return cls(descriptor)

    async def approve(self, question: Question) -> Answer:
        lines = [f"\n{question.agent} wants to run {question.tool}:"]
        for name, value in question.arguments.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if "\n" in text and question.caution and question.caution.preview:
                text = "(see the change below)"
            # The bar keeps an argument's lines from passing for ours.
            lines.append(f"  | {one_line(name)}: " + text.replace("\n", "\n  |   "))
        if question.caution and question.caution.preview:
            lines.append("The change:\n  | " + question.caution.preview.replace("\n", "\n  | "))
        last = len(question.answers) - 1
        shortcuts = {"y": 0, "yes": 0, "n": last, "no": last}
        picked = await self._menu("\n".join([*lines, *remarks(question)]), labels(question), shortcuts)
        return Answer.DENY if picked is None else question.answers[picked]

    async def choose(self, question: str, choices: Sequence[str]) -> str | None:
        heading = "\nThe agent asks:\n  | " + question.replace("\n", "\n  | ")
        picked = await self._menu(heading, [one_line(choice, 500) for choice in choices], {})
        return None if picked is None else choices[picked]

    async def _menu(self, heading: str, labels: Sequence[str], shortcuts: Mapping[str, int]) -> int | None:
        # What was typed before the question appeared is no answer to it.
        termios.tcflush(self._descriptor, termios.TCIFLUSH)
        terminal.say("\n".join([heading, *(f"  {at}. {label}" for at, label in enumerate(labels, 1))]))
        known = {**{str(at + 1): at for at in range(len(labels))}, **shortcuts}
        while True:
            terminal.write(sys.stderr, f"Choose 1-{len(labels)}: ")
            if not (line := (await typed_bytes(self._descriptor)).decode(errors="replace")):
                terminal.say("")
                return None
            if (typed := line.strip().lower()) in known:
                return known[typed]
