"""Pytest's entry point. Every run of pytest beside Pepe loads this, so the runtime waits for the first use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pepe.supervisor.checks.testing import Runtime


@pytest.fixture
def pepe_runtime() -> Iterator["Runtime"]:
    """A Pepe supervisor in a temporary home, with real workers, a scripted model and stubbed HTTP."""
    from pepe.supervisor.checks.testing import Runtime

    with Runtime() as runtime:
        yield runtime
