"""What holds a plugin back, and where the config puts it to use."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pepe.protocol.text import one_line
from pepe.protocol.tools import MCP_PLUGIN, server_of
from pepe.supervisor.config.view import Config, Project, Scope
from pepe.supervisor.installing.standing import grants_withheld
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.enabling import observers_of, plugin_hooks_of
from pepe.supervisor.slots.pins import pinned_in
from pepe.supervisor.slots.services import Services
from pepe.supervisor.slots.status import tripped


@dataclass(frozen=True)
class Hindrances:
    """What holds back a plugin that loads. The fields are keys in `--json`."""

    grants_withheld: str | None
    breaker_open_in: list[str]


@dataclass(frozen=True)
class Use:
    """`path` is the section and the id of the user, and is empty for the installation."""

    role: str
    user: str
    path: tuple[str, ...]


def hindrances(services: Services, config: Config, name: str, projects: Sequence[Project]) -> Hindrances:
    """This hashes the code, so it blocks."""
    withheld = None if name.startswith(MCP_PLUGIN) else grants_withheld(services.file.home, config, name, projects)
    return Hindrances(withheld, [project.name for project in projects if tripped(services, name, project)])


def troubles(item: Listing, held: Hindrances) -> list[str]:
    fails = "does not start" if item.name.startswith(MCP_PLUGIN) else "does not load"
    parts = [f"{fails}: {one_line(item.error)}"] if item.error else list(item.offers.problems)
    if held.breaker_open_in:
        parts.append(f"breaker open in {', '.join(held.breaker_open_in)}")
    if held.grants_withheld:
        parts.append(f"grants withheld: {held.grants_withheld}")
    return parts


def uses(config: Config, listings: Sequence[Listing]) -> dict[str, list[Use]]:
    """By plugin, and empty for one that nothing uses."""
    found: dict[str, list[Use]] = defaultdict(list)
    owners = {tool.name: item.name for item in listings for tool in item.offers.tools}
    for scope, slot, plugin in pinned_in(config):
        found[plugin].append(_use(f"{slot.name} slot", scope))
    for agent in config.agents:
        tools = (
            MCP_PLUGIN + server if (server := server_of(tool)) else owners.get(tool) for tool in agent.entry.tools or ()
        )
        roles = {"tools": filter(None, tools), "hook": plugin_hooks_of(agent), "observer": observers_of(agent)}
        for role, plugins in roles.items():
            for plugin in dict.fromkeys(plugins):
                found[plugin].append(_use(role, Scope.of(agent)))
    for channel in config.channels:
        found[channel.provider].append(Use("provider", f"Channel {channel.handle}", ("channels", channel.id)))
    return found


def _use(role: str, scope: Scope) -> Use:
    if scope.agent:
        return Use(role, f"Agent {scope.agent.handle}", ("agents", scope.agent.id))
    if scope.project:
        return Use(role, f"Project {scope.project.name}", ("projects", scope.project.id))
    return Use(role, "The installation", ())
