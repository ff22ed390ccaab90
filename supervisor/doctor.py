"""What is wrong with an installation, and what protection is really in force."""

import asyncio
import stat
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from enum import StrEnum

from pepe.protocol.description import Description
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.slots import BUILTIN, HARNESS
from pepe.protocol.text import one_line
from pepe.sandbox import report
from pepe.sandbox.confinement import landlock
from pepe.supervisor.config.secrets import is_reference, secret_fields
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.permissions.gate import FREE, covers
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.enabling import hooks_of, is_hook, observers_of, unfit
from pepe.supervisor.retention import health as storage
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services
from pepe.supervisor.slots.status import status, tripped
from pepe.supervisor.tokens.describing import access_notes
from pepe.supervisor.tools.registry import all_tools, expanded, listed_by
from pepe.supervisor.usage import health


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    level: Level
    area: str
    text: str


Found = tuple[Level, str]


async def examine(services: Services) -> AsyncIterator[Finding]:
    config = services.file.current()
    for area, check in _CHECKS.items():
        async for level, text in check(services, config):
            yield Finding(level, area, services.secrets.mask(text))


async def _models(services: Services, config: Config) -> AsyncIterator[Found]:
    if not config.connections:
        yield Level.WARNING, "no model is configured. Run `pepe setup`"
        return
    yield Level.OK, f"connections: {', '.join(item.name for item in config.connections)}. `pepe model test` tries one"
    for connection in config.connections:
        project = config.project(connection.name.rpartition("/")[0] or None)
        for name in connection.entry.fallbacks:
            if config.find_connection(name, project) is None:
                yield Level.PROBLEM, f"{connection.name} falls back to {name!r}, which is no connection"


async def _secrets(services: Services, config: Config) -> AsyncIterator[Found]:
    urls = ((f"models.{item.name}.base_url", item.entry.base_url) for item in config.connections)
    for place, value in [*secret_fields(config), *(pair for pair in urls if is_reference(pair[1]))]:
        if not is_reference(value):
            yield Level.WARNING, f"{place} is written in the config itself. Use ${{VAR}}, file: or exec:"
            continue
        try:
            await services.secrets.resolve(value, place)
        except PepeError as error:
            yield Level.PROBLEM, str(error)
        else:
            yield Level.OK, f"{place} is set"
    root = services.file.home.root
    if stat.S_IMODE(root.stat().st_mode) & 0o077:
        yield Level.WARNING, f"other users can look into {root}. Run `chmod 700 {root}`"


async def _agents(services: Services, config: Config) -> AsyncIterator[Found]:
    tools = list(await all_tools(services))
    for project in config.projects:
        try:
            if config.named_default(project) == "":
                yield Level.WARNING, f"project {project.name} has no default agent. See `pepe agent default`"
            else:
                config.default_agent(project)
            config.default_connection(project)
        except UsageError as error:
            yield Level.PROBLEM, f"project {project.name}: {error}"
    for agent in config.agents:
        for level, text in agent_findings(config, agent, tools):
            yield level, f"{agent.handle}: {text}"
        for kind, names in (("hooks", hooks_of(agent)), ("observers", observers_of(agent))):
            for name in names:
                listing = await services.catalog.listing(name, config, recheck=False)
                if cause := unfit(kind, listing.offers, listing.error):
                    yield Level.PROBLEM, f"{agent.handle}: {name} is one of its {kind}, but {cause}"
        if strict := await _unredacted(services, config, agent):
            yield Level.PROBLEM, f"{agent.handle}: {strict} requires redaction, and none of its hooks redacts"


async def _unredacted(services: Services, config: Config, agent: Agent) -> str | None:
    """A connection that would refuse this agent."""
    try:
        chain = config.chain(agent)
    except UsageError:
        return None
    chain += filter(None, [config.find_connection(agent.entry.simple_model or "", agent.project)])
    strict = next((connection.name for connection in chain if connection.entry.require_redaction), None)
    for name in hooks_of(agent) if strict else ():
        if name == PII_REDACT or (await services.catalog.listing(name, config, recheck=False)).offers.redacts:
            return None
    return strict


