"""`make bench`: each figure beside its aim. `ARGS` names groups. docs/performance.md gives the method."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterator

import cold_run
import commands
import dashboard
import fleet
import graphs
import growth
import sessions
from load import crowd, soak, webhooks

import workers
from pepe.cli import terminal
from pepe.protocol.errors import suggest

Row = tuple[str, str, str, str]
_CONVERSATIONS = 1000
_SHOWN_ERRORS = 5


def _row(name: str, value: float, unit: str, aim: float | None = None) -> Row:
    if aim is None:
        return name, f"{value:.3g} {unit}", "", ""
    return _held(name, f"{value:.3g} {unit}", f"under {aim:.3g} {unit}", value < aim)


def _held(name: str, measured: str, aim: str, met: bool) -> Row:
    return name, measured, aim, "met" if met else "MISSED"


def _workers() -> Iterator[Row]:
    isolation = workers.measure()
    yield _row("warm worker call", isolation["warm_call"], "ms", 0.3)
    yield _row("worker start to first answer", isolation["worker_start"], "ms", 30)
    yield _row("deadline to fallback's answer", isolation["fallback"], "ms", 20)
    if "idle_mb" in isolation:
        yield _row("confined idle worker, private memory", isolation["idle_mb"], "MB", 10)


def _commands() -> Iterator[Row]:
    if docker := commands.measure():
        yield _row("warm `bash true` in Docker", docker["warm_bash"], "ms", docker["docker_exec"] / 5)
        yield _row("`docker exec` of the same", docker["docker_exec"], "ms")
    else:
        yield "warm `bash true` in Docker", "not measured: no engine, or no image", "", ""


def _cold() -> Iterator[Row]:
    for name, plugin in (("cold `pepe run`", False), ("cold `pepe run` with a plugin", True)):
        cold = cold_run.measure(plugin=plugin)
        yield _row(name, cold["seconds"], "s", 0.6)
        yield _row(f"{name}, memory", cold["mb"], "MB", 70)
    yield _row("importing its libraries alone", cold_run.libraries_alone(), "s")


def _fleet() -> Iterator[Row]:
    many = fleet.measure()
    yield _row("warm turn, one agent", many["turn_one"], "ms")
    yield _row("warm turn, 1,000 agents in 100 projects", many["turn_fleet"], "ms", many["turn_one"] * 1.1)
    yield _row("cold `pepe run`, added by 1,000 agents", (many["cold_fleet"] - many["cold_one"]) * 1000, "ms", 50)
    yield _row("`pepe agent list --all`, 1,000 agents", many["list"], "s", 1)


def _sessions() -> Iterator[Row]:
    stored = sessions.measure()
    yield _row("opening 10,000 entries", stored["open"], "ms", 200)
    yield _row("the same once compacted", stored["open_compacted"], "ms")
    yield _row("opening them, and reading the whole tree", stored["open_tree"], "ms", 200)
    yield _row("turn in a session, 20 entries compacted", stored["turn_short"], "ms")
    yield _row("turn in a session, 100,000 compacted", stored["turn_long"], "ms", stored["turn_short"] * 1.1)


def _graphs() -> Iterator[Row]:
    costs = graphs.node_costs()
    yield _row("graphs: the engine's cost for a node", costs["engine"], "ms", 2)
    yield _row("graphs: in steps 1 to 10", costs["early"], "ms")
    yield _row("graphs: in steps 91 to 100", costs["late"], "ms", costs["early"] * 1.2)
    yield _row("graphs: a whole tool node", costs["tool_node"], "ms")
    if sys.platform == "linux":
        found = graphs.waiting_costs()
        before, after = found["before"], found["after"]
        met = after - before < 1 and found["waiting"] == graphs.WAITING
        name = f"graphs: a server, with 0 and {found['waiting']:,} waiting"
        yield _held(name, f"{before:.1f} to {after:.1f} MB", "under +1 MB", met)


def _dashboard() -> Iterator[Row]:
    for page, ms in dashboard.measure().items():
        yield _row(f"dashboard: {page}", ms, "ms", 200)


def _growth() -> Iterator[Row]:
    for pair, small, large in growth.measure():
        name = f"growth: {pair.name}, {pair.size:,} to {10 * pair.size:,}"
        measured = f"{small:,.1f} to {large:,.1f} ms of CPU, {large / small:.1f}x"
        yield _held(name, measured, f"under {pair.aim:g}x", large / small < pair.aim)


def _answers(group: str, answered: int, turns: int, errors: list[str]) -> Iterator[Row]:
    for error in errors[:_SHOWN_ERRORS]:
        terminal.warn(error)
    yield _held(f"{group}: turns answered rightly", f"{answered:,}", f"{turns:,}", answered == turns)
    yield _held(f"{group}: errors", f"{len(errors):,}", "0", not errors)


def _webhooks() -> Iterator[Row]:
    for name, slow in (("webhooks", True), ("webhooks, flat out", False)):
        found = webhooks.measure(slow=slow)
        for error in found.errors[:_SHOWN_ERRORS]:
            terminal.warn(error)
        fewest, errors = min(found.running), len(found.errors)
        yield _held(f"{name}: other turns under way", f"{fewest}", f"{webhooks.TURNS}", fewest >= webhooks.TURNS)
        yield _held(f"{name}: errors in {found.answered:,} turns", f"{errors}", "0", not errors)
        yield _row(f"{name}: an acknowledgement", found.percentile(50), "ms", 100)
        yield _row(f"{name}: the 99th percentile", found.percentile(99), "ms", 100)


def _streams() -> Iterator[Row]:
    found = crowd.measure(_CONVERSATIONS)
    fewest = min(found.open_at_once)
    yield _held("streams: open at once, in every round", f"{fewest:,}", f"{_CONVERSATIONS:,}", fewest == _CONVERSATIONS)
    yield from _answers("streams", found.answered, _CONVERSATIONS * crowd.TURNS, found.errors)
    yield _row("streams: peak memory", found.peak_mb, "MB", 300)
    yield _row("streams: the server's CPU for a turn", found.cpu_ms, "ms")
    yield _row("streams: all of it", found.seconds, "s")


def _soak() -> Iterator[Row]:
    found = soak.measure()
    turns, growing = found.plan.turns, found.growing
    yield from _answers("soak", found.answered, turns, found.errors)
    yield _held("soak: workers killed", f"{found.kills:,}", "some", found.kills > 0)
    for plugin in soak.PLUGINS:
        reached = found.reached[plugin]
        measured = f"{reached:,}, of which {found.hung[plugin]:,} hung"
        yield _held(f"soak: calls that reached {plugin}", measured, f"over {turns * 0.8:,.0f}", reached > turns * 0.8)
    yield "soak: most workers between rounds", str(found.most_workers), "", ""
    for what, slack in found.plan.slack.items():
        (first, last), unit = found.ends(what), " MB" if what == "memory" else ""
        yield _held(f"soak: {what}", f"{first:.4g} to {last:.4g}{unit}", f"at most +{slack}{unit}", what not in growing)
    yield _row("soak: the server's CPU for a turn", found.cpu_ms, "ms")
    yield _row("soak: all of it", found.seconds, "s")


GROUPS: dict[str, Callable[[], Iterator[Row]]] = {
    "workers": _workers,
    "commands": _commands,
    "cold": _cold,
    "fleet": _fleet,
    "sessions": _sessions,
    "graphs": _graphs,
    "dashboard": _dashboard,
    "growth": _growth,
    "webhooks": _webhooks,
    "streams": _streams,
    "soak": _soak,
}
# Their aims are counts and sizes, which a busy machine does not excuse.
_BINDING = ("streams", "soak")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", usage='make bench [ARGS="GROUP ..."]')
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; the default is all")
    chosen = parser.parse_args().groups or list(GROUPS)
    for name in chosen:
        if name not in GROUPS:
            parser.error(f"There is no group {name!r}.{suggest(name, GROUPS)} There are: {', '.join(GROUPS)}.")
    terminal.say(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores; medians")
    rows, failed = [], False
    for name in dict.fromkeys(chosen):
        terminal.say(f"Measuring {name}, at a load average of {os.getloadavg()[0]:.1f}")
        if name in _BINDING and sys.platform != "linux":
            rows.append((name, "not measured: it needs Linux", "", ""))
            continue
        found = list(GROUPS[name]())
        failed |= name in _BINDING and any(row[-1] == "MISSED" for row in found)
        rows += found
    terminal.table(("work", "measured", "aim", ""), rows)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
