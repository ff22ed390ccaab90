"""Going on with a stored run: after a person's answer, or after its process has died."""

import asyncio
import json
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.events import Emit
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.view import Config
from pepe.supervisor.graphs import nodes, questions, reports
from pepe.supervisor.graphs.claims import Claim, stopping
from pepe.supervisor.graphs.definition import Graph, from_json
from pepe.supervisor.graphs.engine import Engine
from pepe.supervisor.graphs.records import Delivery, OnStep, Status, Terms, Wait
from pepe.supervisor.graphs.values import Values
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.graph_runs import NOBODY
from pepe.supervisor.tools.registry import listed_by

MOST_DEATHS = 3


def check_allowed(config: Config, graph: Graph, terms: Terms) -> None:
    if not terms.allow:
        return
    agents = {agent.id: agent for node in graph.nodes if (agent := graph.agent(config, node))}
    tools = sorted({tool for agent in agents.values() for tool in listed_by(agent)})
    if stray := [name for name in terms.allow if not is_listed(name, tools)]:
        raise UsageError(
            f"No agent in the graph {graph.name} has a tool {stray[0]!r} to allow.{suggest(stray[0], tools)}"
        )


async def go_on(
    services: Services,
    claim: Claim,
    added: Terms,
    on_step: OnStep,
    emit: Emit,
    *,
    answer: str | None = None,
    skip: bool = False,
    by_itself: bool = False,
    hand_off: bool = False,
) -> None:
    """For a run that waits, or that no process holds. Raises Lost, and has then perhaps not taken it at all.

    `answer` is a human node's, or with `skip` the value of the node that is passed over.
    """
    row, terms = claim.row, added.added_to(claim.row.terms)
    graph, values = await asyncio.to_thread(_load, claim)
    config = services.file.current()
    check_allowed(config, graph, added)
    services.secrets.learn_from(config)
    deaths = row.attempts + (row.status == Status.RUNNING and row.owner != NOBODY)
    taking: dict[str, Any] = {**claim.mine, "terms": terms.stored(), "delivery": None, "delivery_error": None}
    if row.acting:
        question, waits_for = questions.cut_off(row.node, json.loads(row.acting)), Wait.DECISION
    elif by_itself and deaths >= MOST_DEATHS:
        question, waits_for = questions.keeps_dying(row.node, deaths), Wait.RESUME
    else:
        first, own_words = None, not added.outside
        if skip:
            first = nodes.skipped(graph.node(row.node or ""), answer, own_words)
        elif answer is not None:
            first = nodes.answered(answer, own_words)
        taking |= {"status": Status.RUNNING, "text": None, "waits_for": None, "stopped_at": None, "attempts": deaths}
        engine = Engine(services, claim, graph, values, terms, on_step, emit)
        if hand_off:
            await engine.hand_off(taking, first)
        else:
            await engine.run(taking, first)
            await reports.deliver(services, claim)
        return
    await claim.write(taking | stopping(Status.WAITING_HUMAN, question, reports=terms.reports, waits_for=waits_for))
    await reports.deliver(services, claim)


async def report_again(services: Services, claim: Claim, *, by_itself: bool = False) -> None:
    """For a run whose report was cut off, or failed. Raises Lost."""
    deaths = claim.row.attempts + bool(claim.row.owner)
    if by_itself and deaths >= MOST_DEATHS:
        await reports.settle(claim, Delivery.FAILED, f"It was cut off {deaths} times.")
        return
    await claim.write({**claim.mine, "attempts": deaths, "delivery": Delivery.PENDING})
    await reports.deliver(services, claim, again=not by_itself)


def _load(claim: Claim) -> tuple[Graph, Values]:
    definition, given = claim.store.frozen(claim.row.id)
    graph = from_json(json.loads(definition))
    return graph, Values(graph, given, claim.store.steps(claim.row.id))