async def _caps(services: Services, config: Config) -> AsyncIterator[Found]:
    for level, text in health.findings(services.accounts, config):
        yield Level(level), text


def agent_findings(config: Config, agent: Agent, known: list[str]) -> Iterator[Found]:
    entry, tools = agent.entry, expanded(listed_by(agent), known)
    for name in filter(None, (entry.model, entry.triage_model, entry.simple_model, *(entry.fallbacks or ()))):
        if config.find_connection(name, agent.project) is None:
            yield Level.PROBLEM, f"there is no model connection {name!r}. See `pepe model list`"
    yield from (
        (Level.PROBLEM, f"nothing offers its tool {name!r}.{suggest(name, known)}")
        for name in tools
        if name not in known
    )
    if bool(entry.triage_model) != bool(entry.simple_model):
        yield Level.WARNING, "triage runs only with both a triage_model and a simple_model"
    if entry.skill_learning and not {"skill", "write_file"} <= set(tools):
        yield Level.WARNING, "skill_learning needs the tools skill and write_file"
    if nobody := [name for name in entry.can_message if config.find_agent(name, agent.project) is None]:
        yield Level.WARNING, f"{len(nobody)} of the names in its can_message are no agents of its project"
    gated = [name for name in tools if name in known and name not in FREE]
    if asking := [name for name in gated if not covers(entry.auto_approve, name)]:
        yield (
            Level.WARNING,
            f"without a terminal these are refused: {', '.join(asking)}. See --auto-approve and --allow",
        )
    suspended = [name for name in gated if name not in asking and not covers(entry.trust_untrusted_content, name)]
    if suspended and {"fetch_url", "web_search"}.intersection(tools):
        remedy = "See --trust-untrusted-content"
        yield (
            Level.WARNING,
            f"once a run has read the web, these are no longer pre-approved: {', '.join(suspended)}. {remedy}",
        )


async def _plugins(services: Services, config: Config) -> AsyncIterator[Found]:
    servers = await services.catalog.servers.listings(config) if config.document.mcp else []
    for listing in (*await services.catalog.listings(config), *servers):
        name = listing.name
        if listing.error:
            yield Level.PROBLEM, f"{name} does not load: {one_line(listing.error, 400)}"
        else:
            yield Level.OK, f"{name} offers {_offers(listing.offers)}"
        for problem in listing.offers.problems:
            yield Level.PROBLEM, f"{name}: {problem}"
        for project in config.projects:
            if tripped(services, name, project):
                yield (
                    Level.PROBLEM,
                    f"{name} keeps failing in project {project.name}. Once fixed: `pepe slot reset {name}`",
                )
        for failure in services.plugins.health.records.failures(name)[:3]:
            yield (
                Level.WARNING,
                f"{name} last failed in {failure.target} with {failure.reason}: {one_line(failure.detail)}",
            )


def _offers(offers: Description) -> str:
    kinds = {f"the {offers.slot} slot": offers.slot, "a hook": is_hook(offers), "an observer": offers.events}
    kinds["a channel"] = bool(offers.channel)
    return (
        ", ".join([*(kind for kind, has in kinds.items() if has), *(tool.name for tool in offers.tools)]) or "nothing"
    )


