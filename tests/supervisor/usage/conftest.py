import itertools

import pytest

from pepe.supervisor.usage import periods
from support.usage import moment


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the ledger's clock, which then goes on by a microsecond each time it is read."""

    def set_clock(text):
        monkeypatch.setattr(periods, "now", itertools.count(moment(text)).__next__)

    return set_clock
