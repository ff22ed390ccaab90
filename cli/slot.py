"""`pepe slot`"""

import dataclasses
import time
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.arguments import SlotName
from pepe.cli.check import FullHang, Junit, run_checks
from pepe.cli.options import (
    AsJson,
    FailOnFallback,
    ForAgent,
    ForProject,
    config_file,
    current_folder,
    json_argument,
)
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher, duration
from pepe.protocol.failures import Reason
from pepe.protocol.slots import BUILTIN, slot_named
from pepe.protocol.text import one_line
from pepe.supervisor.config.durations import milliseconds, time_text
from pepe.supervisor.config.view import Origin
from pepe.supervisor.slots import pins
from pepe.supervisor.slots.occupancy import elapsed_ms
from pepe.supervisor.slots.services import Services
from pepe.supervisor.slots.status import SlotStatus, statuses
from pepe.supervisor.turn.by_hand import call_slot
from pepe.supervisor.turn.request import TurnRequest

app = typer.Typer(no_args_is_help=True, help="Choose who answers each slot, and see how they fare.")

_UNSET = "default"


@app.command("list")
def list_(
    agent: ForAgent = None,
    project: ForProject = None,
    traceback: Annotated[bool, typer.Option("--traceback", help="Show each last failure's traceback.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show each slot's occupant, timeout, latency and last failure."""

    async def work(services: Services) -> None:
        config = services.file.current()
        scope = config.scope(agent, project)
        found = await statuses(services, scope)
        if as_json:
            terminal.answer_json([dataclasses.asdict(status) for status in found])
            return
        header = ("slot", "occupant", "default", "timeout", "on failure", "calls", "failed", "p95")
        terminal.table(header, map(_row, found))
        for status in found:
            _show_troubles(status, traceback)
        others = dict.fromkeys(item.flags for item, _, _ in pins.pinned_in(config) if item.project)
        if others and scope.project is None:
            terminal.say(f"\nSome pins are narrower. See them with: {one_line(','.join(others), 300)}")

    supervised(work)


def _row(status: SlotStatus) -> tuple[object, ...]:
    def shown(value: str, origin: Origin) -> str:
        return value if origin is Origin.DEFAULT else f"{value} ({origin})"

    return (
        status.slot,
        shown(status.occupant, status.occupant_from),
        status.default,
        shown(time_text(status.timeout_ms), status.timeout_from),
        shown(status.on_failure, status.on_failure_from),
        status.calls,
        status.failures,
        "-" if status.p95_ms is None else duration(status.p95_ms),
    )


def _show_troubles(status: SlotStatus, traceback: bool) -> None:
    lines = [status.problem] if status.problem else []
    if status.breaker_open_in:
        where = ", ".join(status.breaker_open_in)
        lines.append(f"the breaker is open in project {where}. To close it: pepe slot reset {status.slot}")
    if failure := status.last_failure:
        more = " (add --traceback for more)" if failure.traceback and not traceback else ""
        lines.append(f"last failure, {terminal.moment(failure.at)}: {failure.reason}: {one_line(failure.detail)}{more}")
    if lines:
        terminal.answer("\n" + "\n".join(f"{status.slot}: {line}" for line in lines))
    if failure and failure.traceback and traceback:
        terminal.answer("    " + failure.traceback.rstrip().replace("\n", "\n    "))


@app.command("set")
def set_(
    slot: SlotName,
    name: Annotated[
        str, typer.Argument(metavar="PLUGIN", help="An installed plugin, or builtin to override a wider pin.")
    ],
    agent: ForAgent = None,
    project: ForProject = None,
) -> None:
    """Pin a plugin to a slot."""
    named = slot_named(slot)
    scope, pinned = supervised(lambda services: pins.pin(services, named, name, agent, project))
    for warning in pinned.warnings:
        terminal.warn(warning)
    terminal.say(f"{slot} is now {name} for {scope}.")


@app.command()
def clear(slot: SlotName, agent: ForAgent = None, project: ForProject = None) -> None:
    """Remove a pin. A wider pin, or else the builtin, then answers."""
    file, named = config_file(), slot_named(slot)
    _, unmarked = pins.unpin(file, named, agent, project)
    config = file.current()
    for line in pins.after_unpin(config, config.scope(agent, project), named, unmarked):
        terminal.say(line)


@app.command()
def timeout(
    slot: SlotName,
    limit: Annotated[str, typer.Argument(metavar="TIME", help="Such as 500ms, 3s or 5m; default to unset it.")],
    agent: ForAgent = None,
    project: ForProject = None,
) -> None:
    """Set how long a slot's occupant may take."""
    ms = None if limit == _UNSET else milliseconds(limit)
    scope = pins.set_term(config_file(), "slot_timeouts_ms", slot_named(slot), ms, agent, project)
    terminal.say(f"The timeout of {slot} is now {time_text(ms) if ms else 'unset'} for {scope}.")


@app.command("on-failure")
def on_failure(
    slot: SlotName,
    policy: Annotated[str, typer.Argument(help="auto, fallback or error; default to unset it.")],
    agent: ForAgent = None,
    project: ForProject = None,
) -> None:
    """Set whether the builtin answers when a slot's occupant fails."""
    value = None if policy == _UNSET else pins.policy_named(policy)
    scope = pins.set_term(config_file(), "slot_on_failure", slot_named(slot), value, agent, project)
    terminal.say(f"The failure policy of {slot} is now {value or 'unset'} for {scope}.")


@app.command()
def reset(
    name: Annotated[str | None, typer.Argument(metavar="[SLOT|PLUGIN]", help="All breakers if left out.")] = None,
    agent: ForAgent = None,
    project: ForProject = None,
) -> None:
    """Close a breaker, so that the plugin is tried on the next call."""
    closed = supervised(lambda services: pins.reset_breakers(services, name, agent, project))
    terminal.say(pins.after_reset(closed))


@app.command()
def call(
    slot: SlotName,
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="Its arguments; - reads them from standard input.")
    ] = "{}",
    agent: ForAgent = None,
    project: ForProject = None,
    fail_on_fallback: FailOnFallback = False,
    warm: Annotated[bool, typer.Option("--warm", help="Let the worker finish starting before the clock does.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Also print who answered, and any failure.")] = False,
) -> None:
    """Call a slot as a turn would, and print its answer as JSON."""
    named, given = slot_named(slot), json_argument(arguments)

    async def work(services: Services) -> None:
        watcher, began = Watcher(hidden=("slot_answered", "assistant_delta", "assistant")), time.perf_counter()
        request = TurnRequest(
            "", agent, project, folder=current_folder() if named.name in ("sandbox", "harness") else None
        )
        answered = await call_slot(services, request, named, given, watcher, warm=warm)
        by, ms = answered.plugin or BUILTIN, watcher.answered_in_ms or elapsed_ms(began)
        if as_json:
            fallback = next((event.to_json() for event in watcher.failures), None)
            terminal.answer_json({"slot": slot, "by": by, "ms": ms, "fallback": fallback, "value": answered.value})
        else:
            terminal.answer_json(answered.value)
            terminal.say(f"answered by {by} in {duration(ms)}")
        if any(event.reason == Reason.STARTING for event in watcher.failures):
            terminal.say("note: Each command starts its own workers. Add --warm to leave that time out.")
        if fail_on_fallback:
            if not (answered.plugin or watcher.failures):
                terminal.warn(f"no plugin is pinned to {slot} here, so none was checked.")
            watcher.refuse_failures()

    supervised(work)


@app.command()
def check(
    agent: ForAgent = None,
    project: ForProject = None,
    as_json: AsJson = False,
    junit: Junit = None,
    full_hang: FullHang = False,
) -> None:
    """Try every pin: a sample call against its timeout, then a crash, a hang and a malformed reply.

    Occupants run with their real settings, grants and data. Breakers, health and traces are left as they are.
    """
    from pepe.supervisor.checks.pins import check_pins

    run_checks(
        lambda report: check_pins(report, config_file(), agent, project, full_hang=full_hang),
        as_json=as_json,
        junit=junit,
    )
