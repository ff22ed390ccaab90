"""A session with its secrets masked. Whatever is shown or exported is made from this, and from nothing else."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.exports.heading import Heading
from pepe.supervisor.exports.masking import Mask
from pepe.supervisor.sessions.tree import Role, Shown, ShownCall, Tree

LABELS = {
    Role.USER: "User",
    Role.ASSISTANT: "Assistant",
    Role.TOOL: "Tool result",
    Role.SHELL: "User's command",
    Role.NOTE: "Note from Pepe",
    Role.COMPACTION: "Compaction",
    Role.ABORTED: "Aborted",
    Role.ERROR: "Error",
}


@dataclass(frozen=True)
class Branch:
    """`after` is the entry that it goes on from, or None if it began afresh."""

    after: int | None
    items: Sequence[Shown]


@dataclass(frozen=True)
class Step:
    """An entry, and each of its calls with the result if that came."""

    item: Shown
    calls: list[tuple[ShownCall, Shown | None]]


class Transcript:
    """`main` is the branch that ends at `leaf`, by default the active one.

    It may end in results for interrupted calls, which are not stored and have the id 0.
    """

    def __init__(self, tree: Tree, heading: Heading, mask: Mask, leaf: int | None = None) -> None:
        self.heading = heading
        self.running = tree.running
        self._tree, self._mask = tree, mask
        self.parents: dict[int, int | None] = {}
        for id_ in sorted(child for parent in (None, *tree.entries) for child in tree.children(parent)):
            self.parents[id_] = tree.entries[id_].parent
        if leaf is not None and leaf not in self.parents:
            raise UsageError(f"The session {self.heading.key!r} has no entry {leaf}. `show --tree` lists them.")
        self.leaf = tree.record.leaf if leaf is None else leaf
        branch, stored = tree.branch(leaf), len(tree.path(self.leaf))
        self.main = [
            self._masked(item) for item in (*branch[:stored], *(replace(cut, id=0) for cut in branch[stored:]))
        ]

    def entry(self, id_: int) -> Shown:
        return self._masked(self._tree.shown(id_))

    def children(self, parent: int | None) -> Sequence[int]:
        return self._tree.children(parent)

    def other_leaves(self) -> list[int]:
        return [leaf for leaf in self._tree.leaves() if leaf != self.leaf]

    def others(self) -> Iterator[Branch]:
        """All that is off the main branch, each entry once."""
        seen: set[int | None] = {None, *(item.id for item in self.main)}
        for leaf in self.other_leaves():
            ids: list[int] = []
            at: int | None = leaf
            while at is not None and at not in seen:
                ids.append(at)
                at = self.parents[at]
            seen.update(ids)
            yield Branch(at, [self.entry(id_) for id_ in reversed(ids)])

    def fields(self, item: Shown) -> dict[str, Any]:
        """An entry in `--json` and in JSONL."""
        return {
            "id": item.id or None,
            "parent": self.parents.get(item.id, self.leaf),
            "at": item.at,
            "role": item.role.value,
            "text": item.text,
            "typed": item.typed if item.role in (Role.USER, Role.SHELL) else None,
            "images": list(item.images),
            "tool_calls": [dict(vars(call)) for call in item.calls],
            "tool_call_id": item.answers if item.role is Role.TOOL else None,
            "failed": item.failed,
        }

    def _masked(self, item: Shown) -> Shown:
        def clean(text: str) -> str:
            return well_formed(self._mask(text))

        calls = (
            ShownCall(clean(call.id), clean(call.name), well_formed(self._mask.arguments(call.arguments)))
            for call in item.calls
        )
        return replace(
            item,
            text=well_formed(self._mask(item.text, cut=item.role is Role.ABORTED)),
            typed=clean(item.typed),
            images=tuple(map(clean, item.images)),
            calls=tuple(calls),
            answers=clean(item.answers),
        )


def steps(items: Sequence[Shown]) -> list[Step]:
    """A result whose call is not among the items is a step of its own."""
    made: list[Step] = []
    waiting: dict[str, deque[int]] = {}
    for item in items:
        if item.role is Role.TOOL and waiting.get(item.answers):
            at = waiting[item.answers].popleft()
            made[-1].calls[at] = made[-1].item.calls[at], item
            continue
        made.append(Step(item, [(call, None) for call in item.calls]))
        waiting = defaultdict(deque)
        for at, call in enumerate(item.calls):
            waiting[call.id].append(at)
    return made


def arguments_of(call: ShownCall) -> list[tuple[str, str]]:
    """By name, with texts as they read. What is no JSON object comes whole, under no name."""
    try:
        if isinstance(given := json.loads(call.arguments or "{}"), dict):
            return [
                (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
                for name, value in given.items()
            ]
    except (ValueError, RecursionError):
        pass
    return [("", call.arguments)]


def gist(call: ShownCall, limit: int = 100) -> str:
    """Its first argument, which is most often the command, path or query."""
    return one_line(next((value for _, value in arguments_of(call)), ""), limit)
