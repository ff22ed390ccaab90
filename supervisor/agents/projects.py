"""Changing a project's settings."""

import asyncio
from collections.abc import Mapping
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.supervisor.config.agents import MODEL_KEYS, set_default, write_fields
from pepe.supervisor.config.file import Draft, Guard, unguarded
from pepe.supervisor.config.names import peer
from pepe.supervisor.config.view import Config, Project, Scope
from pepe.supervisor.plugins.enabling import check_enabled, trust_hooks
from pepe.supervisor.slots.services import Services

_DEFAULTS = ("default_model", "default_agent")
_BILLING = ("budget", "budget_alert_at", "message_limit", "markup")
PROJECT_KEYS = ("description", *_DEFAULTS, "default_hooks", "default_observers", "global_models", *_BILLING)


async def set_project(
    services: Services, name: str, fields: Mapping[str, Any], *, guard: Guard = unguarded
) -> list[str]:
    """`fields` are keys of the project's entry in the config; None unsets one. Returns warnings."""
    for key in fields:
        if key not in PROJECT_KEYS:
            raise UsageError(f"A project has no setting {key!r}.{suggest(key, PROJECT_KEYS)}")
    plugins = {kind: fields.get(f"default_{kind}") for kind in ("hooks", "observers")}
    warnings = await check_enabled(services.file, services.catalog, plugins)

    def edit() -> list[str]:
        with services.file.edit(guard) as draft:
            project = draft.before.project(name)
            _write(draft, project, fields)
            trust_hooks(draft, plugins, project)
            after = services.file.outcome(draft)
            if fields.get("default_model"):
                after.connection(fields["default_model"], after.project(project.id))
            return _cut_off(after, after.project(project.id)) if fields.get("global_models") is False else []

    return [*warnings, *await asyncio.to_thread(edit)]


def _write(draft: Draft, project: Project, fields: Mapping[str, Any]) -> None:
    if fields.get("global_models") is False and project is draft.before.project():
        raise UsageError("The global connections are the default project's own, so it cannot do without them.")
    if own := {key: value for key, value in fields.items() if key not in _DEFAULTS}:
        write_fields(draft.entry(Scope(project)), own)
    if "default_model" in fields:
        set_default(draft, project, "default_model", fields["default_model"])
    if "default_agent" in fields:
        handle = fields["default_agent"]
        if handle:
            agent = peer(draft.before, handle, project)
            draft.entry(Scope.of(agent))
            handle = agent.handle
        set_default(draft, project, "default_agent", handle)


def _cut_off(config: Config, project: Project) -> list[str]:
    """What no longer works, now that the project has only its own connections."""
    named = [(f"The default_model of project {project.name}", project.entry.default_model)]
    for agent in config.agents_of(project):
        named += [(f"The {key} of {agent.handle}", getattr(agent.entry, key)) for key in MODEL_KEYS]
        named += [(f"A fallback of {agent.handle}", name) for name in agent.entry.fallbacks or ()]
    own = config.visible_connections(project)
    named += [(f"A fallback of {item.name}", name) for item in own for name in item.entry.fallbacks]
    warnings = [
        f"{role} is {name}, which the project can no longer use."
        for role, name in named
        if name and not config.find_connection(name, project)
    ]
    if not own:
        warnings.append(f"It has no model connection of its own. Add one: pepe model add NAME --project {project.name}")
    return warnings
