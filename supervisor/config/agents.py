"""Changes to agents and projects."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.schema import NAME, NAME_RULE
from pepe.supervisor.config.view import FIRST_AGENT, Agent, Project, Scope, derived_id, handle_of, split_handle


def check_name(kind: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name {kind}: {NAME_RULE}.")


def locate(draft: Draft, kind: str, handle: str, project: str | None) -> tuple[Project, str]:
    """The project and bare name of a new entry, given as NAME with `--project` or as PROJECT/NAME."""
    owner, name = split_handle(handle, draft.before.project(project).name)
    check_name(kind, name if owner not in ("", ".", "..") else handle)
    if project and draft.before.project(owner) is not draft.before.project(project):
        raise UsageError(f"{handle!r} is not in project {project}. Drop --project, or the part before the slash.")
    return draft.before.project(owner), name


def add_project(file: ConfigFile, name: str, description: str | None = None) -> None:
    check_name("a project", name)
    with file.edit() as draft:
        if taken := next((item.name for item in draft.before.projects if item.name.lower() == name.lower()), None):
            raise UsageError(f"The project {taken} already exists.")
        entry = draft.section("projects", name)
        entry["id"] = f"p_{os.urandom(4).hex()}"
        if description:
            entry["description"] = description


def save_agent(
    file: ConfigFile,
    handle: str,
    fields: Mapping[str, Any],
    *,
    all_tools: Sequence[str],
    project: str | None = None,
    default: bool = False,
    also: Callable[[Draft], None] = lambda draft: None,
) -> tuple[Agent, bool]:
    """Add an agent, or change only these fields of one that exists. Returns it, and whether it is new."""
    with file.edit() as draft:
        owner, name = locate(draft, "an agent", handle, project)
        if fields.get("model"):
            draft.before.connection(fields["model"], owner)
        existing = draft.before.find_agent(name, owner)
        if existing and name not in (existing.name, existing.id):
            raise UsageError(f"{name!r} differs only by case from the agent {existing.handle}. Use that spelling.")
        first = not any(agent.project is owner for agent in draft.before.agents)
        handle = existing.handle if existing else handle_of(owner.name, name)
        entry = draft.entry(Scope.of(existing)) if existing else draft.section("agents", handle)
        if not existing:
            # The stand-in agent may have traces and a sandbox home already; they stay with it.
            stand_in = first and name == FIRST_AGENT
            entry["id"] = derived_id("a", handle) if stand_in else f"a_{os.urandom(4).hex()}"
            entry["tools"] = list(all_tools)
        for key, value in fields.items():
            entry[key] = {**(entry.get(key) or {}), **value} if key == "slots" else value
        also(draft)
        if default or first:
            set_default(draft, owner, "default_agent", handle)
    return file.current().agent(handle), existing is None


def set_default(draft: Draft, project: Project, key: str, handle: str) -> None:
    """Set `default_agent` or `default_model`. The default project keeps its own at the top level."""
    top_level = project is draft.before.project() and getattr(project.entry, key) is None
    draft.entry(Scope(None if top_level else project))[key] = handle


def approve_always(file: ConfigFile, agent: Agent, tool: str) -> None:
    with file.edit() as draft:
        current = draft.before.agent(agent.id if agent.key else agent.name, agent.project.id)
        if tool not in current.entry.auto_approve:
            draft.entry(Scope.of(current))["auto_approve"] = [*current.entry.auto_approve, tool]
