"""A schedule's form, which is the same for adding and for changing one."""

from typing import Any

from pepe.supervisor.config.view import Agent, Config
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.delivery import targets
from pepe.supervisor.permissions.gate import FREE
from pepe.supervisor.platforms.providers import adapter_type
from pepe.supervisor.schedule import foresight, jobs
from pepe.supervisor.schedule.attempt import Described
from pepe.supervisor.schedule.kinds import GRAPH, PROMPT
from pepe.supervisor.store.schedules import Job

_WHEN = "Minute, hour, day, month and weekday. `0 8 * * 1-5` is weekdays at 08:00. `@daily` works too."
_ALLOW = "Nobody can be asked in a scheduled run. These run without asking, even after outside content."
_TEXTS = {
    PROMPT: Field("text", "Prompt", Kind.AREA, "What the agent is told each time.", required=True, cues=["prompt or"]),
    GRAPH: Field("text", "Input", Kind.AREA, "The graph's `{{input}}`.", cues=["prompt or"]),
}


def form_for(config: Config, agent: Agent, kind: str, described: Described | None, job: Job | None = None) -> Form:
    """`described` is None for a prompt that is yet to be written, and for work that has been removed."""
    tools = [name for name in jobs.allowable(agent, described.tools if described else ()) if name not in FREE]
    title = "The prompt's start" if kind == PROMPT else described.title if described else ""
    fields = [
        *([_TEXTS[kind]] if kind in _TEXTS else []),
        Field(
            "schedule",
            "When",
            help=_WHEN,
            placeholder="Such as 0 8 * * 1-5",
            required=True,
            cues=["A schedule can", "never due"],
        ),
        Field(
            "timezone",
            "Time zone",
            help="Such as Europe/Lisbon.",
            placeholder=jobs.default_timezone(config),
            cues=["no time zone"],
        ),
        Field("name", "Name", placeholder=title, cues=["schedule's name"]),
        Field(
            "deliver",
            "Deliver to",
            help=f"`{targets.LOG}` keeps results in the history. For a chat, write `{_target_like(config, agent)}`.",
            placeholder=targets.LOG,
            cues=["be delivered", "be sent", " target."],
        ),
        *([_model_field(config, agent)] if kind == PROMPT else []),
        Field("overlap", "Overlap", Kind.FLAG, "Start a run even while an earlier one goes on."),
        Field(
            "allow",
            "Allowed tools",
            Kind.CHECKS,
            _ALLOW,
            {name: name for name in tools},
            placeholder="It has no tool that needs approval.",
            cues=["to allow", "be allowed"],
        ),
    ]
    return Form("schedule", fields, stored(job, described) if job else None)


def stored(job: Job, described: Described | None) -> dict[str, Any]:
    """Approvals that have lapsed are not ticked, so that ticking them gives them again."""
    terms = job.terms
    return {
        "name": job.name,
        "schedule": job.expression,
        "timezone": job.timezone,
        "text": terms.work.text,
        "deliver": terms.deliver,
        "model": terms.model,
        "overlap": terms.overlap,
        "allow": foresight.allowed(job, described) if described else [],
    }


def _model_field(config: Config, agent: Agent) -> Field:
    names = {one.name: one.name for one in config.visible_connections(agent.project)}
    return Field("model", "Model", Kind.SELECT, choices={"": "The agent's", **names}, cues=["model connection"])


def _target_like(config: Config, agent: Agent) -> str:
    channel = next((one for one in config.channels if one.project is agent.project), None)
    return str(targets.Target.of(channel, adapter_type(channel.provider).chat_example)) if channel else "PROVIDER:CHAT"
