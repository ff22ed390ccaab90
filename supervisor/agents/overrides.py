"""Changing several of an agent's or a project's slots and timeouts in one write."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pepe.protocol.slots import slot_named
from pepe.supervisor.config.choices import set_choice
from pepe.supervisor.config.view import ScopedKey
from pepe.supervisor.slots.pins import check_pins, drop_pin, write_term
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import all_tools, check_names


@dataclass(frozen=True)
class Overrides:
    """Each is by slot, or for `tool_timeouts_ms` by tool. None unsets one."""

    slots: Mapping[str, str | None] = field(default_factory=dict)
    slot_timeouts_ms: Mapping[str, int | None] = field(default_factory=dict)
    slot_on_failure: Mapping[str, str | None] = field(default_factory=dict)
    tool_timeouts_ms: Mapping[str, int | None] = field(default_factory=dict)


async def override(services: Services, change: Overrides, agent: str | None, project: str | None) -> list[str]:
    """Returns warnings."""
    if tools := [name for name, ms in change.tool_timeouts_ms.items() if ms and name not in services.builtin_tools]:
        check_names(tools, list(await all_tools(services)))
    pins = await check_pins(services, {slot: name for slot, name in change.slots.items() if name})
    terms: dict[ScopedKey, Mapping[str, Any]] = {
        "slot_timeouts_ms": change.slot_timeouts_ms,
        "slot_on_failure": change.slot_on_failure,
    }

    def edit() -> list[str]:
        with services.file.edit() as draft:
            scope = draft.before.scope(agent, project)
            unmarked = [drop_pin(draft, scope, slot_named(slot)) for slot, name in change.slots.items() if not name]
            pins.write(draft, scope)
            for key, values in terms.items():
                for slot, value in values.items():
                    write_term(draft, scope, key, slot_named(slot), value)
            for tool, ms in change.tool_timeouts_ms.items():
                set_choice(draft, scope, "tool_timeouts_ms", tool, ms)
        return [f"{plugin} is no longer marked trusted_output." for plugin in unmarked if plugin]

    warnings = await asyncio.to_thread(edit)
    await pins.record(services)
    return [*pins.warnings, *warnings]
