"""What will go wrong with a schedule, said before it is due."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pepe.protocol.errors import UsageError
from pepe.protocol.tools import is_listed
from pepe.protocol.wording import first_few
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs import checks
from pepe.supervisor.graphs.definition import Graph, ToolNode
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.attempt import WITHHELD, Described
from pepe.supervisor.schedule.kinds import FLOW, KINDS
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Job
from pepe.supervisor.tools.registry import listed_by

NO_SERVER = "No `pepe serve` is running for this home, and only a running one fires schedules."
_BRING_OUTSIDE = {"fetch_url", "web_search", "delegate"}
_MOST_FINDINGS = 20


def is_served(services: Services) -> bool:
    return services.presence.is_here(SERVER)


def allowed(job: Job, described: Described) -> list[str]:
    """An approval holds for the work as the operator saw it."""
    return list(job.terms.allow) if job.terms.approved == described.digest else []


def lapsed(job: Job) -> str:
    return (
        f"Its {job.terms.work.kind} has changed since tools were allowed for it, so they no longer are. "
        f"Look it over, then: `pepe cron allow {job.id} {','.join(job.terms.allow)}`."
    )


def warnings(services: Services, job: Job) -> Iterator[str]:
    """It blocks."""
    config, terms = services.file.current(), job.terms
    try:
        agent = jobs.require_agent(config, job)
        described = KINDS[terms.work.kind].describe(services, agent, terms.work)
        if terms.model:
            config.connection(terms.model, agent.project)
    except UsageError as error:
        yield str(error)
        return
    if agent.key is None:
        yield (
            f"{agent.handle} only stands in until its project has an agent, and the schedule would end with it. "
            f"To keep both: `pepe agent add {agent.handle}`."
        )
    if cause := targets.obstacle(services, agent, terms.deliver, by_chat=job.by_chat):
        yield f"{cause} Each result is kept: see `pepe cron history {job.id}`."
    if described.graph and described.graph.asks and (cause := targets.unanswerable(services, agent, terms.deliver)):
        yield cause
    if terms.allow and not allowed(job, described):
        yield lapsed(job)
    if described.graph:
        yield from _of_graph(config, agent, job, described, described.graph)
    else:
        yield from _of_tools(agent, job, described.tools)


def findings(services: Services) -> list[str]:
    """For the doctor, about the schedules that are enabled, and those that have lost their agent. It blocks."""
    config, every = services.file.current(), jobs.listed(services, Scope())
    live = any(job.next_at is not None and jobs.agent_of(config, job) for job in every)
    found = [NO_SERVER] if live and not is_served(services) else []
    # A server disables one whose agent is gone, and has nobody to deliver that news as.
    looked_at = [job for job in every if job.next_at is not None or not jobs.agent_of(config, job)]
    about = [f"{job.id} ({job.name}): {text}" for job in looked_at for text in warnings(services, job)]
    if (more := len(about) - _MOST_FINDINGS) > 0:
        about[_MOST_FINDINGS:] = [f"and {more:,} more of the kind"]
    return found + about


def _of_graph(config: Config, agent: Agent, job: Job, described: Described, graph: Graph) -> Iterator[str]:
    """Approvals that have lapsed are taken as given, since they have a warning of their own."""
    graph = replace(graph, outside=graph.outside.union(map(Outside, job.terms.outside)))
    warned = {problem.node for problem in checks.unattended(graph, config, job.terms.allow)}
    calls = {node.id: node.tool for node in graph.nodes if isinstance(node, ToolNode)}
    if refused := {node: tool for node, tool in calls.items() if node in warned}:
        tools = ",".join(dict.fromkeys(refused.values()))
        yield (
            f"A run will fail where the gate refuses a tool node: {first_few([*refused])}. "
            f"To allow what they call: `pepe cron allow {job.id} {tools}`."
        )
    if tainted := [node for node in graph.nodes if node.id in warned and node.id not in calls]:
        actors = filter(None, (graph.agent(config, node) for node in tainted))
        lost = dict.fromkeys(name for actor in actors for name in _gated(actor, job, listed_by(actor))[1])
        if suspended := [name for name in lost if name in described.tools]:
            where = first_few([node.id for node in tainted])
            yield f"Outside content reaches {where}, so there these will be refused: {_with_remedy(job, suspended)}"
    elif not calls:  # whatever it is to do, a model has to choose the tool
        yield from _of_tools(agent, job, described.tools)


def _of_tools(agent: Agent, job: Job, tools: Sequence[str]) -> Iterator[str]:
    refused, suspended = _gated(agent, job, tools)
    if refused:
        yield f"Nobody can be asked in a scheduled run, so these will be refused: {_with_remedy(job, refused)}"
    if suspended and job.terms.outside:
        yield f"It was made after reading outside content, so these will be refused: {_with_remedy(job, suspended)}"
    # A flow's arguments are fixed, so nothing that it reads suspends a pre-approval.
    elif suspended and job.terms.work.kind != FLOW and _BRING_OUTSIDE.intersection(tools):
        yield f"Once a run has read outside content, these will be refused: {_with_remedy(job, suspended)}"


def _gated(agent: Agent, job: Job, tools: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those that are always refused, and those that are after outside content."""
    entry = agent.entry
    gated = [name for name in dict.fromkeys(tools) if name not in FREE | WITHHELD]
    gated = [name for name in gated if not is_listed(name, job.terms.allow)]
    refused = [name for name in gated if not covers(entry.auto_approve, name)]
    return refused, [name for name in gated if name not in refused and not covers(entry.trust_untrusted_content, name)]


def _with_remedy(job: Job, tools: list[str]) -> str:
    # A command that allows a long list at once would get pasted unread.
    named = ",".join(tools) if len(tools) <= 3 and "*" not in "".join(tools) else "TOOL"
    return f"{first_few(tools)}. The operator can allow what it needs with `pepe cron allow {job.id} {named}`."
