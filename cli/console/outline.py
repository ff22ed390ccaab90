"""A session's tree as lines. The main line runs straight down, and a branch that leaves it is indented."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pepe.protocol.text import one_line
from pepe.supervisor.sessions.tree import Role, Shown, Tree

LEGEND = "▶ you are here, ● the active branch, ○ others"
_DEEPEST = 8
_WIDTH = 100
_SPEAKERS = {Role.USER: "you", Role.ASSISTANT: "agent", Role.COMPACTION: "summary"}


@dataclass(frozen=True)
class Row:
    entry: int
    label: str
    here: bool


def outline(tree: Tree) -> list[Row]:
    leaf = tree.record.leaf
    active = {entry.id for entry in tree.path(leaf)}
    rows = []
    waiting = list(_onward(tree.children(None), active, 0))
    while waiting:
        entry, depth, branches_off = waiting.pop()
        item = tree.shown(entry)
        # A response and its results are one row, so that no choice parts a call from its result.
        while item.calls and entry != leaf and (result := _only_result(tree, entry)):
            entry = result
        indent = "│ " * (min(depth, _DEEPEST) - branches_off) + "├─" * branches_off
        mark = "▶" if entry == leaf else "●" if entry in active else "○"
        rows.append(Row(entry, f"{indent}{mark} #{entry} {gist(item)}", entry == leaf))
        waiting += _onward(tree.children(entry), active, depth)
    return rows


def gist(item: Shown) -> str:
    if item.role is Role.SHELL:
        return f"you: !{one_line(item.typed, _WIDTH)}"
    text = one_line(item.typed if item.role is Role.USER else item.text, _WIDTH)
    calls = one_line(", ".join(call.name for call in item.calls), _WIDTH)
    return f"{_SPEAKERS.get(item.role, item.role)}: {f'[{calls}] ' if calls else ''}{text}".rstrip(": ")


def _onward(children: Sequence[int], active: set[int], depth: int) -> Iterator[tuple[int, int, bool]]:
    """In the reverse of the order of their rows. The line goes on with the active child, or else the newest."""
    if children:
        main = next((child for child in children if child in active), children[-1])
        yield main, depth, False
        yield from ((child, depth + 1, True) for child in reversed(children) if child != main)


def _only_result(tree: Tree, entry: int) -> int | None:
    children = tree.children(entry)
    return children[0] if len(children) == 1 and tree.entries[children[0]].data.get("role") == "tool" else None
