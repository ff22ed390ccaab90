"""A whole session, for people to read and to move about in. A turn never loads this much."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pepe.protocol.messages import INTERRUPTED, NOTE, Message, text_of
from pepe.supervisor.models.lenient import as_object, as_objects, as_text
from pepe.supervisor.privacy.tokens import TOKEN
from pepe.supervisor.sessions.marks import FAILED, SHELL, TYPED
from pepe.supervisor.store.sessions import Entry, Kind, Record


class Role(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"
    SHELL = "shell"
    NOTE = "note"
    COMPACTION = "compaction"
    ABORTED = "aborted"
    ERROR = "error"


@dataclass(frozen=True)
class ShownCall:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Shown:
    """An entry as a person reads it, with real values for redaction's tokens. Secrets are not masked in it.

    `text` is the whole message, a tool's or a command's output, a compaction's summary, the part of a reply that came
    before an abort, or an error. `typed` is a user's message before templates and files, or a `!` command.
    `answers` is the id of the call that a tool's result is for.
    """

    id: int
    at: float
    role: Role
    text: str
    typed: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[ShownCall, ...] = ()
    answers: str = ""
    failed: bool = False


@dataclass
class Tree:
    """`running` is whether a turn was under way when it was read."""

    record: Record
    entries: dict[int, Entry]
    running: bool = False
    _children: dict[int | None, list[int]] = field(default_factory=lambda: defaultdict(list))
    _roots: dict[int, int] = field(default_factory=dict)
    _states: dict[int, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A parent is always older than its child.
        for entry in sorted(self.entries.values(), key=lambda entry: entry.id):
            if entry.kind == Kind.STAND_IN:
                continue
            self._roots[entry.id] = entry.id if entry.parent is None else self._roots[entry.parent]
            if entry.kind == Kind.STATE:
                self._states[self._roots[entry.id]] = entry.data
            else:
                self._children[entry.parent].append(entry.id)
        if self.record.leaf is not None:
            self._states[self._roots[self.record.leaf]] = self.record.state

    def children(self, parent: int | None) -> Sequence[int]:
        """Oldest first. Those of None are the roots: one for each time that the session started afresh."""
        return self._children.get(parent, ())

    def leaves(self) -> list[int]:
        return sorted(child for children in self._children.values() for child in children if not self.children(child))

    def root(self, entry: int) -> int:
        return self._roots[entry]

    def state_of(self, entry: int) -> Mapping[str, Any] | None:
        """What the session remembered when it last was in this entry's conversation."""
        return self._states.get(self._roots[entry])

    def path(self, leaf: int | None) -> list[Entry]:
        """From a root down to this entry."""
        path = []
        while leaf is not None:
            path.append(self.entries[leaf])
            leaf = path[-1].parent
        return path[::-1]

    def branch(self, leaf: int | None = None) -> list[Shown]:
        """By default the active one. A call that a crash left without a result has one here, under the call's id."""
        path = self.path(self.record.leaf if leaf is None else leaf)
        waiting = [] if self.running and leaf in (None, self.record.leaf) else unanswered([e.data for e in path])
        cut = (Shown(path[-1].id, path[-1].at, Role.TOOL, INTERRUPTED, answers=call, failed=True) for call in waiting)
        return [*(self.shown(entry.id) for entry in path), *cut]

    def shown(self, id_: int) -> Shown:
        entry = self.entries[id_]
        data, state = entry.data, self.state_of(id_)
        values = state["vault"]["values"] if state and state.get("reversible", True) else {}

        def restored(text: str) -> str:
            return TOKEN.sub(lambda found: values.get(found[0], {}).get("text", found[0]), text) if values else text

        if entry.kind == Kind.COMPACTION:
            return Shown(id_, entry.at, Role.COMPACTION, restored(data["summary"]), typed=data["by"])
        if entry.kind == Kind.ENDING:
            role, text = (Role.ABORTED, data["partial"]) if data["cancelled"] else (Role.ERROR, data["reason"])
            return Shown(id_, entry.at, role, text, failed=not data["cancelled"])
        if data.get("role") == "assistant":
            calls = (ShownCall(call.id, call.name, restored(call.arguments)) for call in _calls(data))
            return Shown(id_, entry.at, Role.ASSISTANT, restored(text_of(data)), calls=tuple(calls))
        return _not_the_models(entry)


def _not_the_models(entry: Entry) -> Shown:
    message, text = entry.data, text_of(entry.data)
    if message.get("role") == "tool":
        failed = message.get(FAILED, False)
        return Shown(entry.id, entry.at, Role.TOOL, text, answers=as_text(message.get("tool_call_id")), failed=failed)
    if shell := message.get(SHELL):
        output = text.split(f"\n$ {shell['command']}\n", 1)[-1]
        return Shown(entry.id, entry.at, Role.SHELL, output, shell["command"], failed=shell["failed"])
    if message.get(NOTE) or message.get("role") != "user":
        return Shown(entry.id, entry.at, Role.NOTE, text)
    if isinstance(message.get("content"), str):
        return Shown(entry.id, entry.at, Role.USER, text, message.get(TYPED, text))
    urls = (as_text(as_object(part.get("image_url")).get("url")) for part in as_objects(message.get("content")))
    return Shown(entry.id, entry.at, Role.USER, text, message.get(TYPED, text), tuple(filter(None, urls)))


def _calls(message: Message) -> Iterator[ShownCall]:
    for call in as_objects(message.get("tool_calls")):
        function = as_object(call.get("function"))
        yield ShownCall(as_text(call.get("id")), as_text(function.get("name")), as_text(function.get("arguments")))


def unanswered(messages: Sequence[Message]) -> list[str]:
    """The ids of the last step's calls that have no result."""
    answered = set()
    for message in reversed(messages):
        if message.get("role") != "tool":
            return [call.id for call in _calls(message) if call.id not in answered]
        answered.add(as_text(message.get("tool_call_id")))
    return []
