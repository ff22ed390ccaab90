import textwrap

import pytest

from pepe.supervisor.checks.cases import Cases, validated
from pepe.supervisor.checks.plugin import check_plugin
from pepe.supervisor.checks.report import Report
from pepe.supervisor.checks.scratch import Allowed


@pytest.fixture
def write(tmp_path):
    def write(code, name="subject"):
        path = tmp_path / f"{name}.py"
        path.write_text(textwrap.dedent(code))
        return path

    return write


@pytest.fixture
def check(write):
    """Check a plugin's code with these keys of a cases file. Returns the checks by name."""

    async def check(code, allowed=None, full_hang=False, run_harness=False, **cases):
        report, given = Report(), validated(Cases, {"version": 1, "timeout_ms": 30_000, **cases}, "cases")
        await check_plugin(
            report, write(code), given, allowed or Allowed(), full_hang=full_hang, run_harness=run_harness
        )
        return {check.name: check for check in report.checks}

    return check


@pytest.fixture
def spinner():
    """The code of a plugin that answers, but burns CPU between its calls."""
    return """
        import threading
        def spin():
            while True: pass
        def setup(ctx): threading.Thread(target=spin, daemon=True).start()
        def ping(): return "pong"
        tools = [ping]
    """
