"""What the commands that add a schedule share."""

import asyncio
from typing import Annotated

import typer

from pepe.cli import terminal
from pepe.cli.options import names
from pepe.supervisor.config.view import Agent
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Job, Work

__all__ = ["Deliver", "Input", "Name", "Overlap", "Schedule", "Timezone", "Work", "add_and_report", "report"]

Schedule = Annotated[
    str, typer.Option("--schedule", metavar="CRON", help='When, in five fields: "0 8 * * 1" is Mondays at 08:00.')
]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="What to call the schedule.")]
Timezone = Annotated[
    str | None, typer.Option("--timezone", metavar="ZONE", help="Such as Europe/Lisbon. The default is the config's.")
]
Deliver = Annotated[
    str, typer.Option("--deliver", metavar="TARGET", help="Where results go: log, or such as telegram:123456789.")
]
Overlap = Annotated[bool, typer.Option("--overlap", help="Start a run even while an earlier one goes on.")]
Input = Annotated[str | None, typer.Option("--input", metavar="TEXT", help="A graph's {{input}}, else empty.")]


async def add_and_report(
    services: Services,
    agent: Agent,
    work: Work,
    schedule: str,
    *,
    name: str | None = None,
    timezone: str | None = None,
    deliver: str = "log",
    allow: list[str] | None = None,
    model: str | None = None,
    overlap: bool = False,
    as_json: bool = False,
) -> None:
    """`work` is such as `Work("flow", id=flow.id)` or `Work("graph", input, graph.id)`."""
    from pepe.supervisor.schedule import jobs

    job = await jobs.add(
        services,
        agent,
        work,
        schedule,
        name=name,
        timezone=timezone,
        deliver=deliver,
        allow=names(",".join(allow or ())),
        model=model,
        overlap=overlap,
    )
    await report(services, job, "Added", as_json)


async def report(services: Services, job: Job, done: str, as_json: bool) -> None:
    """With its next times, and what will go wrong."""
    from pepe.supervisor.schedule import describing, foresight

    warnings = await asyncio.to_thread(list, foresight.warnings(services, job))
    if not await asyncio.to_thread(foresight.is_served, services):
        warnings.insert(0, foresight.NO_SERVER)
    if as_json:
        upcoming = [describing.moment_json(job, due) for due in describing.upcoming(job)]
        fields = await asyncio.to_thread(describing.job_json, services, job)
        terminal.answer_json(fields | {"upcoming": upcoming, "warnings": warnings})
    else:
        times = "It is disabled." if job.next_at is None else describing.next_times(job)
        terminal.answer(f"{done} {job.id} ({services.secrets.mask(job.name)}). {times}")
    for warning in warnings:
        terminal.warn(warning)
