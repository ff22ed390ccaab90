"""`pepe watch`"""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import typer

from pepe.cli import terminal
from pepe.cli.options import Allow, AsJson, ForAgent, ForProject, Network, names
from pepe.cli.running import supervised
from pepe.cli.watching import Watcher
from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.config.presence import SERVER
from pepe.supervisor.delivery import targets
from pepe.supervisor.schedule import watch_firing, watch_foresight, watches
from pepe.supervisor.schedule.watch_checks import Result
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import Terms, Watch

app = typer.Typer(help="Be told once when something changes.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID", help="A watch's id, or its start.")]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_TIMES = ("created_at", "checked_at", "next_check_at")


def _text(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


@app.command()
def add(
    description: Annotated[str, typer.Argument(help="What you are waiting for.")],
    probe: Annotated[str | None, _text("--probe", "COMMAND", "Fire when this exits with 0 in the sandbox.")] = None,
    contains: Annotated[str | None, _text("--contains", "TEXT", "Fire when the probe prints this instead.")] = None,
    ask: Annotated[str | None, _text("--ask", "QUESTION", "Have the agent check, in place of a probe.")] = None,
    message: Annotated[str | None, _text("--message", "TEXT", "What to say when it fires.")] = None,
    compose: Annotated[str | None, _text("--compose", "PROMPT", "Have the agent write the message.")] = None,
    every: Annotated[
        str | None, _text("--every", "TIME", "Such as 90s, 5m, 2h or 1d. Default: 2m, or 5m with --ask.")
    ] = None,
    deliver: Annotated[
        str, typer.Option(metavar="TARGET", help="Where the message goes: log, or such as telegram:123456789.")
    ] = targets.LOG,
    allow: Allow = None,
    network: Network = False,
    agent: ForAgent = None,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Add a watch, with --probe or --ask."""
    if (probe is None) == (ask is None):
        raise UsageError("Give either --probe COMMAND or --ask QUESTION.")
    allowed, interval_s = tuple(names(",".join(allow or ()))), None if every is None else _seconds(every)
    terms = Terms(description, probe, contains, ask, message, compose, interval_s, deliver, allowed, network)

    async def work(services: Services) -> None:
        config = services.file.current()
        owner = config.agent(agent, project)
        made = await watches.add(services, owner, terms)
        if as_json:
            terminal.answer_json(watches.described(services, owner, made))
        else:
            limit = f"every {made.terms.interval_s} s, up to {watch_firing.MOST_CHECKS} times"
            terminal.answer(f"Added watch {made.id}: it is checked {limit}. Try it: pepe watch check {made.id}")
        for warning in watch_foresight.warnings(services, owner, made):
            terminal.warn(warning)
        _mention_server(services)

    supervised(work)


def _seconds(text: str) -> int:
    written = text.strip().lower()
    number, unit = (written[:-1], written[-1]) if written[-1:] in _SECONDS else (written, "s")
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        raise UsageError(f"--every takes whole seconds, or a time such as 5m, 2h or 1d, not {one_line(text, 40)!r}.")
    return int(number) * _SECONDS[unit]


def _mention_server(services: Services) -> None:
    if not services.presence.is_here(SERVER):
        terminal.warn(watch_foresight.NO_SERVER)


@app.command("list")
def list_(agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """List the watches, and what each has said or last found."""

    async def work(services: Services) -> None:
        found = watches.listed(services, services.file.current().scope(agent, project))
        shown = [watches.described(services, *pair) for pair in found]
        if as_json:
            terminal.answer_json(shown)
        elif shown:
            terminal.table(("id", "agent", "status", "every", "checks", "description", "latest"), map(_row, shown))
        else:
            terminal.say("There are no watches. `pepe watch add` adds one.")
        if any(watch.state.next_at is not None for _, watch in found):
            _mention_server(services)

    supervised(work)


def _row(fields: dict[str, Any]) -> tuple[object, ...]:
    status = fields["status"] + (", undelivered" if fields["delivery"] == "pending" else "")
    latest = fields["text"] if fields["status"] in ("done", "expired") else fields["last_result"]
    counts = f"{fields['interval_s']} s", fields["checks"]
    return (
        fields["id"],
        fields["agent"],
        status,
        *counts,
        one_line(fields["description"], 50),
        one_line(latest or "-", 100),
    )


@app.command()
def show(watch_id: Id, project: ForProject = None, as_json: AsJson = False) -> None:
    """Show a watch, with its whole message."""

    async def work(services: Services) -> None:
        agent, watch = watches.find(services, services.file.current().scope(project=project), watch_id)
        fields = watches.described(services, agent, watch)
        if as_json:
            terminal.answer_json(fields)
            return
        for key, value in fields.items():
            if value or key == "checks":
                text = terminal.moment(value) if key in _TIMES else ", ".join(value) if type(value) is tuple else value
                terminal.answer(f"{key}: {text}".replace("\n", "\n  | "))
        if watch.state.next_at is not None:
            _mention_server(services)

    supervised(work)


@app.command()
def check(watch_id: Id, project: ForProject = None, as_json: AsJson = False) -> None:
    """Check a watch now, as the server would. It counts, and it can fire."""

    async def work(services: Services) -> None:
        agent, watch = watches.find(services, services.file.current().scope(project=project), watch_id)
        progress = Watcher(hidden=("slot_answered", "assistant", "assistant_delta"))
        watch, finding = await watch_firing.check_now(services, watch, progress)
        fields = watches.described(services, agent, watch)
        if as_json:
            terminal.answer_json({**fields, "result": finding and finding.result})
        elif not watch.state.active or fields["status"] in ("done", "expired"):
            terminal.answer(fields["text"] or f"Watch {watch.id} is {fields['status']}.")
        elif finding and finding.result is Result.WAITING:
            terminal.answer(f"Not yet ({finding.summary}).")
        if finding and finding.result is Result.TROUBLE:
            raise PepeError(f"The check could not be made. {finding.summary}")
        if fields["delivery"] == "pending":
            raise PepeError(f"The message is not delivered yet, and is kept. {fields['delivery_error'] or ''}".strip())

    supervised(work, attended=False)  # or a trial would pass in a sandbox that the server does not settle for


def _changing(change: Callable[[Services, Watch], Awaitable[Watch]], summary: str) -> None:
    def command(watch_id: Id, project: ForProject = None, as_json: AsJson = False) -> None:
        async def work(services: Services) -> None:
            agent, watch = watches.find(services, services.file.current().scope(project=project), watch_id)
            watch = await change(services, watch)
            if as_json:
                terminal.answer_json(watches.described(services, agent, watch))
            else:
                terminal.answer(f"Watch {watch.id} is {watch.state.status}.")
            if watch.state.next_at is not None:
                _mention_server(services)

        supervised(work)

    app.command(change.__name__, help=summary)(command)


_changing(watches.pause, "Stop checking a watch for now.")
_changing(watches.resume, "Go on checking a watch.")
_changing(watches.cancel, "End a watch for good.")
