"""How tightly an agent is held, so that no second agent is a way out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pepe.protocol.errors import ToolError
from pepe.protocol.slots import SLOTS, FailurePolicy
from pepe.sandbox.command import Backend, Settings
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.plugins.enabling import hooks_of, observers_of
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.web.addresses import is_listed

_SANDBOX = SLOTS["sandbox"]
# Loosest first. Nothing is known of a wrapper, but that it is no looser than the host.
_BACKENDS = (Backend.HOST, Backend.CONFINED, Backend.AUTO, Backend.DOCKER)


def inherited(config: Config, creator: Agent) -> dict[str, Any]:
    """The fields that hold a new agent at least as tightly as its creator, and as its project's defaults."""
    project, fields = creator.project, dict[str, Any]()
    for key, own, default in (
        ("hooks", hooks_of(creator), project.entry.default_hooks),
        ("observers", observers_of(creator), project.entry.default_observers),
    ):
        if not set(own) <= set(default):
            fields[key] = list(dict.fromkeys([*default, *own]))
    if creator.entry.fetch_hosts is not None:
        fields["fetch_hosts"] = list(creator.entry.fetch_hosts)
    usual = config.sandbox(Scope(project))
    tighter = _tighter(config.sandbox(Scope.of(creator)), usual)
    pin, usual_pin = choose(config, Scope.of(creator), _SANDBOX), choose(config, Scope(project), _SANDBOX)
    if tighter is None or (pin.plugin and usual_pin.plugin not in (None, pin.plugin)):
        raise ToolError(
            "Your sandbox is of another kind than your project's, so chat cannot tell which is the stricter for a "
            "new agent. The operator can add it with `pepe agent add`."
        )
    if sandbox := {key: value for key, value in vars(tighter).items() if value != getattr(usual, key)}:
        fields["sandbox"] = sandbox
    if pin.plugin and not usual_pin.plugin:
        fields["slots"] = {_SANDBOX.name: pin.plugin}
    if pin.on_failure.value is FailurePolicy.ERROR and usual_pin.on_failure.value is not FailurePolicy.ERROR:
        fields["slot_on_failure"] = {_SANDBOX.name: FailurePolicy.ERROR.value}
    return fields


def looser_in(config: Config, agent: Agent, than: Agent) -> str | None:
    """What holds `than` and does not hold `agent`, if anything."""
    box, own_box = config.sandbox(Scope.of(agent)), config.sandbox(Scope.of(than))
    pin, own_pin = (choose(config, Scope.of(one), _SANDBOX).plugin for one in (agent, than))
    both = _tighter(box, own_box)
    held = {
        "hooks": set(hooks_of(than)) <= set(hooks_of(agent)),
        "observers": set(observers_of(than)) <= set(observers_of(agent)),
        "fetch_hosts": _within(agent.entry.fetch_hosts, than.entry.fetch_hosts),
        "sandbox": both is not None and (both.backend, both.network) == (box.backend, box.network) and pin == own_pin,
    }
    return next((what for what, holds in held.items() if not holds), None)


def _within(hosts: Sequence[str] | None, allowed: Sequence[str] | None) -> bool:
    return allowed is None or (hosts is not None and all(is_listed(host, allowed) for host in hosts))


def _tighter(own: Settings, other: Settings) -> Settings | None:
    """The stricter of each setting, or None if their backends cannot be compared."""
    if other.backend is Backend.HOST or (own.backend, own.wrapper) == (other.backend, other.wrapper):
        kind = own
    elif own.backend is Backend.HOST:
        kind = other
    elif Backend.WRAPPER in (own.backend, other.backend):
        return None
    else:
        kind = max(own, other, key=lambda settings: _BACKENDS.index(settings.backend))
    return replace(
        other,
        backend=kind.backend,
        wrapper=kind.wrapper,
        image=own.image,
        network=own.network if own.network == other.network else False,
        memory_mb=min(own.memory_mb, other.memory_mb),
        cpus=min(own.cpus, other.cpus),
        pids=min(own.pids, other.pids),
    )
