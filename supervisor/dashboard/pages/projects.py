"""Projects: the list, a new one, and renaming and removing one."""

from starlette.responses import Response

from pepe.supervisor import agents
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages.projects_settings import TABS, project_of
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.usage import money

_NEW = (
    Field("name", "Name", help="Letters, digits, `_` and `-`.", required=True),
    Field("description", "Description", placeholder="What it is for"),
)
_FORCE = Field("force", "Remove its agents, models and channels too", Kind.FLAG, "This is what `--force` means.")


def listing(visit: Visit) -> Response:
    config, services, form = visit.config, visit.services, Form("project", _NEW)
    if visit.request.method == "POST" and form.bind(visit):
        with form.blaming("name"):
            name = form.values["name"]
            warnings = agents.add_project(services.file, name, form.values["description"])
            return visit.done(url("projects", visit.config.project(name).id), f"Added the project {name}.", warnings)
    page = paged(visit, config.projects)
    rows = [
        (agents.describe_project(config, services.file.home, project), services.accounts.standing(config, project))
        for project in page.items
    ]
    return visit.page("projects/list.html", form.status, form=form, page=page, rows=rows, money=money)


def _manage_page(visit: Visit, renaming: Form | None = None, removing: Form | None = None) -> Response:
    renaming, removing = renaming or _rename_form(visit), removing or Form("remove", [_FORCE])
    status = max(renaming.status, removing.status)
    return TABS.page(visit, "manage", "manage", status, form=renaming, removing=removing)


def _rename_form(visit: Visit) -> Form:
    about = "Its folder moves, and its agents' handles and its webhook addresses change."
    field = Field("name", "Name", help=about, required=True)
    return Form("rename", [field], {"name": project_of(TABS.scope(visit)).name})


def rename(visit: Visit) -> Response:
    id_, form = visit.param("id"), _rename_form(visit)
    if form.bind(visit):
        if not form.changes:
            return visit.done(TABS.url(visit, "manage"), "Nothing was changed.")
        with form.blaming("name"):
            file = form.guarded(visit.services.file, lambda config: {"name": choices.project_with(config, id_).name})
            done = agents.rename_project(file, id_, form.values["name"])
            said = f"Renamed the project {done.old} to {done.new}. Its folder is {done.folder}."
            return visit.done(TABS.url(visit), said, done.warnings)
    return _manage_page(visit, renaming=form)


def remove(visit: Visit) -> Response:
    project, form = project_of(TABS.scope(visit)), Form("remove", [_FORCE])
    if form.bind(visit):
        with form.blaming("force"):
            done = agents.remove_project(visit.services.file, project.id, force=form.values["force"])
            said = f"Removed the project {done.name}. Its files are in {done.kept}."
            return visit.done(url("projects"), said, done.warnings)
    return _manage_page(visit, removing=form)


ROUTES = (
    get("/projects", listing),
    post("/projects", listing),
    *TABS.endpoints(),
    get("/projects/{id}/manage", _manage_page),
    post("/projects/{id}/manage", rename),
    post("/projects/{id}/remove", remove),
)
