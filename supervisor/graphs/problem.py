"""What is wrong with a graph, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

from pepe.protocol.errors import UsageError
from pepe.protocol.wording import counted

MOST_SHOWN = 1000


@dataclass(frozen=True)
class Problem:
    """`node` is None for the graph as a whole. A warning does not stop an import."""

    node: str | None
    text: str
    warning: bool = False

    def __str__(self) -> str:
        return f"node {self.node}: {self.text}" if self.node else self.text


class InvalidGraph(UsageError):
    def __init__(self, what: str, problems: Sequence[Problem]) -> None:
        self.problems = sorted(problems, key=lambda problem: problem.warning)
        errors = sum(not problem.warning for problem in problems)
        lines = [f"  {'warning: ' if item.warning else ''}{item}" for item in self.problems[:MOST_SHOWN]]
        if len(problems) > MOST_SHOWN:
            lines.append(f"  and {len(problems) - MOST_SHOWN} more")
        super().__init__("\n".join([f"{what} has {counted(errors, 'problem')}, and was not imported:", *lines]))
