"""What an operator starts a run with: its terms and its target."""

from collections.abc import Collection

from pepe.supervisor.config.view import Agent
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs.definition import Graph
from pepe.supervisor.graphs.nodes import WITHHELD
from pepe.supervisor.graphs.records import Terms
from pepe.supervisor.permissions.person import Person
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots.services import Services


def checked_target(services: Services, owner: Agent, graph: Graph, written: str) -> tuple[str, list[str]]:
    """With warnings. This blocks."""
    target = targets.check(services, owner, written)
    obstacle = targets.obstacle(services, owner, target)
    unanswerable = targets.unanswerable(services, owner, target) if graph.asks else None
    return target, [warning for warning in (obstacle, unanswerable) if warning]


def operators_terms(person: Person | None, allow: Collection[str], unattended: bool) -> Terms:
    relay = Relay(withheld=WITHHELD if unattended else frozenset(), allow_with="pepe graph run --allow")
    return Terms(person, allow, relay=relay)
