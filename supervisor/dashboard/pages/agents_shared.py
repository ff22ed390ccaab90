"""The settings that an agent and a project both have: slots, timeouts, the sandbox, hooks and observers."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.hooks import PII_REDACT
from pepe.protocol.slots import BUILTIN, HARNESS, SLOTS, Slot
from pepe.sandbox.command import Backend
from pepe.sandbox.report import inspect
from pepe.supervisor.agents.overrides import Overrides, override
from pepe.supervisor.config.choices import checked_image, checked_wrapper, set_sandbox
from pepe.supervisor.config.durations import milliseconds, time_text
from pepe.supervisor.config.schema import SandboxEntry
from pepe.supervisor.config.values import checked_network
from pepe.supervisor.config.view import Config, Project, Scope
from pepe.supervisor.dashboard.forms import Field, Kind
from pepe.supervisor.dashboard.sheets import Group, pairs
from pepe.supervisor.dashboard.tabs import Tab, ids_of
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.plugins.catalog import Listing
from pepe.supervisor.plugins.enabling import unfit
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.slots.services import Services

_SLOT_KEYS = ("slots", "slot_timeouts_ms", "slot_on_failure")
_POLICIES = {"auto": "auto: fall back where safe", "fallback": "fallback: always", "error": "error: never fall back"}


def connections_in(config: Config, project: Project, none: str) -> dict[str, str]:
    return {
        "": none,
        **{item.name: f"{item.name} ({item.entry.model})" for item in config.visible_connections(project)},
    }


def default_model(config: Config, project: Project) -> str:
    with suppress(UsageError):
        if found := config.default_connection(project):
            return found.name
    return "none yet"


def on_offer(names: Sequence[str]) -> str:
    return f"There are: {', '.join(names[:20])}{', …' * (len(names) > 20)}." if names else "There are none yet."


async def plugin_field(visit: Visit, kind: str, name: str, label: str) -> Field:
    """For `hooks`, whose order counts, or `observers`."""
    listings = await visit.services.catalog.listings(visit.config, recheck=False)
    fit = [item.name for item in listings if not unfit(kind, item.offers, item.error)]
    if kind == "hooks":
        about = f"In order, with commas between. {on_offer([PII_REDACT, *fit])}"
        return Field(name, label, Kind.LIST, about, cues=["hook", "plugin"])
    choices = {plugin: plugin for plugin in fit}
    return Field(name, label, Kind.CHECKS, "", choices, "No installed plugin observes events.", cues=["observers"])


def _above(scope: Scope) -> Scope:
    return Scope(scope.project) if scope.agent else Scope()


def _own(scope: Scope, key: str) -> Mapping[str, Any]:
    assert scope.project
    values: Mapping[str, Any] = (
        getattr(scope.agent.entry, key) if scope.agent else getattr(scope.project.entry, f"default_{key}")
    )
    return values


def _slot_group(config: Config, scope: Scope, slot: Slot, listings: Sequence[Listing]) -> Group:
    above, name = choose(config, _above(scope), slot), slot.name
    occupant = choose(config, scope, slot).occupant.value
    limit = config.plugin_timeout(_above(scope), "slot_timeouts_ms", name, occupant, slot.timeout_ms).value
    occupants = {"": f"Inherit ({above.occupant.value})", BUILTIN: f"builtin: {slot.builtin}"}
    occupants |= {item.name: item.name for item in listings if item.offers.slot == name}
    policies = {"": f"Inherit ({above.on_failure.value})", **({} if slot is HARNESS else _POLICIES)}
    fields = [
        Field(f"slots.{name}", "Occupant", Kind.SELECT, choices=occupants, cues=[f"occupy {name}"]),
        Field(f"slot_timeouts_ms.{name}", "Timeout", placeholder=time_text(limit), parse=milliseconds),
        Field(f"slot_on_failure.{name}", "On failure", Kind.SELECT, choices=policies),
    ]
    return Group(name, fields, "A plugin here runs unconfined, with all of Pepe's rights." if slot is HARNESS else "")


def _tool_timeouts(text: str) -> dict[str, int]:
    return {tool: milliseconds(limit) for tool, limit in pairs(text, "web_search = 30s").items()}


async def _slot_groups(visit: Visit, scope: Scope) -> list[Group]:
    listings = await visit.services.catalog.listings(visit.config, recheck=False)
    about = "One a line, such as `web_search = 30s`. A tool that is not here inherits its timeout."
    tools = Field("tool_timeouts_ms", "Tool timeouts", Kind.AREA, about, parse=_tool_timeouts, cues=["no tool"])
    return [*(_slot_group(visit.config, scope, slot, listings) for slot in SLOTS.values()), Group("Tools", [tools])]


def _read_slots(config: Config, scope: Scope) -> dict[str, Any]:
    values = {
        f"{key}.{slot}": time_text(value) if isinstance(value, int) else value
        for key in _SLOT_KEYS
        for slot, value in _own(scope, key).items()
    }
    lines = (f"{tool} = {time_text(ms)}" for tool, ms in _own(scope, "tool_timeouts_ms").items())
    return {**values, "tool_timeouts_ms": "\n".join(lines)}


async def _save_slots(services: Services, scope: Scope, changes: dict[str, Any]) -> list[str]:
    maps = {key: {slot: changes[f"{key}.{slot}"] for slot in SLOTS if f"{key}.{slot}" in changes} for key in _SLOT_KEYS}
    if "tool_timeouts_ms" in changes:
        old = _own(scope, "tool_timeouts_ms")
        new = {**dict.fromkeys(old), **(changes["tool_timeouts_ms"] or {})}
        maps["tool_timeouts_ms"] = {tool: ms for tool, ms in new.items() if ms != old.get(tool)}
    return await override(services, Overrides(**maps), *ids_of(scope))


def _sandbox_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return "\n".join(f"{ours} = {theirs}" for ours, theirs in value.items()) or "none"
    return ("on" if value else "off") if isinstance(value, bool) else value


def _host_paths(text: str) -> dict[str, str] | None:
    return {} if text.strip() == "none" else pairs(text, "/data = /srv/pepe") or None


def _network(text: str) -> bool | str:
    try:
        return checked_network(text)
    except ValueError:
        raise UsageError("Write on, off or the name of a Docker network.") from None


async def _sandbox_groups(visit: Visit, scope: Scope) -> list[Group]:
    inherited = visit.config.sandbox_choices(_above(scope))
    above = {name: str(_sandbox_text(choice.value) or "") for name, choice in inherited.items()}

    def field(name: str, label: str, kind: Kind = Kind.TEXT, about: str = "", **more: Any) -> Field:
        return Field(name, label, kind, about, placeholder=above[name], **more)

    backends = {"": f"Inherit ({above['backend']})", **{item.value: item.value for item in Backend}}
    paths = "When Pepe is itself in a container: `its path = the engine's path`, one a line, or `none`."
    where = [
        field("backend", "Backend", Kind.SELECT, "`host` is no sandbox at all.", choices=backends),
        field("network", "Network", about="`on`, `off`, or the name of a Docker network.", parse=_network),
        field("wrapper", "Wrapper script", about="For the backend `wrapper`.", parse=checked_wrapper),
    ]
    docker = [
        field("image", "Image", parse=checked_image),
        field("memory_mb", "Memory, in MiB", Kind.INTEGER),
        field("cpus", "CPUs", Kind.NUMBER),
        field("pids", "Processes", Kind.INTEGER),
        field("host_paths", "Host paths", Kind.AREA, paths, parse=_host_paths),
    ]
    return [Group("Where commands run", where, "An empty field inherits the value shown."), Group("Containers", docker)]


def _read_sandbox(config: Config, scope: Scope) -> dict[str, Any]:
    holder = scope.agent or scope.project
    entry = holder.entry.sandbox if holder else None
    return {name: _sandbox_text(getattr(entry, name)) for name in SandboxEntry.model_fields} if entry else {}


async def _save_sandbox(services: Services, scope: Scope, changes: dict[str, Any]) -> list[str]:
    def save() -> list[str]:
        agent, project = ids_of(scope)
        set_sandbox(services.file, changes, agent=agent, project=project)
        config = services.file.current()
        report = inspect(config.sandbox(config.scope(agent, project)), attended=False)
        return [*report.problems, *report.warnings]

    return await asyncio.to_thread(save)


SLOTS_TAB = Tab("slots", "Slots", _slot_groups, _read_slots, _save_slots)
SANDBOX_TAB = Tab("sandbox", "Sandbox", _sandbox_groups, _read_sandbox, _save_sandbox)
