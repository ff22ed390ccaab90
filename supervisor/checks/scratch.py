"""A supervisor in a temporary home, with a stand-in for all that lies outside it."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pepe.protocol.errors import UsageError, suggest
from pepe.sandbox.erase import erase
from pepe.sandbox.folder import Folder
from pepe.sandbox.tasks import to_the_end
from pepe.supervisor.checks.cases import Terms
from pepe.supervisor.checks.faults import Tap
from pepe.supervisor.checks.stubs import StubbedNetwork
from pepe.supervisor.config.file import ConfigFile, replace_file
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.schema import DEFAULT_PROJECT
from pepe.supervisor.config.view import FIRST_AGENT
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import Body, ScriptedModel, Status, Step
from pepe.supervisor.installing.install import Installed, install
from pepe.supervisor.slots import memory_files
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import WORKING_TOOLS

AGENT = FIRST_AGENT
_REACHING_OUT = ("fetch_url", "ask_user")
_SEARCH_ANSWER = {"Heading": "Stand-in", "AbstractText": "An answer from the stand-in for the builtin web search."}


@dataclass(frozen=True)
class Allowed:
    """What reaches beyond the temporary home. Only whoever runs the check can allow it, and no file can."""

    sockets: bool = False
    read_paths: tuple[Path, ...] = ()
    unconfined: bool = False


@dataclass
class Script:
    """The model's next replies. When they run out, it says `otherwise`."""

    replies: Iterator[Step] = field(default_factory=lambda: iter(()))
    otherwise: Step = "A scripted reply."

    def play(self, replies: Iterable[Step], otherwise: Step | None = None) -> None:
        self.replies, self.otherwise = iter(replies), otherwise or Script.otherwise

    def __call__(self, body: Body) -> Step:
        return next(self.replies, self.otherwise)


@dataclass(frozen=True)
class Scratch:
    services: Services
    tap: Tap
    network: StubbedNetwork
    model: ScriptedModel
    script: Script

    def configure(self, **changes: Any) -> None:
        with self.services.file.edit() as draft:
            _merge(draft.raw, changes)

    def remember(self, file: str, text: str) -> None:
        if file not in memory_files.NAMES:
            names = ", ".join(memory_files.NAMES)
            raise UsageError(f"{file!r} is no memory file.{suggest(file, memory_files.NAMES)} They are {names}.")
        home = self.services.file.home
        Folder(home.make(home.workspace(DEFAULT_PROJECT, AGENT))).write(file, text.encode())

    async def install(self, source: str, allowed: Allowed) -> Installed:
        """With what it asks for, but for the network."""
        installed = await install(self.services, source, consent=lambda _: True, allow_unconfined=allowed.unconfined)
        grants = {
            "sockets": installed.proposal.manifest.asks.sockets and allowed.sockets,
            "read_paths": [str(path.expanduser().resolve()) for path in allowed.read_paths],
        }
        self.configure(plugins={installed.listing.name: {"grants": grants}})
        if allowed.unconfined and not self.services.plugins.pool.confining:
            # There is no `confined` backend here, and the plugin has been allowed as much as a command.
            self.configure(sandbox={"backend": "host"})
        return installed

    def give(self, plugin: str, terms: Terms) -> None:
        home, grants = self.services.file.home, self.services.file.current().plugin(plugin).grants
        assert grants
        if stray := [name for name in terms.secrets if name not in grants.secrets]:
            near = suggest(stray[0], grants.secrets)
            raise UsageError(f"{plugin} asks for no secret {stray[0]!r}.{near} Declare it in its [tool.pepe].")
        secrets = {}
        for name in grants.secrets:
            # Through a file, so that a value such as "exec:…" is never taken for a reference.
            path = home.make(home.secrets) / f"{plugin}.{name}"
            replace_file(path, terms.secrets.get(name, f"dummy-{name}").encode())
            secrets[name] = f"file:{path}"
        hosts = {"hosts": [*grants.hosts, *terms.hosts], "private_hosts": terms.hosts, "plain_http_hosts": terms.hosts}
        self.configure(plugins={plugin: {"settings": terms.settings, "secrets": secrets, "grants": hosts}})


@asynccontextmanager
async def scratch(*, full_hang: bool = False) -> AsyncIterator[Scratch]:
    home, script = Home.at(Path(tempfile.mkdtemp(prefix="pepe-check-"), "home")), Script()
    folder = home.root.parent
    try:
        # The model's one page for GET doubles as the search engine.
        with ScriptedModel(script, models=Status(200, _SEARCH_ANSWER)) as model:
            async with supervisor(ConfigFile(home)) as services:
                network = StubbedNetwork()
                network.stand_in_for(services.plugins.http)
                made = Scratch(services, Tap(services.plugins, folder, full_hang=full_hang), network, model, script)
                made.configure(
                    models={"scripted": {"base_url": model.base_url, "model": "scripted"}},
                    agents={AGENT: {"tools": [name for name in WORKING_TOOLS if name not in _REACHING_OUT]}},
                    sandbox={"backend": "confined"},
                    instant_answer_url=f"{model.base_url}/models",
                )
                yield made
    finally:
        await to_the_end(asyncio.to_thread(erase, folder))


def _merge(into: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict):
            into[key] = into[key] if isinstance(into.get(key), dict) else {}
            _merge(into[key], value)
        else:
            into[key] = value
