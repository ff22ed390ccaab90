"""A real supervisor in the test's process, with a scripted model on loopback."""

import json
import re
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

from pepe.protocol.slots import SLOTS
from pepe.supervisor.config.file import ConfigFile, replace_file
from pepe.supervisor.config.view import Scope
from pepe.supervisor.core import supervisor
from pepe.supervisor.demo.scripted_model import ScriptedModel
from pepe.supervisor.plugins import catalog, source
from pepe.supervisor.slots.status import status
from pepe.supervisor.store.database import Database
from pepe.supervisor.turn.by_hand import call_slot, call_tool
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# Long enough that a busy machine never trips a timeout that the test did not ask for.
PATIENT = dict.fromkeys(SLOTS, 30_000)


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}


def untimed(text):
    """A user's message as the model got it, less the note of its time."""
    return re.sub(r"\n\n<system-reminder>\nSent on .*\n</system-reminder>", "", text)


def said(body):
    """The texts of a request to the model, after the system prompt."""
    return [untimed(message["content"]) for message in body["messages"][1:]]


def write_plugin(home, name, code):
    path = home.make(home.plugins) / f"{name}.py"
    path.write_text(textwrap.dedent(code))
    return path


class Rig:
    def __init__(self, home, services, servers):
        self.home = home
        self.services = services
        self.events = []
        self.model = None
        self._servers = servers
        self._document = {}
        self.configure(slot_timeouts_ms=PATIENT, sandbox={"backend": "host"})

    def configure(self, **changes):
        self._document = merged(self._document, changes)
        replace_file(self.home.config, json.dumps(self._document).encode())

    def agent(self, **fields):
        self.configure(agents={"assistant": fields})

    def script(self, *steps, name="main", **entry):
        model = self._servers.enter_context(ScriptedModel(steps))
        self.configure(models={name: {"base_url": model.base_url, "model": name, **entry}})
        if name == "main":
            self.model = model
        return model

    def plugin(self, name, code, *, pin=None):
        path = write_plugin(self.home, name, code)
        if pin:
            self.configure(slots={pin: name})
        return path

    def grant(self, name, **grants):
        """As if the plugin, as it is now, had been installed with these grants."""
        path = source.path_of(self.home, name)
        self.configure(plugins={name: {"grants": None}})
        self.configure(plugins={name: {"grants": grants, "installed": {"source": path, "sha256": source.digest(path)}}})

    def data_dir(self, plugin, project=None):
        return self.home.make(self.home.plugin_data(plugin) / self.services.file.current().project(project).id)

    @property
    def workspace(self):
        return self.home.make(self.home.workspace("default", "assistant"))

    async def run(self, prompt="go", **request):
        return await run_turn(self.services, TurnRequest(prompt, **request), self.events.append)

    async def session(self, key="k", history=()):
        """A stored session of the default agent, with `history` added to it."""
        talk = await open_session(self.services, self.services.file.current().agent(None), key)
        for message in history:
            talk.journal.add(message)
        await talk.journal.stored()
        return talk

    async def send(self, prompt="go", key="k", history=(), **request):
        return await (await self.session(key, history)).send(TurnRequest(prompt, **request), self.events.append)

    async def slot(self, name, arguments=None, **request):
        return await call_slot(
            self.services, TurnRequest("", **request), SLOTS[name], arguments or {}, self.events.append
        )

    async def tool(self, name, /, **arguments):
        return await call_tool(self.services, TurnRequest(""), name, arguments, self.events.append)

    async def stored(self):
        """Wait until all that was recorded is in the database."""
        health = self.services.plugins.health
        health.flush()
        await health.records.add_tallies({})

    async def status(self, name):
        await self.stored()
        return await status(self.services, self.services.file.current(), Scope(), SLOTS[name])

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    @property
    def results(self):
        return [event.output for event in self.of("tool_result")]


class Person:
    """Gives these answers in order, and remembers what was asked."""

    def __init__(self, *answers):
        self.asked = []
        self._answers = iter(answers)

    async def approve(self, question):
        self.asked.append(question)
        return next(self._answers)

    async def choose(self, question, choices):
        self.asked.append((question, choices))
        return next(self._answers)


_new_database = {}


async def _place_database(home):
    """Migrating costs twice the rest of a supervisor's start, so each process does it once, and then copies."""
    if home.database.exists():
        return
    home.make(home.database.parent)
    if not _new_database:
        await Database(home.database).close()
        _new_database.update(content=home.database.read_bytes(), mode=home.database.stat().st_mode)
    home.database.touch(_new_database["mode"])
    home.database.write_bytes(_new_database["content"])


@pytest.fixture
async def rig(home, monkeypatch):
    await _place_database(home)
    monkeypatch.setattr(catalog, "PATIENCE_SECONDS", 30)
    with ExitStack() as servers:
        async with supervisor(ConfigFile(home)) as services:
            yield Rig(home, services, servers)
