"""What will go wrong with a schedule, said before it is due."""

from collections.abc import Iterator

from pepe.protocol.errors import UsageError
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.config.view import Agent, Scope
from pepe.supervisor.delivery import targets
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.schedule import jobs
from pepe.supervisor.schedule.attempt import WITHHELD, Described
from pepe.supervisor.schedule.kinds import FLOW, KINDS
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Job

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
    if cause := targets.obstacle(config, agent.project, terms.deliver):
        yield f"{cause} Each result is kept: see `pepe cron history {job.id}`."
    if terms.allow and not allowed(job, described):
        yield lapsed(job)
    yield from _refusals(agent, job, described)


def findings(services: Services) -> list[str]:
    """For the doctor, about the schedules that are enabled. It blocks."""
    enabled = [job for job in jobs.listed(services, Scope()) if job.next_at is not None]
    found = [NO_SERVER] if enabled and not is_served(services) else []
    about = [f"{job.id} ({job.name}): {text}" for job in enabled for text in warnings(services, job)]
    if (more := len(about) - _MOST_FINDINGS) > 0:
        about[_MOST_FINDINGS:] = [f"and {more:,} more of the kind"]
    return found + about


def _refusals(agent: Agent, job: Job, described: Described) -> Iterator[str]:
    entry, allow = agent.entry, allowed(job, described)
    gated = [name for name in dict.fromkeys(described.tools) if name not in FREE | WITHHELD]
    gated = [name for name in gated if not is_listed(name, allow)]
    if refused := [name for name in gated if not covers(entry.auto_approve, name)]:
        yield f"Nobody can be asked in a scheduled run, so these will be refused: {_with_remedy(job, refused)}"
    suspended = [name for name in gated if name not in refused and not covers(entry.trust_untrusted_content, name)]
    # A flow's arguments are fixed, so nothing that it reads suspends a pre-approval.
    if suspended and job.terms.work.kind != FLOW:
        if job.terms.outside:
            yield f"It was made after reading outside content, so these will be refused: {_with_remedy(job, suspended)}"
        elif described.reads_outside or _BRING_OUTSIDE.intersection(described.tools):
            yield f"Once a run has read outside content, these will be refused: {_with_remedy(job, suspended)}"


def _with_remedy(job: Job, tools: list[str]) -> str:
    # A command that allows a long list at once would get pasted unread.
    named = ",".join(tools) if len(tools) <= 3 and "*" not in "".join(tools) else "TOOL"
    return f"{', '.join(tools)}. The operator can allow what it needs with `pepe cron allow {job.id} {named}`."
