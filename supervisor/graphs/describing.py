"""What every surface says of a graph or a run."""

from collections.abc import Sequence

from pepe.supervisor.config.view import Config
from pepe.supervisor.graphs.definition import END
from pepe.supervisor.graphs.library import StoredGraph
from pepe.supervisor.graphs.records import Run, Status, Step


def handle(config: Config, record: StoredGraph | Run) -> str:
    agent = config.agent_by_id(record.project_id, record.agent_id)
    return agent.handle if agent else f"(removed, {record.agent_id})"


def path(run: Run, steps: Sequence[Step]) -> list[str]:
    """The nodes that it has reached, in order, and then END if it finished."""
    visited = [step.node for step in steps]
    return visited if run.status is Status.FAILED else [*visited, run.node or END]
