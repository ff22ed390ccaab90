"""From a definition as a person or a model wrote it to a Graph, noting every fault on the way."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pepe.protocol.encoding import decode
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line
from pepe.supervisor.config.names import peer
from pepe.supervisor.config.parse import read_value
from pepe.supervisor.config.values import NAME, NAME_RULE
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.graphs import definition, verdicts
from pepe.supervisor.graphs.definition import END, NODE_TYPES, Graph, Node
from pepe.supervisor.graphs.placeholders import BUILT_IN
from pepe.supervisor.graphs.problem import MOST_SHOWN, Problem

MOST_VERDICTS = 32
_ID = re.compile(r"[a-z0-9_-]{1,64}")
_RESERVED = (END, *BUILT_IN)
_OF_GRAPH = ("name", "agent", "entry", "nodes", "state", "max_steps")
_OF_NODE = {
    "agent": ("prompt", "next", "agent"),
    "verifier": ("prompt", "verdicts", "agent"),
    "human": ("ask", "next"),
    "parallel": ("agent", "tasks", "next"),
    "tool": ("tool", "args", "next", "agent"),
}
_KINDS = {str: "text in double quotes", list: "a list, in [ ]", dict: "an object, in { }", int: "a whole number"}
_NOTES = ("$", "_", "//")


@dataclass(frozen=True)
class Draft:
    """With problems, `graph` holds what could be read. `unread` are the ids of nodes whose edges are not all known."""

    graph: Graph
    problems: list[Problem]
    unread: frozenset[str]


def read(data: bytes | Mapping[str, Any], config: Config, owner: Agent | None, project: str | None, what: str) -> Draft:
    """Raises UsageError only where nothing more can be read."""
    raw = _object(data, what)
    return _Reader(config, owner).draft(raw, project)


def _object(data: bytes | Mapping[str, Any], what: str) -> dict[str, Any]:
    # An object goes through JSON too, so that it meets the same limits as a file.
    written = data if isinstance(data, bytes) else json.dumps(dict(data)).encode()
    if len(written) < 4096 and not decode(written).strip():
        raise UsageError(f"{what} is empty. A graph needs a name, an agent, an entry and nodes.")
    raw = read_value(written, what)
    if not isinstance(raw, dict):
        raise UsageError(f"{what} must hold one object, in {{ }}, with a name, an agent, an entry and nodes.")
    if isinstance(nodes := raw.get("nodes"), list) and len(nodes) > definition.MOST_NODES:
        raise UsageError(f"{what} has {len(nodes)} nodes, and the limit is {definition.MOST_NODES}. Split it.")
    return raw


def _shown(value: Any) -> str:
    return repr(value[:80]) if isinstance(value, str) else one_line(json.dumps(value, ensure_ascii=False), 60)


class _Fields:
    """One object's fields. A null counts as absent."""

    def __init__(self, raw: dict[str, Any], node: str | None, problems: list[Problem]) -> None:
        self.raw = raw
        self._node = node
        self._problems = problems

    def fault(self, text: str, warning: bool = False) -> None:
        self._problems.append(Problem(self._node, text, warning))

    def only(self, known: Collection[str], whose: str) -> bool:
        unknown = [key for key in self.raw if key not in known and not key.startswith(_NOTES)]
        for key in unknown[:MOST_SHOWN]:
            hint = suggest(key, known) or f" It has: {', '.join(known)}."
            self.fault(f"{whose} has no field {_shown(key)}.{hint}")
        return not unknown

    def get(self, key: str, kind: type, required: bool = True) -> Any:
        value = self.raw.get(key)
        if value is None:
            if required:
                self.fault(f"{key!r} is missing. Add it, as {_KINDS[kind]}.")
        elif type(value) is not kind:
            self.fault(f"{key!r} cannot be {_shown(value)}. Write {_KINDS[kind]}.")
        elif (required or kind is str) and not (value.strip() if isinstance(value, str) else value):
            self.fault(f"{key!r} is empty. Fill it in{'' if required else ', or remove it'}.")
        else:
            return value
        return None


