"""The config as one command sees it in a trusted folder. It exists only in memory: edits start from the file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.protocol.folders import FOLDER_TOOL
from pepe.protocol.text import one_line
from pepe.protocol.tools import is_listed
from pepe.supervisor.config.plugin_schema import PluginEntry
from pepe.supervisor.config.schema import SandboxEntry
from pepe.supervisor.config.view import Agent, Config, Project, Scope
from pepe.supervisor.permissions.gate import covers
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.trust import choosing
from pepe.supervisor.trust.settings import FolderSettings
from pepe.supervisor.web import addresses

_ONLY_TIGHTENS = "a folder can only tighten that."
_Covers = Callable[[str, Any], bool]
_LISTS: dict[str, _Covers] = {
    "tools": is_listed,
    "auto_approve": lambda tool, setting: covers(setting, tool),
    "trust_untrusted_content": lambda tool, setting: covers(setting, tool),
    "fetch_hosts": lambda host, hosts: hosts is None or addresses.is_listed(host, hosts),
}


class FolderConfig(Config):
    """`plugins` gives the name under which each of the folder's runs. `warn` is told what is ignored, and why."""

    def __init__(
        self,
        written: Config,
        settings: FolderSettings,
        plugins: Mapping[str, str],
        project: str | None,
        warn: Callable[[str], None],
    ) -> None:
        self._written, self._settings, self._warn = written, settings, warn
        self.instructions = settings.instructions.replace("\r\n", "\n").strip()
        self._plugins: dict[str, PluginEntry] = {}
        for name, entry in settings.plugins.items():
            with self._or_ignored(f"plugins.{name}"):
                choosing.check_plugin(name, plugins)
                self._plugins[plugins[name]] = PluginEntry.model_construct(settings=entry.settings)
        owner = written.project() if project is None else written.find_project(project)
        self._agent = owner and written.find_default_agent(owner)
        if owner and settings.agent:
            with self._or_ignored("agent"):
                self._agent = choosing.agent_for(written, owner, settings.agent)
        self._own = self._own_fields(self._agent, plugins) if self._agent else {}
        super().__init__(written.document, written.path, os.environ)

    def named_default(self, project: Project) -> str | None:
        if (agent := self._agent) and agent.key and agent.project.id == project.id:
            return agent.name
        return super().named_default(project)

    def plugin(self, name: str, project: Project | None = None) -> PluginEntry:
        return self._plugins.get(name) or super().plugin(name, project)

    def adjusted(self, agent: Agent) -> Agent:
        is_own = self._agent is not None and agent.id == self._agent.id
        # What one agent lacks another may have, so only the folder's own agent is worth a warning.
        warn = self._warn if is_own else lambda text: None
        fields = {**self._narrowed(agent, warn), **self._sandbox(agent, warn), **(self._own if is_own else {})}
        if offered := [FOLDER_TOOL + name.removeprefix(FOLDER_TOOL) for name in self._settings.plugin_tools]:
            fields["tools"] = [*fields.get("tools", listed_by(agent)), *offered]
        return replace(agent, entry=agent.entry.model_copy(update=fields))

    @contextmanager
    def _or_ignored(self, key: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self._warn(f"{one_line(key, 80)} is ignored: {str(error)[0].lower()}{str(error)[1:]}")

    def _own_fields(self, agent: Agent, plugins: Mapping[str, str]) -> dict[str, Any]:
        settings, slots = self._settings, dict(agent.entry.slots)
        fields = settings.model_dump(include={"temperature", "max_iterations"}, exclude_none=True)
        if settings.model:
            with self._or_ignored("model"):
                fields["model"] = choosing.model_for(self._written, agent, settings.model)
        for slot, plugin in settings.slots.items():
            with self._or_ignored(f"slots.{slot}"):
                choosing.check_pin(self._written, agent, slot, plugin, plugins)
                slots[slot] = plugins[plugin]
        return {**fields, "slots": slots}

    def _narrowed(self, agent: Agent, warn: Callable[[str], None]) -> dict[str, Any]:
        """Each list keeps only what both the config and the folder allow."""
        fields: dict[str, Any] = {}
        for key, allows in _LISTS.items():
            if (wanted := getattr(self._settings, key)) is None:
                continue
            own = listed_by(agent) if key == "tools" else getattr(agent.entry, key)
            kept = [name for name in _names(own) if allows(name, wanted)]
            fields[key] = list(dict.fromkeys([*kept, *(name for name in _names(wanted) if allows(name, own))]))
            if beyond := [name for name in _names(wanted) if not allows(name, own)]:
                hint = " Its own plugins' tools go in plugin_tools." if key == "tools" else ""
                warn(f"{key} does not give {agent.name} {one_line(', '.join(beyond))}: {_ONLY_TIGHTENS}{hint}")
        return fields

    def _sandbox(self, agent: Agent, warn: Callable[[str], None]) -> dict[str, Any]:
        if (wanted := self._settings.sandbox) is None:
            return {}
        usual, tighter = self._written.sandbox(Scope.of(agent)), {}
        for key in type(wanted).model_fields:
            if (value := getattr(wanted, key)) is None or value == getattr(usual, key):
                continue
            if value is False if key == "network" else value < getattr(usual, key):
                tighter[key] = value
            else:
                warn(f"sandbox.{key} is ignored: {_ONLY_TIGHTENS}")
        return {"sandbox": (agent.entry.sandbox or SandboxEntry()).model_copy(update=tighter)}


def _names(setting: bool | Sequence[str] | None) -> Sequence[str]:
    return ["*"] if setting is True else setting or ()
