"""A run's state: a value for each key, with the taint and the privacy that follow it into the next node."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.text import untrusted
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.graphs.definition import Graph, HumanNode, Node, ToolNode
from pepe.supervisor.graphs.records import outside_of
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins.enabling import hooks_of
from pepe.supervisor.privacy.vault import Vault
from pepe.supervisor.store.graph_runs import StepRow

MOST_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Value:
    """`quoted` is false for a person's own words: they may be tainted by the question, but are there to be followed."""

    text: str
    outside: frozenset[Outside] = frozenset()
    quoted: bool = False
    node: Node | None = None


class Values:
    """One vault serves the whole run, so that what redaction has found in one node is known in the next."""

    def __init__(self, graph: Graph, given: str, steps: Iterable[StepRow]) -> None:
        self._graph = graph
        self.visits: Counter[str] = Counter()
        self.by_key = {key: Value(text) for key, text in graph.state.items()}
        for key, (text, outside) in json.loads(given).items():
            self.by_key[key] = Value(text, outside_of(outside), bool(outside))
        values: dict[str, dict[str, str]] = {}
        reserved: list[str] = []
        for step in steps:
            record, learned = json.loads(step.record), json.loads(step.vault or "[{}, []]")
            self.put(Value(step.value, outside_of(record["step"]["outside"]), record["quoted"], graph.node(step.node)))
            values |= learned[0]
            reserved += learned[1]
        self.vault = Vault.from_json({"values": values, "reserved": reserved})
        self._known = self.vault.size

    def put(self, value: Value) -> None:
        assert value.node
        self.by_key[value.node.id] = value
        self.visits[value.node.id] += 1

    def learned(self) -> str | None:
        """What the vault has gained since this was last asked."""
        start, self._known = self._known, self.vault.size
        gained = self.vault.to_json(start, self._known)
        return json.dumps([gained["values"], gained["reserved"]]) if start < self._known else None

    def taint_of(self, keys: Iterable[str]) -> frozenset[Outside]:
        return frozenset(outside for key in keys if key in self.by_key for outside in self.by_key[key].outside)

    def for_person(self) -> Mapping[str, str]:
        return _View(self.by_key, lambda value: value.text)

    def for_model(self, config: Config, agent: Agent) -> Mapping[str, str]:
        """Outside text is marked. What one agent keeps from its model does not reach a model through another."""

        def shown(value: Value) -> str:
            text = value.text
            if not _redacts(agent) and self._is_private(config, value):
                text = self._redacted(config, agent, text, restore=False)
            if value.quoted:
                return untrusted(", ".join(sorted({outside.source for outside in value.outside})), text)
            return text

        return _View(self.by_key, shown)

    def for_tool(self, config: Config, agent: Agent, tool: str) -> Mapping[str, str]:
        """As in a turn, a model's words bring real values only to a tool that `restore_in` names."""

        def given(value: Value) -> str:
            if value.node is None or isinstance(value.node, HumanNode | ToolNode):
                return value.text
            if not self._is_private(config, value):
                return value.text
            from pepe.supervisor.privacy.settings import settings_of

            named = is_listed(tool, settings_of(config, agent.project).restore_in)
            return self._redacted(config, agent, value.text, restore=named)

        return _View(self.by_key, given)

    def _is_private(self, config: Config, value: Value) -> bool:
        makers = self._graph.agent(config), self._graph.agent(config, value.node)
        return any(maker is None or _redacts(maker) for maker in makers)

    def _redacted(self, config: Config, agent: Agent, text: str, *, restore: bool) -> str:
        from pepe.supervisor.privacy.redactor import Redactor
        from pepe.supervisor.privacy.settings import settings_of
        from pepe.supervisor.privacy.texts import Kind

        redactor = Redactor(settings_of(config, agent.project), self.vault)
        return redactor.restore(text, values=True) if restore else redactor.mask([(Kind.OURS, text)])[0]


def _redacts(agent: Agent) -> bool:
    return PII_REDACT in hooks_of(agent)


class _View(Mapping[str, str]):
    """A value is prepared only when a template asks for it, so a node does not pay for the rest of the run."""

    def __init__(self, values: Mapping[str, Value], prepare: Callable[[Value], str]) -> None:
        self._values = values
        self._prepare = prepare

    def __getitem__(self, key: str) -> str:
        return self._prepare(self._values[key])

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