class _Reader:
    def __init__(self, config: Config, owner: Agent | None) -> None:
        self._config = config
        self._owner = owner
        self._problems: list[Problem] = []
        self._unread: set[str] = set()
        self._positions: dict[str, int] = {}

    def draft(self, raw: dict[str, Any], project: str | None) -> Draft:
        fields = _Fields(raw, None, self._problems)
        fields.only(_OF_GRAPH, "A graph")
        if (name := fields.get("name", str)) and not NAME.fullmatch(name):
            fields.fault(f"{_shown(name)} cannot name a graph: {NAME_RULE}.")
        self._find_owner(fields, project)
        entry = fields.get("entry", str)
        state, max_steps = _state(fields), _max_steps(fields)
        nodes = [self._node(item, position) for position, item in enumerate(fields.get("nodes", list) or (), 1)]
        graph = Graph(
            name=name or "",
            project_id=self._owner.project.id if self._owner else "",
            agent_id=self._owner.id if self._owner else "",
            entry=entry or "",
            nodes=tuple(filter(None, nodes)),
            state=state,
            max_steps=max_steps,
        )
        return Draft(graph, self._problems, frozenset(self._unread))

    def _find_owner(self, fields: _Fields, project: str | None) -> None:
        if not (named := fields.get("agent", str, required=self._owner is None)):
            return
        try:
            if self._owner is None:
                self._owner = self._config.agent(named, project)
            elif peer(self._config, named, self._owner.project).id != self._owner.id:
                fields.fault(
                    f"'agent' is {_shown(named)}, but the graph is for {self._owner.handle}. Remove the field."
                )
        except UsageError as error:
            fields.fault(one_line(str(error), 400))

    def _node(self, raw: Any, position: int) -> Node | None:
        if not isinstance(raw, dict):
            self._problems.append(Problem(f"#{position}", f"It cannot be {_shown(raw)}. Write {_KINDS[dict]}."))
            return None
        node_id = self._id(raw, position)
        fields = _Fields(raw, node_id, self._problems)
        kind = fields.get("type", str)
        if kind not in NODE_TYPES:
            if kind:
                hint = suggest(kind, NODE_TYPES) or f" There are: {', '.join(NODE_TYPES)}."
                fields.fault(f"There is no node type {_shown(kind)}.{hint}")
            self._unread.add(node_id)
            return None
        known = _OF_NODE[kind]
        sound = fields.only(("id", "type", *known), f"A{'n' * (kind == 'agent')} {kind} node")
        values: dict[str, Any] = {key: fields.get(key, str) or "" for key in ("prompt", "ask", "tool") if key in known}
        if "agent" in known:
            values["agent_id"] = self._agent_id(fields)
        if "next" in known:
            target = fields.get("next", str, required=False)
            values["next"] = None if target == END else target
            sound = sound and target == raw.get("next")
        if "verdicts" in known:
            values["verdicts"] = _verdicts(fields)
            sound = sound and values["verdicts"] == raw.get("verdicts")
        if "tasks" in known:
            values["tasks"] = _tasks(fields)
        if "args" in known:
            values["args"] = fields.get("args", dict, required=False) or {}
        if not sound:
            self._unread.add(node_id)
        return NODE_TYPES[kind](id=node_id, **values)

    def _id(self, raw: dict[str, Any], position: int) -> str:
        """A node whose id cannot be used goes by its position, so that its other faults are still found."""
        stand_in = f"#{position}"
        fields = _Fields(raw, stand_in, self._problems)
        if not (node_id := fields.get("id", str)):
            return stand_in
        if not _ID.fullmatch(node_id):
            fields.fault(f"{_shown(node_id)} cannot be an id. Use up to 64 of a-z, 0-9, '_' and '-'.")
            self._unread.add(node_id)
        elif node_id in _RESERVED:
            fields.fault(f"The id {node_id!r} is reserved, as are all of {', '.join(_RESERVED)}. Choose another.")
            self._unread.add(node_id)
        elif (first := self._positions.setdefault(node_id, position)) != position:
            self._problems.append(Problem(node_id, f"Nodes #{first} and #{position} both have this id. Rename one."))
            self._unread.add(node_id)
        else:
            return str(node_id)
        return stand_in

    def _agent_id(self, fields: _Fields) -> str | None:
        if not (named := fields.get("agent", str, required=False)) or self._owner is None:
            return None
        try:
            return peer(self._config, named, self._owner.project).id
        except UsageError as error:
            fields.fault(one_line(str(error), 400))
            return None


def _state(fields: _Fields) -> dict[str, str]:
    state = {}
    for key, value in (fields.get("state", dict, required=False) or {}).items():
        if not _ID.fullmatch(key):
            fields.fault(f"{_shown(key)} cannot be a key of 'state'. Use up to 64 of a-z, 0-9, '_' and '-'.")
        elif key in _RESERVED:
            fields.fault(f"{key!r} is reserved, and cannot be a key of 'state'. Choose another.")
        state[key] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return state


def _max_steps(fields: _Fields) -> int:
    if (asked := fields.get("max_steps", int, required=False)) is None:
        return definition.DEFAULT_STEPS
    if (steps := max(1, min(int(asked), definition.MOST_STEPS))) != asked:
        fields.fault(f"'max_steps' goes from 1 to {definition.MOST_STEPS}, so it is taken as {steps}.", warning=True)
    return steps


def _verdicts(fields: _Fields) -> dict[str, str]:
    written = fields.get("verdicts", dict) or {}
    if len(written) > MOST_VERDICTS:
        fields.fault(f"It has {len(written)} verdicts, and the limit is {MOST_VERDICTS}.")
        return {}
    for word, target in written.items():
        if not verdicts.WORD.fullmatch(word):
            fields.fault(f"The verdict {_shown(word)} must be one word of up to 64 letters, digits, '_' and '-'.")
        elif word != word.lower():
            fields.fault(f"Write the verdict {word!r} in lower case. A reply matches it in any case.")
        if not isinstance(target, str):
            fields.fault(f'The verdict {_shown(word)} cannot lead to {_shown(target)}. Write a node\'s id, or "{END}".')
    return {word: target for word, target in written.items() if isinstance(target, str)}


def _tasks(fields: _Fields) -> tuple[str, ...]:
    tasks = fields.get("tasks", list) or []
    if len(tasks) > definition.MOST_TASKS:
        fields.fault(f"It has {len(tasks)} tasks, and the limit is {definition.MOST_TASKS}. Use two parallel nodes.")
    for position, task in enumerate(tasks[:MOST_SHOWN]):
        if not isinstance(task, str) or not task.strip():
            fields.fault(f"tasks[{position}] cannot be {_shown(task)}. Write the task as {_KINDS[str]}.")
    return tuple(task if isinstance(task, str) else "" for task in tasks)
