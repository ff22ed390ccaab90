"""Changes to the entries of agents and projects."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pepe.protocol.errors import UsageError, suggest
from pepe.supervisor.config.file import ConfigFile, Draft, Guard, unguarded
from pepe.supervisor.config.moves import vacate
from pepe.supervisor.config.names import check_free, check_inside, check_name, peer
from pepe.supervisor.config.parse import Raw
from pepe.supervisor.config.schema import AgentEntry
from pepe.supervisor.config.view import EVERYONE, Agent, Config, Project, Scope, split_handle

Must = Literal["be_new", "exist"]
MODEL_KEYS = ("model", "triage_model", "simple_model")
PEER_KEYS = ("can_message", "can_manage")
AGENT_KEYS = tuple(key for key in AgentEntry.model_fields if key != "id")


@dataclass(frozen=True)
class Saved:
    agent: Agent
    is_new: bool
    warnings: list[str]


def locate(draft: Draft, kind: str, handle: str, project: str | None) -> tuple[Project, str]:
    """The project and bare name of a new entry, given as NAME with `--project` or as PROJECT/NAME."""
    owner, name = split_handle(handle, draft.before.project(project).name)
    check_name(kind, name if owner not in ("", ".", "..") else handle)
    if project:
        check_inside(draft.before, handle, draft.before.project(project))
    return draft.before.project(owner), name


def add_project(file: ConfigFile, name: str, description: str | None = None) -> list[str]:
    """Returns warnings."""
    with file.edit() as draft:
        check_free(draft.before, name)
        entry = draft.section("projects", name)
        entry["id"] = f"p_{os.urandom(4).hex()}"
        if description:
            entry["description"] = description
        return vacate(draft, file.home, file.home.project(name))


def save_agent(
    file: ConfigFile,
    handle: str,
    fields: Mapping[str, Any],
    *,
    all_tools: Sequence[str],
    project: str | None = None,
    default: bool = False,
    must: Must | None = None,
    guard: Guard = unguarded,
    also: Callable[[Draft, Project], None] = lambda draft, owner: None,
) -> Saved:
    """Add an agent, or change only these fields of one that exists. None unsets a field."""
    for key in fields:
        if key not in AGENT_KEYS:
            raise UsageError(f"An agent has no field {key!r}.{suggest(key, AGENT_KEYS)}")
    with file.edit(guard) as draft:
        config, warnings = draft.before, []
        agent, is_new = _entry_for(draft, handle, project, must)
        first = not config.agents_of(agent.project)
        entry = draft.entry(Scope.of(agent))
        if is_new:
            entry["tools"] = list(all_tools)
        if is_new and config.find_same(agent) is None:
            warnings = vacate(draft, file.home, file.home.workspace(agent.project.name, agent.name))
        checked = _checked(config, agent, fields)
        if fields.get("slots"):
            checked["slots"] = {**agent.entry.slots, **fields["slots"]}
        write_fields(entry, checked)
        also(draft, agent.project)
        if default or first:
            set_default(draft, agent.project, "default_agent", agent.handle)
    return Saved(written(file, agent), is_new, warnings)


def _entry_for(draft: Draft, handle: str, project: str | None, must: Must | None) -> tuple[Agent, bool]:
    config = draft.before
    if must == "exist":
        return config.agent(handle, project), False
    owner, name = locate(draft, "an agent", handle, project)
    if must is None and (existing := config.find_agent(name, owner)) and existing.name == name:
        return existing, False
    check_free(config, name, owner)
    # The stand-in may have a workspace and traces already; they stay with the agent that takes its name.
    if (stand_in := config.stand_in(owner)) and stand_in.name == name:
        return stand_in, True
    return Agent(f"a_{os.urandom(4).hex()}", name, owner, AgentEntry.model_construct(), None), True


def _checked(config: Config, agent: Agent, fields: Mapping[str, Any]) -> Raw:
    """With every connection known to its project, and every peer under its present name."""
    for name in filter(None, (*map(fields.get, MODEL_KEYS), *(fields.get("fallbacks") or ()))):
        config.connection(name, agent.project)
    checked = dict(fields)
    for key in PEER_KEYS:
        if fields.get(key):
            checked[key] = list(dict.fromkeys(_peer_name(config, agent, key, name) for name in fields[key]))
    return checked


def _peer_name(config: Config, agent: Agent, key: str, reference: str) -> str:
    if key == "can_manage" and reference == EVERYONE:
        return EVERYONE
    check_inside(config, reference, agent.project)
    if split_handle(reference)[1].lower() not in (agent.name.lower(), agent.id.lower()):
        if (found := peer(config, reference, agent.project)).key is None:
            raise UsageError(f"{found.handle} only stands in until an agent is added. Add it first.")
        return found.name
    if key == "can_message":
        raise UsageError(f"{agent.handle} cannot message itself. Name another agent.")
    return agent.name


def write_fields(entry: Raw, fields: Mapping[str, Any]) -> None:
    for key, value in fields.items():
        if value is None:
            entry.pop(key, None)
        else:
            entry[key] = value


def written(file: ConfigFile, agent: Agent) -> Agent:
    """The agent as a change has left it, or as it was if another command has removed it since."""
    return file.written().find_same(agent) or agent


def set_default(draft: Draft, project: Project, key: str, handle: str | None) -> None:
    """Set `default_agent` or `default_model`, or unset it. The default project keeps its own at the top level."""
    is_default = project is draft.before.project()
    if not is_default or getattr(project.entry, key) is not None:
        write_fields(draft.entry(Scope(project)), {key: handle})
    if is_default and (handle is None or getattr(project.entry, key) is None):
        write_fields(draft.raw, {key: handle})


def set_default_agent(file: ConfigFile, name: str, *, project: str | None = None, guard: Guard = unguarded) -> Agent:
    with file.edit(guard) as draft:
        agent = draft.before.agent(name, project)
        draft.entry(Scope.of(agent))
        set_default(draft, agent.project, "default_agent", agent.handle)
    return agent


def approve_always(file: ConfigFile, agent: Agent, tool: str) -> None:
    with file.edit() as draft:
        if (current := draft.before.find_same(agent)) is None:
            raise UsageError(f"The agent {agent.handle} no longer exists.")
        if tool not in current.entry.auto_approve:
            draft.entry(Scope.of(current))["auto_approve"] = [*current.entry.auto_approve, tool]
