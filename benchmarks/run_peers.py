"""`make bench-peers`: Pepe beside other frameworks, on the same work. docs/performance.md gives the method."""

import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import commands
import work
from with_pepe import furnish

from pepe.cli import terminal

HERE = Path(__file__).with_name("peers")
PEPE, STATELESS = "pepe", "pepe_stateless"
FRAMEWORKS = ("agno", "openai_agents", "langgraph", "pydantic_ai")
PASSES = 5
_QUIET = {"AGNO_TELEMETRY": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
_ENVIRONMENT = {**os.environ, **_QUIET, "PEERS_KEY": "a-key-for-no-model", "no_proxy": "127.0.0.1", "PEPE_CONFIG": ""}

Row = tuple[str, ...]


def _output(command: list[str], **env: str) -> str:
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    done = subprocess.run(command, env={**_ENVIRONMENT, **env}, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def _rollups(pid: int, descendants: bool = True) -> set[str]:
    """A child of vfork has its parent's until it execs, which a set counts once."""
    try:
        # Listed first: the parent of such a child stands still from then on.
        children = [
            int(word) for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()
        ]
        own = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return set()
    return {own}.union(*map(_rollups, children if descendants else ()))


def _megabytes(name: str, pid: int) -> float:
    """A page that processes share is divided among them. A peer's children, such as `uname`, are left out."""
    rollups = _rollups(pid, descendants=name == PEPE)
    return sum(map(int, re.findall(r"^Pss:\s+(\d+)", "".join(rollups), re.M))) / 1000


def _check_cold(name: str, printed: str) -> None:
    """A peer has checked its own answer, and prints `null`."""
    if printed.splitlines()[-1:] != ["".join(work.answer(2, 0)) if name == PEPE else "null"]:
        raise SystemExit(f"A wrong answer from {name}: {printed!r}")


class Contest:
    def __init__(self, peers: Path, url: str, home: Path) -> None:
        self._peers, self._url, self._home = peers, url, str(home)

    def program(self, name: str, script: str, *arguments: object) -> list[str]:
        python = sys.executable if name in (PEPE, STATELESS) else str(self._peers / name / "bin/python")
        return [python, str(HERE / f"{script}_{name}.py"), *map(str, arguments)]

    def turns(self, title: str, kind: str, earlier: int, turns: int, rounds: int) -> dict[str, float]:
        """All stay running and take short rounds in turn: the machine's speed changes within seconds."""
        names, processes = (PEPE, STATELESS, *FRAMEWORKS), {}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

        def heard(name: str) -> float:
            if not (line := processes[name].stdout.readline()):
                raise SystemExit(f"{name} has failed.")
            return json.loads(line)

        def one_round(name: str) -> float:
            processes[name].stdin.write("\n")
            return heard(name)

        with ExitStack() as stack:
            for name in names:
                program = self.program(name, "with", self._url, kind, earlier, turns, rounds)
                processes[name] = stack.enter_context(subprocess.Popen(program, env=_ENVIRONMENT, **pipes))
                heard(name)
            found = _in_turns(title, one_round, names, rounds)
        if failed := [name for name, process in processes.items() if process.returncode]:
            raise SystemExit(f"{failed[0]} failed as it ended.")
        return found

    def cold_seconds(self, name: str) -> float:
        times = []
        for _ in range(4):
            began = time.perf_counter()
            _check_cold(name, _output(self._cold(name), PEPE_HOME=self._home))
            times.append(time.perf_counter() - began)
        return statistics.median(times[1:])

    def cold_megabytes(self, name: str) -> float:
        peak, streams = 0.0, {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(self._cold(name), env={**_ENVIRONMENT, "PEPE_HOME": self._home}, **streams) as process:
            while process.poll() is None:
                peak = max(peak, _megabytes(name, process.pid))
            printed = process.communicate()[0].decode()
        if process.returncode:
            raise SystemExit(f"The cold run of {name} failed.")
        _check_cold(name, printed)
        return peak

    def _cold(self, name: str) -> list[str]:
        own = [str(Path(sys.executable).with_name("pepe")), "run", work.prompt(1, 1)]
        return own if name == PEPE else self.program(name, "with", self._url, "once", 0, 0, 0)


def _in_turns(
    title: str, measure: Callable[[str], float], names: tuple[str, ...], passes: int = PASSES
) -> dict[str, float]:
    """So that a slow spell of the machine weighs on all alike."""
    terminal.say(f"Measuring {title}, at a load average of {os.getloadavg()[0]:.1f}")
    found = defaultdict(list)
    for name in names * passes:
        found[name].append(measure(name))
    return {name: statistics.median(values) for name, values in found.items()}


def _row(title: str, found: Mapping[str, float], reach: float) -> Row:
    """A reach above 1 is for a figure of which more is better."""
    peers = sorted((pair for pair in found.items() if pair[0] != PEPE), key=lambda pair: pair[1], reverse=reach > 1)
    ratio = found[PEPE] / peers[0][1]
    best, *others = (f"{name} {value:.3g}" for name, value in peers)
    met = ratio >= reach if reach > 1 else ratio <= reach
    return (
        title,
        f"{found[PEPE]:.3g}",
        best,
        f"{ratio:.2g}",
        f"{reach:g}",
        "met" if met else "MISSED",
        ", ".join(others),
    )


def _rows(contest: Contest) -> Iterator[Row]:
    for title, kind, earlier, turns, rounds, reach in (
        ("CPU for a step, ms", "step", 0, 20, 60, 0.5),
        ("with 200 messages, ms", "step", 200, 6, 60, 0.3),
        ("turns a second, 100 at once", "crowd", 0, 100, 15, 2.5),
    ):
        found = contest.turns(title, kind, earlier, turns, rounds)
        stateless = found.pop(STATELESS)
        yield _row(title, found, reach)
        yield _row("  with no session", {**found, PEPE: stateless}, reach)
    for title, measure, reach in (
        ("cold process to answer, s", contest.cold_seconds, 0.5),
        ("its memory, MB", contest.cold_megabytes, 1),
    ):
        yield _row(title, _in_turns(title, measure, (PEPE, *FRAMEWORKS)), reach)
    terminal.say("Measuring tool calls")
    runs = [
        {name: json.loads(_output(contest.program(name, "calls"))) for name in (PEPE, "mcp")} for _ in range(PASSES)
    ]
    for title, key, reach in (("out-of-process tool call, ms", "call", 0.2), ("tool process start, ms", "start", 0.1)):
        yield _row(title, {name: statistics.median(run[name][key] for run in runs) for name in runs[0]}, reach)
    title = "`bash true` in a warm container, ms"
    if docker := commands.measure():
        yield _row(title, {PEPE: docker["warm_bash"], "docker exec": docker["docker_exec"]}, 0.1)
    else:
        yield title, "not measured: no engine, or no image", "", "", "", "", ""


def main(peers: Path) -> None:
    terminal.say(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores; medians")
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([sys.executable, HERE / "model.py"], stdout=subprocess.PIPE) as model,
    ):
        try:
            assert model.stdout
            url = f"http://127.0.0.1:{int(model.stdout.readline())}/v1"
            rows = list(_rows(Contest(peers, url, furnish(Path(folder), url).root)))
        finally:
            model.kill()
    terminal.table(("work", "pepe", "best peer", "ratio", "reach", "", "the others"), rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
