"""Schedules and their runs as JSON, and as text. The keys are public."""

from typing import Any

from pepe.supervisor.config.view import Config
from pepe.supervisor.schedule import history, jobs
from pepe.supervisor.schedule.firing import remarks
from pepe.supervisor.schedule.kinds import GRAPH, PROMPT
from pepe.supervisor.schedule.timetable import Timetable
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.schedules import Firing, Job

UPCOMING = 3


def upcoming(job: Job) -> list[int]:
    return [] if job.next_at is None else jobs.timetable(job).upcoming(job.next_at - 1, UPCOMING)


def next_times(job: Job) -> str:
    return _times_text(jobs.timetable(job), upcoming(job))


def foreseen(config: Config, schedule: str, timezone: str | None, now: float) -> str:
    """The next times of a schedule that is not saved yet."""
    table = Timetable.checked(schedule, timezone or jobs.default_timezone(config), now)
    return _times_text(table, table.upcoming(now, UPCOMING))


def _times_text(table: Timetable, times: list[int]) -> str:
    return "\n".join([f"Next, in {table.timezone}:", *(f"  {table.shown(due)}" for due in times)])


def job_json(services: Services, job: Job) -> dict[str, Any]:
    """It blocks."""
    agent, terms, mask = jobs.agent_of(services.file.current(), job), job.terms, services.secrets.mask
    last = history.of(services, job, 1)
    return {
        "id": job.id,
        "name": mask(job.name),
        "agent": agent and agent.handle,
        "kind": terms.work.kind,
        "prompt": mask(terms.work.text) if terms.work.kind == PROMPT else None,
        "work_id": terms.work.id,
        "input": mask(terms.work.text) if terms.work.kind == GRAPH else None,
        "schedule": job.expression,
        "timezone": job.timezone,
        "model": terms.model,
        "deliver": terms.deliver,
        "allow": list(terms.allow),
        "overlap": terms.overlap,
        "by_chat": job.by_chat,
        "enabled": job.next_at is not None and agent is not None,
        "next_at": moment_json(job, job.next_at) if agent else None,
        "last_status": last[0].status if last else None,
    }


def run_json(job: Job, row: Firing) -> dict[str, Any]:
    return {
        "schedule_id": job.id,
        "number": row.number,
        "due_at": moment_json(job, row.due_at),
        "started_at": moment_json(job, row.started_at),
        "ended_at": moment_json(job, row.ended_at),
        "status": row.status,
        "run_id": row.run_id,
        "text": row.report.text,
        "notes": list(row.report.notes),
        "denied": row.report.denied,
        "delivery": row.delivery,
        "delivery_error": row.delivery_error,
    }


def moment_json(job: Job, at: float | None) -> str | None:
    return None if at is None else jobs.timetable(job).local(at).isoformat(timespec="seconds")


def run_text(job: Job, row: Firing) -> str:
    """What a model wrote is indented, so that it cannot pass for a row."""
    when = jobs.timetable(job).shown(row.started_at if row.due_at is None else row.due_at)
    facts = [f"#{row.number}", when + (" (by hand)" if row.due_at is None else ""), row.status]
    facts += [f"run {row.run_id}"] if row.run_id else []
    facts += [f"delivery: {row.delivery}"] if row.delivery else []
    notes = [f"  note: {note}" for note in (*remarks(row), row.delivery_error) if note]
    return "\n".join(["  ".join(facts), *(f"    {line}" for line in row.report.text.splitlines()), *notes])
