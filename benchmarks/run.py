"""`make bench`: each figure beside its aim. docs/performance.md gives the method."""

import os
import platform

import cold_run
import commands
import fleet
import sessions

import workers
from pepe.cli import terminal


def _row(name: str, value: float, unit: str, aim: float | None = None) -> tuple[str, ...]:
    verdict = ("", "") if aim is None else (f"under {aim:.3g} {unit}", "met" if value < aim else "MISSED")
    return name, f"{value:.3g} {unit}", *verdict


def main() -> None:
    terminal.say(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores; medians")
    isolation, docker = workers.measure(), commands.measure()
    rows = [
        _row("warm worker call", isolation["warm_call"], "ms", 0.3),
        _row("worker start to first answer", isolation["worker_start"], "ms", 30),
        _row("deadline to fallback's answer", isolation["fallback"], "ms", 20),
    ]
    if "idle_mb" in isolation:
        rows.append(_row("confined idle worker, private memory", isolation["idle_mb"], "MB", 10))
    if docker:
        rows.append(_row("warm `bash true` in Docker", docker["warm_bash"], "ms", docker["docker_exec"] / 5))
        rows.append(_row("`docker exec` of the same", docker["docker_exec"], "ms"))
    else:
        rows.append(("warm `bash true` in Docker", "not measured: no engine, or no image", "", ""))
    for name, plugin in (("cold `pepe run`", False), ("cold `pepe run` with a plugin", True)):
        cold = cold_run.measure(plugin=plugin)
        rows += [_row(name, cold["seconds"], "s", 0.6), _row(f"{name}, memory", cold["mb"], "MB", 70)]
    many = fleet.measure()
    rows += [
        _row("warm turn, one agent", many["turn_one"], "ms"),
        _row("warm turn, 1,000 agents in 100 projects", many["turn_fleet"], "ms", many["turn_one"] * 1.1),
        _row("cold `pepe run`, added by 1,000 agents", (many["cold_fleet"] - many["cold_one"]) * 1000, "ms", 50),
        _row("`pepe agent list --all`, 1,000 agents", many["list"], "s", 1),
    ]
    stored = sessions.measure()
    rows += [
        _row("opening 10,000 entries", stored["open"], "ms", 200),
        _row("the same once compacted", stored["open_compacted"], "ms"),
        _row("opening them, and reading the whole tree", stored["open_tree"], "ms", 200),
        _row("turn in a session, 20 entries compacted", stored["turn_short"], "ms"),
        _row("turn in a session, 100,000 compacted", stored["turn_long"], "ms", stored["turn_short"] * 1.1),
    ]
    rows.append(_row("importing its libraries alone", cold_run.libraries_alone(), "s"))
    terminal.table(("work", "measured", "aim", ""), rows)


if __name__ == "__main__":
    main()
