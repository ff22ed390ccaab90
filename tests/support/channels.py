"""A channel named `desk` on a real server, with a stand-in for its platform."""

import importlib
from contextlib import ExitStack

import pytest

from pepe.supervisor.delivery import courier
from pepe.supervisor.platforms.providers import BUILTIN, adapter_type
from pepe.supervisor.store.inbox import Inbox
from pepe.supervisor.store.outbox import Outbox, State
from support.waiting import until

PROVIDERS = {**BUILTIN, "signed_chat": "SignedChat"}
"""The last is the example of a channel from a plugin."""


def standin_of(provider):
    return getattr(importlib.import_module(f"support.platforms.{provider}"), PROVIDERS[provider])()


def entry_for(standin, **entry):
    """The first two senders are allowed, and the third is a stranger."""
    given = {"provider": standin.provider, "agent": "assistant", "allowed_senders": list(standin.senders[:2])}
    return {**given, **entry, "config": {**standin.config(), **entry.get("config", {})}}


def point(standin, url, name="desk"):
    standin.webhook_url = f"{url}/webhooks/default/{standin.provider}/{name}"


async def at_rest(services, name="desk"):
    """Until all that the channel has accepted is answered, and all answers are sent."""
    config = services.file.current()
    channel, inbox, outbox = (
        config.find_channel(name, config.project()),
        Inbox(services.database),
        Outbox(services.database),
    )
    await until(lambda: not inbox.count(channel.id) and not outbox.count(channel.id, State.QUEUED))


@pytest.fixture
def standins():
    """Starts stand-ins. Whatever one had to refuse fails the test."""
    started = []
    with ExitStack() as stack:

        def start(standin):
            started.append(stack.enter_context(standin_of(standin) if isinstance(standin, str) else standin))
            return started[-1]

        yield start
    assert [why for standin in started for why in standin.violations] == []


@pytest.fixture
def connect(standins, rig, served, monkeypatch):
    """`connect("slack", approvers=[…])` returns the stand-in. Unless `paced`, nothing waits between pieces."""
    monkeypatch.setattr(courier, "FIRST_WAIT_SECONDS", 0.01)

    def connected(provider, name="desk", *, paced=False, **entry):
        standin = standins(provider)
        if not paced:
            monkeypatch.setattr(adapter_type(standin.provider), "pause", lambda self, address: 0)
            monkeypatch.setattr(adapter_type(standin.provider), "sends_a_second", None)
        rig.configure(channels={name: entry_for(standin, **entry)})
        point(standin, served.url, name)
        return standin

    return connected
