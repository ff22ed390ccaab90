"""`pepe cron`"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.cron_options import Deliver, Input, Name, Overlap, Schedule, Timezone, add_and_report, report
from pepe.cli.graph_run import input_for
from pepe.cli.options import Allow, AsJson, ExactModel, ForAgent, ForProject, Limit, names
from pepe.cli.running import supervised
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.supervisor.delivery.results import waits_in_outbox
from pepe.supervisor.graphs import library
from pepe.supervisor.schedule import describing, firing, foresight, history, jobs, kinds
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Delivery, Job, Status

app = typer.Typer(no_args_is_help=True, help="Run prompts, flows and graphs on a schedule.", rich_markup_mode=None)

Id = Annotated[str, typer.Argument(metavar="ID", help="A schedule's id, or its name.")]


@app.command()
def add(
    schedule: Schedule,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="What the agent is told each time.")] = None,
    flow: Annotated[str | None, typer.Option(metavar="FLOW", help="A flow of the agent, in place of a prompt.")] = None,
    graph: Annotated[
        str | None, typer.Option(metavar="GRAPH", help="A graph of the agent, in place of a prompt.")
    ] = None,
    input_: Input = None,
    name: Name = None,
    agent: ForAgent = None,
    project: ForProject = None,
    timezone: Timezone = None,
    model: ExactModel = None,
    allow: Allow = None,
    deliver: Deliver = "log",
    overlap: Overlap = False,
    as_json: AsJson = False,
) -> None:
    """Add a schedule. `pepe serve` fires it."""

    async def work(services: Services) -> None:
        owner = services.file.current().agent(agent, project)
        chosen = kinds.chosen(services, owner, prompt, flow, graph, input_)
        if graph is not None:
            text = await input_for(library.find(services, owner, graph).graph, input_, from_pipe=False)
            chosen = replace(chosen, text=text)
        await add_and_report(
            services,
            owner,
            chosen,
            schedule,
            name=name,
            timezone=timezone,
            deliver=deliver,
            allow=allow,
            model=model,
            overlap=overlap,
            as_json=as_json,
        )

    supervised(work)


@app.command("set")
def set_(
    reference: Id,
    schedule: Annotated[str | None, typer.Option(metavar="CRON", help="When, in five fields.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="What the agent is told each time.")] = None,
    input_: Input = None,
    name: Name = None,
    timezone: Timezone = None,
    model: ExactModel = None,
    deliver: Annotated[str | None, typer.Option(metavar="TARGET", help="Where results go.")] = None,
    overlap: Annotated[bool | None, typer.Option(help="Start a run even while an earlier one goes on.")] = None,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Change only what is given, and keep the history. An empty value brings back the default."""

    async def work(services: Services, job: Job) -> None:
        held, text = job.terms.work, prompt
        for flag, given, kind in (("--prompt", prompt, kinds.PROMPT), ("--input", input_, kinds.GRAPH)):
            if given is not None and held.kind != kind:
                raise UsageError(f"{flag} is for a {kind}, and {job.id} runs a {held.kind}.")
        if input_ is not None:
            stored = library.by_id(services, held.id or "")
            text = await input_for(stored.graph, input_, from_pipe=False) if stored else input_
        if (change := jobs.Edit(name, schedule, timezone, text, model, deliver, overlap)) == jobs.Edit():
            raise UsageError("Nothing to change was given. See `pepe cron set --help`.")
        await report(services, await jobs.edit(services, job, change), "Updated", as_json)

    _with_job(reference, project, work)


@app.command("list")
def list_(agent: ForAgent = None, project: ForProject = None, as_json: AsJson = False) -> None:
    """List schedules, with their next time and how they last ran."""

    async def work(services: Services) -> None:
        found = jobs.listed(services, services.file.current().scope(agent, project))
        shown = [describing.job_json(services, job) for job in found]
        if as_json:
            terminal.answer_json(shown)
        elif not found:
            terminal.say("There are no schedules. See `pepe cron add --help`.")
        else:
            rows = (
                (
                    *(item["id"], item["name"], item["agent"] or "(removed)", item["kind"], item["schedule"]),
                    jobs.timetable(job).shown(job.next_at or 0) if item["enabled"] else "disabled",
                    *(item["last_status"] or "-", item["deliver"], ",".join(item["allow"]) or "-"),
                )
                for job, item in zip(found, shown, strict=True)
            )
            terminal.table(("id", "name", "agent", "kind", "schedule", "next", "last", "deliver", "allow"), rows)
        if any(item["enabled"] for item in shown) and not foresight.is_served(services):
            terminal.warn(foresight.NO_SERVER)

    supervised(work)


