"""Which hooks and observers an agent has, and checking those that the operator names."""

from collections.abc import Mapping, Sequence
from typing import Any

from pepe.protocol.description import Description
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.hooks import PII_REDACT
from pepe.supervisor.config.file import ConfigFile, Draft
from pepe.supervisor.config.view import Agent, Project
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.catalog import Catalog


def hooks_of(agent: Agent) -> list[str]:
    return agent.project.entry.default_hooks if agent.entry.hooks is None else agent.entry.hooks


def plugin_hooks_of(agent: Agent) -> list[str]:
    return _plugins(hooks_of(agent))


def _plugins(hooks: Sequence[str] | None) -> list[str]:
    return [name for name in dict.fromkeys(hooks or ()) if name != PII_REDACT]


def observers_of(agent: Agent) -> list[str]:
    return agent.project.entry.default_observers if agent.entry.observers is None else agent.entry.observers


def is_hook(offers: Description) -> bool:
    return offers.has_hook or offers.has_transform


def unfit(kind: str, offers: Description, error: str | None) -> str | None:
    """Why a plugin cannot be one of the `hooks` or `observers`, or None if it can."""
    if is_hook(offers) if kind == "hooks" else offers.events:
        return None
    return error or ("it defines neither hook nor transform_context" if kind == "hooks" else "it defines no on_event")


async def check_enabled(file: ConfigFile, catalog: Catalog, fields: Mapping[str, Any]) -> list[str]:
    """`fields` may have `hooks` and `observers`. Returns what the operator must be told once they are written."""
    for kind in ("hooks", "observers"):
        for name in _plugins(fields.get(kind)) if kind == "hooks" else fields.get(kind) or ():
            if kind == "hooks" and name not in source.installed(file.home) and (near := suggest(name, [PII_REDACT])):
                raise UsageError(f"There is no hook {name!r}.{near}")
            source.require(file.home, name)
            listing = await catalog.listing(name, file.current())
            if cause := unfit(kind, listing.offers, listing.error):
                raise UsageError(f"{name} cannot be one of the {kind}: {cause}.")
    return [
        f"{name} can rewrite all that the model reads and says. It is marked trusted_output, so it taints no run."
        for name in _plugins(fields.get("hooks"))
    ]


def trust_hooks(draft: Draft, fields: Mapping[str, Any], project: Project) -> None:
    """A tenant's choice of a hook does not make the plugin trusted elsewhere."""
    holder = () if project is draft.before.project() else ("projects", project.name)
    for name in _plugins(fields.get("hooks")):
        draft.section(*holder, "plugins", name)["trusted_output"] = True
