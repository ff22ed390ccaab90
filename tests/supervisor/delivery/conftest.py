import pytest

from pepe.supervisor.delivery import courier
from support.channels import entry_for


@pytest.fixture
def platform(standins, rig, monkeypatch):
    """The channel `desk`, with no server."""
    monkeypatch.setattr(courier, "FIRST_WAIT_SECONDS", 0.01)
    standin = standins("webhook")
    rig.configure(channels={"desk": entry_for(standin)})
    return standin