async def _grants(services: Services, config: Config) -> AsyncIterator[Found]:
    for name in source.installed(services.file.home):
        seen = set()
        for project in (item for item in config.projects if item is config.project() or name in item.entry.plugins):
            try:
                terms = await services.plugins.specs.terms(name, project)
            except PepeError as error:
                yield Level.PROBLEM, f"{name} cannot start in project {project.name}: {error}"
                continue
            if terms.withheld and terms.withheld not in seen:
                seen.add(terms.withheld)
                yield Level.PROBLEM, f"the grants of {name} do not hold: {terms.withheld}"
            for secret in terms.grants.secrets.keys() - terms.bindings.keys():
                bind = f"pepe plugin config {name} --secret {secret}=REFERENCE"
                yield (
                    Level.WARNING,
                    f"{name} has no value for {secret} in project {project.name}. To bind one: `{bind}`",
                )
            if terms.grants.sockets:
                yield (
                    Level.WARNING,
                    f"{name} can reach the whole network, this machine included, in project {project.name}",
                )


async def _slots(services: Services, config: Config) -> AsyncIterator[Found]:
    for scope, slot, occupant in pinned_in(config):
        if problem := (await status(services, config, scope, slot)).problem:
            yield (
                Level.PROBLEM,
                f"{slot.name} for {scope}: {problem}. To unpin it: `pepe slot clear {slot.name}{scope.flags}`",
            )
        elif slot is HARNESS and occupant != BUILTIN:
            yield Level.WARNING, f"harness for {scope} is {occupant}, which runs unconfined inside the supervisor"
        else:
            yield Level.OK, f"{slot.name} for {scope} is {occupant}"


async def _confinement(services: Services, config: Config) -> AsyncIterator[Found]:
    try:
        obstacle = (await services.plugins.pool.launcher()).obstacle
    except PepeError as error:
        yield Level.PROBLEM, str(error)
        return
    if obstacle is None:
        yield Level.OK, f"workers are confined by Landlock (ABI {landlock.abi()}), seccomp and rlimits"
        return
    yield Level.WARNING, f"workers cannot be confined: {obstacle}. A plugin runs only with --allow-unconfined"
    for name, entry in config.document.plugins.items():
        if entry.allow_unconfined:
            yield Level.WARNING, f"{name} runs unconfined, with your user's rights"


async def _sandbox(services: Services, config: Config) -> AsyncIterator[Found]:
    seen = []
    for scope in (Scope(), *map(Scope, config.projects), *map(Scope.of, config.agents)):
        if (settings := config.sandbox(scope)) in seen:
            continue
        seen.append(settings)
        found = await asyncio.to_thread(report.inspect, settings, attended=True)
        levels = ((Level.OK, () if found.problems else (found.summary,)), (Level.WARNING, found.warnings))
        for level, texts in (*levels, (Level.PROBLEM, found.problems)):
            for text in texts:
                yield level, f"for {scope}: {text}" if scope.project else text


async def _access(services: Services, config: Config) -> AsyncIterator[Found]:
    for level, text in access_notes(services.file.home, config, [config.document.server.host]):
        yield Level(level), f"pepe serve: {text}"


async def _storage(services: Services, config: Config) -> AsyncIterator[Found]:
    for level, text in await asyncio.to_thread(list, storage.findings(services, config.document.retention)):
        yield Level(level), text


async def _schedules(services: Services, config: Config) -> AsyncIterator[Found]:
    from pepe.supervisor.schedule.foresight import findings

    for text in await asyncio.to_thread(findings, services):
        yield Level.WARNING, text


async def _watches(services: Services, config: Config) -> AsyncIterator[Found]:
    from pepe.supervisor.schedule.watch_foresight import findings

    for text in await asyncio.to_thread(findings, services):
        yield Level.WARNING, text


async def _channels(services: Services, config: Config) -> AsyncIterator[Found]:
    if config.channels:
        from pepe.supervisor.channels.foresight import findings

        async for level, text in findings(services):
            yield Level(level), text


_CHECKS = {
    "models": _models,
    "secrets": _secrets,
    "agents": _agents,
    "caps": _caps,
    "plugins": _plugins,
    "grants": _grants,
    "slots": _slots,
    "confinement": _confinement,
    "sandbox": _sandbox,
    "schedules": _schedules,
    "watches": _watches,
    "channels": _channels,
    "storage": _storage,
    "access": _access,
}