@app.command()
def run(reference: Id, project: ForProject = None, as_json: AsJson = False) -> None:
    """Run a schedule now, just as it runs when due: with nobody to ask."""

    async def work(services: Services, job: Job) -> None:
        row = await history.run_now(services, job)
        failed = row.status in (Status.FAILED, Status.SKIPPED)
        if as_json:
            terminal.answer_json(describing.run_json(job, row))
        elif row.report.text and not failed:
            terminal.answer(row.report.text)
        for remark in firing.remarks(row):
            terminal.say(f"note: {remark}")
        if row.delivery is Delivery.PENDING:
            terminal.warn(waits_in_outbox(row.delivery_error))
        elif row.delivery_error:
            terminal.warn(f"It was not delivered. {row.delivery_error}")
        if row.status not in (Status.OK, Status.WAITING):
            raise PepeError(f"The run is recorded as {row.status}. {row.report.text if failed else ''}".strip())

    _with_job(reference, project, work, attended=False)


@app.command()
def enable(reference: Id, project: ForProject = None, as_json: AsJson = False) -> None:
    """Let a schedule fire again, from now on."""

    async def work(services: Services, job: Job) -> None:
        await report(services, await jobs.enable(services, job), "Enabled", as_json)

    _with_job(reference, project, work)


@app.command()
def disable(reference: Id, project: ForProject = None) -> None:
    """Stop a schedule from firing. A run that is under way goes on."""

    async def work(services: Services, job: Job) -> None:
        await jobs.disable(services, job)
        terminal.answer(f"Disabled {job.id}.")

    _with_job(reference, project, work)


@app.command("allow")
def allow_(
    reference: Id,
    tools: Annotated[list[str], typer.Argument(metavar="TOOL...", help="The tools' names.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take these approvals away.")] = False,
    project: ForProject = None,
    as_json: AsJson = False,
) -> None:
    """Approve tools for a schedule's runs, even after outside content."""

    async def work(services: Services, job: Job) -> None:
        given = names(",".join(tools))
        for name in given if remove else ():
            if name not in job.terms.allow:
                raise UsageError(f"{job.id} does not allow {name!r}.{suggest(name, job.terms.allow)}")
        job = await (jobs.disallow if remove else jobs.allow)(services, job, given)
        await report(services, job, f"Allowed {', '.join(job.terms.allow) or 'no tool'} for", as_json)

    _with_job(reference, project, work)


@app.command("history")
def history_(
    reference: Id,
    project: ForProject = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """Show a schedule's runs and their results, newest first."""

    async def work(services: Services, job: Job) -> None:
        rows = await asyncio.to_thread(history.of, services, job, limit)
        if as_json:
            terminal.answer_json([describing.run_json(job, row) for row in rows])
        elif rows:
            terminal.answer("\n\n".join(describing.run_text(job, row) for row in rows))
        else:
            terminal.say(f"{job.id} has not run yet.")

    _with_job(reference, project, work)


app.command("logs", hidden=True)(history_)


@app.command()
def remove(reference: Id, project: ForProject = None) -> None:
    """Remove a schedule, with its history."""

    async def work(services: Services, job: Job) -> None:
        await jobs.remove(services, job)
        terminal.answer(f"Removed {job.id}.")

    _with_job(reference, project, work)


def _with_job(
    reference: str, project: str | None, work: Callable[[Services, Job], Awaitable[None]], *, attended: bool = True
) -> None:
    async def found(services: Services) -> None:
        await work(services, jobs.find(services, services.file.current().scope(None, project), reference))

    supervised(found, attended=attended)
