"""Who occupies a slot for an agent, with what timeout and failure policy."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pepe.protocol.slots import BUILTIN, HARNESS, FailurePolicy, Slot
from pepe.supervisor.config.view import Agent, Chosen, Config, Origin, Scope


@dataclass(frozen=True)
class Choice:
    occupant: Chosen[str]
    timeout_ms: Chosen[int]
    on_failure: Chosen[FailurePolicy]

    @property
    def plugin(self) -> str | None:
        return None if self.occupant.value == BUILTIN else self.occupant.value


_KEPT: WeakKeyDictionary[Config, dict[tuple[str, str], tuple[Agent, Choice]]] = WeakKeyDictionary()


def choose(config: Config, scope: Scope, slot: Slot) -> Choice:
    """An agent's are kept for as long as the config, since every turn asks for most slots."""
    if scope.agent is None:
        return _resolved(config, scope, slot)
    kept, key = _KEPT.setdefault(config, {}), (scope.agent.id, slot.name)
    if key not in kept or kept[key][0] is not scope.agent:
        kept[key] = scope.agent, _resolved(config, scope, slot)
    return kept[key][1]


def _resolved(config: Config, scope: Scope, slot: Slot) -> Choice:
    on_failure = config.choose(scope, "slot_on_failure", slot.name, FailurePolicy.AUTO)
    occupant = config.choose(scope, "slots", slot.name, BUILTIN)
    return Choice(
        occupant,
        config.plugin_timeout(scope, "slot_timeouts_ms", slot.name, occupant.value, slot.timeout_ms),
        Chosen(FailurePolicy.ERROR, Origin.DEFAULT) if slot is HARNESS else on_failure,
    )
