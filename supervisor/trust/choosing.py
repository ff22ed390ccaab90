"""The agent, model and pins that a folder asks for. Each raises UsageError if the user would be held less tightly."""

from collections.abc import Collection
from dataclasses import replace

from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.slots import HARNESS, SANDBOX, SLOTS, FailurePolicy
from pepe.supervisor.config.view import Agent, Config, Origin, Project, Scope
from pepe.supervisor.management.power import edge, reached
from pepe.supervisor.permissions.gate import FREE
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.trust.settings import SAFE_SLOTS


def agent_for(config: Config, project: Project, name: str) -> Agent:
    agent, usual = config.agent(name, project.id), config.find_default_agent(project)
    yourself = f"To use it, name it yourself: `pepe chat {agent.handle}`."
    if usual is None:
        raise UsageError(f"project {project.name} has no default agent to compare it with. {yourself}")
    already = reached(config, usual).keys() - {agent.id} | {usual.id}
    for other in reached(config, agent).values():
        if other.id not in already and (looser := _looser(config, other, usual)):
            who = agent.name if other.id == agent.id else f"{agent.name} can reach {other.name}, which"
            raise UsageError(f"unlike your default agent {usual.name}, {who} {looser}. {yourself}")
    return agent


def model_for(config: Config, agent: Agent, name: str) -> str:
    name = config.name_in(agent.project, config.connection(name, agent.project))
    if _drops_redaction(config, replace(agent, entry=agent.entry.model_copy(update={"model": name})), agent):
        raise UsageError(f"the model of {agent.name} has require_redaction, and {name} or a fallback of it does not.")
    return name


def check_pin(config: Config, agent: Agent, slot: str, plugin: str, plugins: Collection[str]) -> None:
    if slot not in SAFE_SLOTS:
        near = "" if slot in SLOTS else suggest(slot, SAFE_SLOTS)
        raise UsageError(f"a folder can pin only {', '.join(SAFE_SLOTS)}.{near}")
    check_plugin(plugin, plugins)
    if (pin := choose(config, Scope.of(agent), SLOTS[slot]).occupant).origin is not Origin.DEFAULT:
        raise UsageError(f"your own config pins {pin.value} there.")


def check_plugin(plugin: str, plugins: Collection[str]) -> None:
    if plugin not in plugins:
        raise UsageError(f"there is no plugin {plugin!r} in .pepe/plugins.{suggest(plugin, plugins)}")


def _looser(config: Config, agent: Agent, usual: Agent) -> str | None:
    scopes = Scope.of(agent), Scope.of(usual)
    box, usual_box = map(config.sandbox, scopes)
    harness, usual_harness = (choose(config, scope, HARNESS).plugin for scope in scopes)
    policy, usual_policy = (choose(config, scope, SANDBOX).on_failure.value for scope in scopes)
    unasked = sorted(FREE.intersection(listed_by(agent)).difference(listed_by(usual)))
    looser = {
        f"has tools that never ask ({', '.join(unasked)})": unasked,
        "manages itself": config.may_manage(agent, agent) and not config.may_manage(usual, usual),
        "runs on another harness": harness != usual_harness,
        "has another image or higher limits in its sandbox": (
            (box.image, box.host_paths) != (usual_box.image, usual_box.host_paths)
            or any(getattr(box, key) > getattr(usual_box, key) for key in ("memory_mb", "cpus", "pids"))
        ),
        "lets its sandbox fall back": policy != usual_policy and policy is not FailurePolicy.ERROR,
        "has a model without require_redaction": _drops_redaction(config, agent, usual),
    }
    if gate := edge(config, agent, usual):
        return gate
    return next((what for what, holds in looser.items() if holds), None)


def _drops_redaction(config: Config, agent: Agent, usual: Agent) -> bool:
    required = any(connection.entry.require_redaction for connection in config.chain(usual))
    return required and not all(connection.entry.require_redaction for connection in config.chain(agent))
