"""An adapter and its stand-in, with no server between them."""

import pytest

from pepe.supervisor.platforms.messages import Hook
from pepe.supervisor.platforms.providers import Adapters
from support.channels import entry_for


@pytest.fixture
async def adapter_for(rig, standins):
    """`adapter_for("msteams", tenant_id=None)` returns the stand-in and the adapter. It takes a running one too."""
    adapters = Adapters(rig.services)

    def made(provider, **config):
        standin = provider if hasattr(provider, "url") else standins(provider)
        rig.configure(channels={"desk": entry_for(standin, config=config)})
        return standin, adapters.of(rig.services.file.current().channels[0])

    yield made
    await adapters.close()


def hook_of(standin, event, **how):
    return Hook({name.lower(): value for name, value in standin.headers(event, **how).items()}, {}, event.body)


async def heard(standin, adapter, event):
    await adapter.verify(hook := hook_of(standin, event))
    return next(iter((await adapter.parse(hook)).messages), None)


async def read(adapter, event):
    return (await adapter.parse(Hook({}, {}, event.body))).messages


async def post(adapter, address, message, key=0):
    for at, piece in enumerate(adapter.pieces(address, message)):
        await adapter.send(address, piece, f"{key:016x}{at:016x}")


def asked(standin, ending):
    return sum(request.path.endswith(ending) for request in standin.requests)
