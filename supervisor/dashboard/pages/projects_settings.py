"""A project's own tabs."""

import asyncio
import json
from typing import Any

from pepe.protocol.errors import ConfigError, UsageError
from pepe.supervisor.agents.projects import PROJECT_KEYS, set_project
from pepe.supervisor.config.parse import read_value
from pepe.supervisor.config.schema import ProjectEntry, RedactionEntry
from pepe.supervisor.config.values import PACKS
from pepe.supervisor.config.view import NO_DEFAULT, Config, Project, Scope
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Kind
from pepe.supervisor.dashboard.pages import agents_shared as shared
from pepe.supervisor.dashboard.sheets import Group, Listed
from pepe.supervisor.dashboard.tabs import Tab, Tabs
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.privacy import settings as privacy
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import all_tools, check_names

_NOBODY = "(none)"
_REVERSIBLE = {"on": "Real values", "off": "Tokens"}
_PATTERN = '{"name": "policy", "pattern": "POL-[0-9]{8}"}'


def project_of(scope: Scope) -> Project:
    assert scope.project
    return scope.project


async def _general(visit: Visit, scope: Scope) -> list[Group]:
    config, project, money = visit.config, project_of(scope), visit.config.document.currency
    agents = {"": "Its first agent", _NOBODY: "None: one must be named"}
    agents |= {agent.id: agent.name for agent in config.agents_of(project)}
    inherits = project.entry.global_models and project is not config.project() and config.document.default_model
    models = shared.connections_in(config, project, f"Inherit ({inherits or 'the first connection'})")
    alert, markup = (f"{ProjectEntry.model_fields[key].default:g}" for key in ("budget_alert_at", "markup"))
    defaults = [
        Field("description", "Description", placeholder="What it is for"),
        Field("default_agent", "Default agent", Kind.SELECT, "Answers when none is named.", agents),
        Field("default_model", "Default model", Kind.SELECT, "For its agents that name none.", models),
        Field("global_models", "May use the default project's models", Kind.FLAG, cues=["global connections"]),
    ]
    caps = [
        Field("budget", f"Budget, in {money}", Kind.NUMBER, "At this its turns stop.", placeholder="No cap"),
        Field("message_limit", "Customer messages", Kind.INTEGER, placeholder="No cap"),
        Field("budget_alert_at", "Alert at", Kind.NUMBER, "A share of the budget, up to 1.", placeholder=alert),
        Field("markup", "Markup", Kind.NUMBER, "What its costs are multiplied by.", placeholder=markup),
    ]
    return [Group("Defaults", defaults), Group("Monthly caps", caps)]


async def _hooks(visit: Visit, scope: Scope) -> list[Group]:
    hooks = await shared.plugin_field(visit, "hooks", "default_hooks", "Hooks")
    observers = await shared.plugin_field(visit, "observers", "default_observers", "Observers")
    return [Group("For its agents that name none", [hooks, observers])]


def _read(config: Config, scope: Scope) -> dict[str, Any]:
    project = project_of(scope)
    values = project.entry.model_dump(include=set(PROJECT_KEYS), exclude_unset=True)
    named = config.named_default(project)
    agent = config.find_agent(named, project) if named else None
    model = project.entry.default_model or (config.document.default_model if project is config.project() else None)
    return values | {
        "default_agent": agent.id if agent else _NOBODY if named == NO_DEFAULT else named,
        "default_model": model,
        "global_models": project.entry.global_models,
    }


async def _save(services: Services, scope: Scope, changes: dict[str, Any]) -> list[str]:
    fields = {key: None if value == [] else value for key, value in changes.items()}
    if fields.get("default_agent") == _NOBODY:
        fields["default_agent"] = NO_DEFAULT
    return await set_project(services, project_of(scope).id, fields)


def _patterns(text: str) -> list[Any] | None:
    found = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                found.append(read_value(line.encode(), f"Pattern {number}"))
            except ConfigError as error:
                raise UsageError(str(error).replace(", line 1", "")) from None
            if not (isinstance(found[-1], dict) and isinstance(found[-1].get("name"), str)):
                raise UsageError(f"Write line {number} like this: {_PATTERN}")
    names = [pattern["name"].lower() for pattern in found]
    if len(set(names)) < len(names):
        raise UsageError("Give each pattern a name of its own.")
    return found or None


async def _redaction(visit: Visit, scope: Scope) -> list[Group]:
    above = privacy.settings_of(visit.config, None)
    packs = Field("packs", "Packs", Kind.CHECKS, choices={pack: pack for pack in PACKS})
    about = f"One JSON object a line, such as `{_PATTERN}`. With `replace`, a match becomes that text for good."
    custom = Field("custom", "Its own patterns", Kind.AREA, about, parse=_patterns, cues=["pattern"])
    replies = {"": f"Inherit ({_REVERSIBLE['on' if above.reversible else 'off'].lower()})", **_REVERSIBLE}
    tools = Field("restore_in", "Tools", Kind.LIST, "With commas between.", placeholder="write_file, mcp__crm__*")
    finding: list[Field | Listed] = [
        Listed("Looks for", {"": (f"Inherit ({', '.join(above.packs)})", None)}, packs, above.packs),
        custom,
    ]
    restoring: list[Field | Listed] = [
        Field("reversible", "Replies have", Kind.SELECT, choices=replies, parse=lambda text: text != "off"),
        Listed(
            "Tools that get real values",
            {"": (f"Inherit ({', '.join(above.restore_in) or 'none'})", None)},
            tools,
            above.restore_in,
        ),
    ]
    return [
        Group("What is hidden from the model", finding, "For the agents that have the hook `pii_redact`."),
        Group("Where it is put back", restoring),
    ]


def _read_redaction(config: Config, scope: Scope) -> dict[str, Any]:
    hooks = project_of(scope).entry.hooks
    entry = (hooks and hooks.pii_redact) or RedactionEntry.model_construct()
    lines = (json.dumps(pattern.model_dump(exclude_unset=True), ensure_ascii=False) for pattern in entry.custom)
    reversible = None if entry.reversible is None else "on" if entry.reversible else "off"
    return {"packs": entry.packs, "restore_in": entry.restore_in, "reversible": reversible, "custom": "\n".join(lines)}


async def _save_redaction(services: Services, scope: Scope, changes: dict[str, Any]) -> list[str]:
    if tools := changes.get("restore_in"):
        check_names(tools, list(await all_tools(services)))
    await asyncio.to_thread(privacy.change, services.file, project_of(scope).id, changes, {}, ())
    return []


TABS = Tabs(
    "projects",
    lambda config, id_: Scope(choices.project_with(config, id_)),
    (
        Tab("", "General", _general, _read, _save),
        Tab("hooks", "Hooks", _hooks, _read, _save),
        Tab("redaction", "Redaction", _redaction, _read_redaction, _save_redaction),
        shared.SLOTS_TAB,
        shared.SANDBOX_TAB,
    ),
)
