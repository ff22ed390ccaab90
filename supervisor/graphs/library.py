"""The stored graphs: importing, finding and removing them."""

import asyncio
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.text import one_line, well_formed
from pepe.supervisor.config.view import Agent, Project
from pepe.supervisor.graphs.definition import Graph, from_json, to_json
from pepe.supervisor.graphs.problem import InvalidGraph, Problem
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graphs import GraphRow, Graphs


@dataclass(frozen=True)
class StoredGraph:
    """`id` outlives an overwrite, so a schedule follows the new definition."""

    id: str
    graph: Graph
    created_at: float
    updated_at: float

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def agent_id(self) -> str:
        return self.graph.agent_id

    @property
    def project_id(self) -> str:
        return self.graph.project_id


@dataclass(frozen=True)
class Imported:
    stored: StoredGraph
    warnings: list[Problem]
    replaced: bool


async def import_graph(
    services: Services,
    data: bytes | Mapping[str, Any],
    *,
    owner: Agent | None = None,
    overwrite: bool = False,
    project: str | None = None,
    outside: Collection[Outside] = (),
    what: str = "The graph",
) -> Imported:
    """From a file's bytes, or an object. Raises InvalidGraph with every problem, and then nothing is stored.

    Without `owner`, the definition's `agent` is looked up, within `project` if given. With one, it can name no other.
    `outside` is the taint of the run that imports, and `what` names the file in an error.
    """
    from pepe.supervisor.graphs import checks
    from pepe.supervisor.graphs.reading import read

    config = services.file.current()
    draft = await asyncio.to_thread(read, data, config, owner, project, what)
    graph = replace(draft.graph, outside=frozenset(outside))
    tools = await checks.tools_for(services, graph)
    found = draft.problems + await asyncio.to_thread(checks.problems, graph, config, tools, draft.unread)
    if any(not problem.warning for problem in found):
        raise InvalidGraph(what, found)
    definition = json.dumps(to_json(graph))
    row = await Graphs(services.database).save(graph.project_id, graph.agent_id, graph.name, definition, overwrite)
    if row is None:
        raise UsageError(
            f"This agent already has a graph {graph.name!r}. Replace it with --overwrite, or rename yours."
        )
    return Imported(StoredGraph(row.id, graph, row.created_at, row.updated_at), found, row.created_at != row.updated_at)


def find(services: Services, agent: Agent, name: str) -> StoredGraph:
    """One of the agent's own graphs. Raises UsageError."""
    graphs = Graphs(services.database)
    if row := graphs.named(agent.id, well_formed(name)):
        return _stored(row)
    near = suggest(name, graphs.names(agent.id))
    raise UsageError(
        f"{agent.handle} has no graph {one_line(name, 80)!r}.{near} See `pepe graph list --agent {agent.handle}`."
    )


def find_for_operator(services: Services, agent: str, project: str | None, name: str) -> StoredGraph:
    """`find`, where `agent` can also be the id of one that has been removed."""
    config, row = services.file.current(), Graphs(services.database).named(well_formed(agent), well_formed(name))
    if row and project is None and (stored := _stored(row)).graph.agent(config) is None:
        return stored
    return find(services, config.agent(agent, project), name)


def by_id(services: Services, graph_id: str) -> StoredGraph | None:
    row = Graphs(services.database).by_id(graph_id)
    return _stored(row) if row else None


def listed(services: Services, agent: Agent | None = None, project: Project | None = None) -> list[StoredGraph]:
    """By name: an agent's, a project's, or all. Those of removed agents stay until they are removed too."""
    rows = Graphs(services.database).listed(agent.id if agent else None, project.id if project else None)
    return [_stored(row) for row in rows]


def page(services: Services, limit: int, offset: int) -> list[StoredGraph]:
    """A part of all of them, by name."""
    return [_stored(row) for row in Graphs(services.database).page(limit, offset)]


async def remove(services: Services, stored: StoredGraph) -> None:
    """Runs that have started keep their own copy of the definition."""
    await Graphs(services.database).remove(stored.id)


def _stored(row: GraphRow) -> StoredGraph:
    return StoredGraph(row.id, from_json(json.loads(row.definition)), row.created_at, row.updated_at)
