"""The shape of a folder's settings.json. A key that is not here has no effect, and no value is a secret reference."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pepe.protocol.errors import ConfigError, suggest
from pepe.protocol.slots import COMPACTION, MEMORY, WEB_SEARCH
from pepe.protocol.text import one_line
from pepe.supervisor.config import plugin_schema, schema
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.parse import checked, read_json
from pepe.supervisor.config.values import (
    Count,
    Name,
    NullsDropped,
    Pins,
    Temperature,
    Text,
    Whole,
    checked_fetch_host,
    checked_network,
    checked_trust,
)

VERSION = 1
BYTES = 256 * 1024
# Of the others, two run commands or the turn itself, and model_select could choose a model that `model` may not.
SAFE_SLOTS = (MEMORY.name, WEB_SEARCH.name, COMPACTION.name)
_OPERATORS = (schema.Document, schema.AgentEntry, plugin_schema.PluginEntry, schema.SandboxEntry)


class SandboxLimits(Entry):
    network: Annotated[bool | str, BeforeValidator(checked_network)] | None = None
    memory_mb: Annotated[Whole, Field(ge=16, le=2**31)] | None = None
    cpus: Annotated[float, Field(ge=0.01)] | None = None
    pids: Annotated[Whole, Field(ge=16, le=2**22)] | None = None


class PluginSettings(Entry):
    settings: dict[str, Any] = Field(default_factory=dict)


class FolderSettings(Entry):
    version: Count = VERSION
    agent: Text | None = None
    model: Text | None = None
    instructions: str = ""
    temperature: Temperature | None = None
    max_iterations: Count | None = None
    plugin_tools: list[Name] = Field(default_factory=list)
    slots: Pins = Field(default_factory=dict)
    plugins: Annotated[dict[Name, PluginSettings], NullsDropped] = Field(default_factory=dict)
    tools: list[str] | None = None
    auto_approve: list[str] | None = None
    trust_untrusted_content: Annotated[bool | list[str], BeforeValidator(checked_trust)] | None = None
    fetch_hosts: list[Annotated[str, AfterValidator(checked_fetch_host)]] | None = None
    sandbox: SandboxLimits | None = None


def parse(data: bytes | None, path: Path) -> FolderSettings:
    """Raises ConfigError: to go on without the file would drop what it tightens."""
    if data is None:
        return FolderSettings()
    try:
        if len(data) > BYTES:
            raise ConfigError(f"{path} is over the limit of {BYTES // 1024} KiB. Make it smaller.")
        return checked(FolderSettings, read_json(data, path), path, VERSION)
    except ConfigError as error:
        raise ConfigError(f"{error} To go on without the folder's .pepe/, pass --no-trust.") from None


def ignored_keys(settings: FolderSettings) -> Iterator[str]:
    plugins = {f"plugins.{name}.": entry for name, entry in settings.plugins.items()}
    for place, entry in {"": settings, "sandbox.": settings.sandbox, **plugins}.items():
        for key in (entry.model_extra if entry else None) or ():
            if any(key in kind.model_fields for kind in _OPERATORS):
                yield f"{place}{key} is ignored: only your own config can set that."
            elif entry and not key.startswith(("$", "_", "//")):
                yield f"unknown key {place}{one_line(key, 80)} has no effect.{suggest(key, type(entry).model_fields)}"
