"""Agents: the list, a new one, its assembled prompt, and renaming and removing it."""

import asyncio

from starlette.responses import Response

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Event, Notice
from pepe.supervisor import agents
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages.agents_settings import TABS, agent_of
from pepe.supervisor.dashboard.pages.agents_shared import connections_in
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.tools.registry import BUILTIN_NAMES
from pepe.supervisor.turn.preview import preview
from pepe.supervisor.turn.request import TurnRequest

_STARTING_TOOLS = {"": "Every tool, of plugins too", "builtin": "The builtin tools", "none": "None"}


def listing(visit: Visit) -> Response:
    config, wanted, word = visit.config, visit.query.get("project"), visit.query.get("q", "").strip().lower()
    found = config.agents_of(choices.project_with(config, wanted)) if wanted else config.agents
    page = paged(visit, [agent for agent in found if word in agent.handle.lower()])
    rows = [(agent, agents.describe_agent(config, visit.services.file.home, agent)) for agent in page.items]
    return visit.page("agents/list.html", page=page, rows=rows, projects=choices.projects(config, "All"))


async def new(visit: Visit) -> Response:
    config = visit.config
    project = choices.project_with(config, visit.query.get("project") or config.project().id)
    models = connections_in(config, project, "The project's default")
    fields = [
        Field("name", "Name", help="Letters, digits, `_` and `-`.", required=True, cues=["exists", "name"]),
        Field("project", "Project", Kind.SELECT, choices=choices.projects(config), required=True),
        Field("description", "Description", placeholder="What it is for"),
        Field("model", "Model", Kind.SELECT, choices=models),
        Field("tools", "Tools", Kind.SELECT, "It asks before using one that changes anything.", _STARTING_TOOLS),
        Field("system_prompt", "System prompt", Kind.AREA, placeholder="Who it is, and how it should work"),
    ]
    form = Form("agent", fields, {"project": project.id})
    if visit.request.method == "POST" and form.bind(visit):
        with form.blaming():
            values = {key: value for key, value in form.values.items() if value is not None}
            name, owner = values.pop("name"), choices.project_with(config, values.pop("project"))
            if "tools" in values:
                values["tools"] = list(BUILTIN_NAMES) if values["tools"] == "builtin" else []
            saved = await agents.save(visit.services, agents.AgentChange(name, values, project=owner.id, must="be_new"))
            return visit.done(url("agents", saved.agent.id), f"Added the agent {saved.agent.handle}.", saved.warnings)
    stand_in = config.stand_in(project)
    return await asyncio.to_thread(visit.page, "agents/new.html", form.status, form=form, stand_in=stand_in)


async def prompt(visit: Visit) -> Response:
    """A page of its own, fetched when it is unfolded, since plugins and Langfuse can take their time."""
    agent, mask = agent_of(TABS.scope(visit)), visit.services.secrets.mask
    events: list[Event] = []
    system = note = error = ""
    try:
        made = await preview(visit.services, TurnRequest("", agent=agent.id, project=agent.project.id), events.append)
        system, note = mask(made.system), made.time_note
    except PepeError as failure:
        error = mask(str(failure))
    notices = [mask(event.text) for event in events if isinstance(event, Notice)]
    return await asyncio.to_thread(
        TABS.page, visit, "prompt", "prompt", system=system, note=note, error=error, notices=notices
    )


def manage(visit: Visit) -> Response:
    agent = agent_of(TABS.scope(visit))
    about = "Its workspace moves with it, and all that names it follows."
    form = Form("rename", [Field("name", "Name", help=about, required=True)], {"name": agent.name})
    if visit.request.method == "POST" and form.bind(visit):
        if not form.changes:
            return visit.done(TABS.url(visit, "manage"), "Nothing was changed.")
        with form.blaming("name"):
            file = form.guarded(visit.services.file, lambda config: {"name": choices.agent_with(config, agent.id).name})
            done = agents.rename_agent(file, agent.id, form.values["name"], project=agent.project.id)
            said = f"Renamed the agent {done.old} to {done.new}. Its workspace is {done.folder}."
            return visit.done(TABS.url(visit), said, done.warnings)
    return TABS.page(visit, "manage", "manage", form.status, form=form)


def make_default(visit: Visit) -> Response:
    agent = agent_of(TABS.scope(visit))
    agent = agents.set_default_agent(visit.services.file, agent.id, project=agent.project.id)
    return visit.done(TABS.url(visit), f"{agent.handle} is the default agent of project {agent.project.name}.")


def remove(visit: Visit) -> Response:
    agent = agent_of(TABS.scope(visit))
    done = agents.remove_agent(visit.services.file, agent.id, project=agent.project.id)
    return visit.done(url("agents"), f"Removed the agent {done.name}. Its files are in {done.kept}.", done.warnings)


ROUTES = (
    get("/agents", listing),
    get("/agents/new", new),
    post("/agents/new", new),
    *TABS.endpoints(),
    get("/agents/{id}/prompt", prompt),
    get("/agents/{id}/manage", manage),
    post("/agents/{id}/manage", manage),
    post("/agents/{id}/default", make_default),
    post("/agents/{id}/remove", remove),
)
