"""What an operator starts a run with: its input, its terms and its target."""

from collections.abc import Collection

from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs.definition import Graph, texts_of
from pepe.supervisor.graphs.placeholders import Reference, parse
from pepe.supervisor.graphs.records import Terms
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.schedule.attempt import WITHHELD
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services


def takes_input(graph: Graph) -> bool:
    return bool(_input_references(graph))


def input_warning(graph: Graph, given: str | None, asked_as: str) -> str | None:
    references = _input_references(graph)
    if given and not references:
        return f"No node of {graph.name} reads {{{{input}}}}, so the input has no effect."
    if not given and any(reference.fallback is None for reference in references):
        return f"{graph.name} reads {{{{input}}}}, which is empty without {asked_as}."
    return None


def checked_target(services: Services, owner: Agent, graph: Graph, written: str) -> tuple[str, list[str]]:
    """With warnings. This blocks."""
    target = targets.check(services, owner, written)
    obstacle = targets.obstacle(services, owner, target)
    unanswerable = targets.unanswerable(services, owner, target) if graph.asks else None
    return target, [warning for warning in (obstacle, unanswerable) if warning]


def operators_terms(person: Person | None, allow: Collection[str], unattended: bool) -> Terms:
    relay = Relay(withheld=WITHHELD if unattended else frozenset(), allow_with="pepe graph run --allow")
    return Terms(person, allow, relay=relay)


def _input_references(graph: Graph) -> list[Reference]:
    parts = (part for node in graph.nodes for _, text in texts_of(node) for part in parse(text))
    return [part for part in parts if isinstance(part, Reference) and part.key == "input"]
