"""Model connections. They have no id, so a page names one by its handle."""

from starlette.responses import RedirectResponse, Response

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import one_line
from pepe.supervisor.agents import rename_connection
from pepe.supervisor.config import connections
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Config, Connection, split_handle
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages import models_form
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.sheets import Sheet
from pepe.supervisor.dashboard.visit import NotFound, Notice, Visit
from pepe.supervisor.models.providers import PROVIDERS
from pepe.supervisor.usage import money
from pepe.supervisor.usage.trial import try_out


def _named(config: Config, name: str) -> Connection:
    """To the letter: a project's own that has gone must not be taken for a shared one."""
    if found := next((item for item in config.connections if item.name == name), None):
        return found
    raise NotFound("There is no such model connection. It may have been renamed or removed.")


def _asked_for(visit: Visit) -> Connection:
    return _named(visit.config, visit.query.get("name", ""))


def _described(config: Config, connection: Connection) -> connections.Description:
    return connections.describe(config, connection, connections.owner_of(config, connection.name))


def listing(visit: Visit) -> Response:
    if "name" in visit.query:
        return _page(visit)
    config, wanted = visit.config, visit.query.get("project")
    project = choices.project_with(config, wanted) if wanted else None
    page = paged(visit, config.visible_connections(project) if project else config.connections)
    rows = [
        (connections.describe(config, item, project) if project else _described(config, item), item.entry)
        for item in page.items
    ]
    projects = choices.projects(config, "All")
    return visit.page("models/list.html", page=page, rows=rows, projects=projects, price=money.price)


def new(visit: Visit) -> Response:
    config, chosen = visit.config, visit.query.get("provider", "")
    preset = PROVIDERS.get(chosen)
    usual = preset and preset.usual_key()
    fields = [
        Field("name", "Name", help="What agents call it.", required=True, cues=["exists", "cannot name", "by case"]),
        Field("project", "Project", Kind.SELECT, "All may use the default project's.", choices.projects(config)),
        models_form.address_field(visit),
        models_form.MODEL,
        models_form.key_field(usual or "None"),
        models_form.WINDOW,
        *models_form.PRICES,
    ]
    start = {"name": chosen, "base_url": preset.base_url} if preset else {}
    form = Form("model", fields, {**start, "project": visit.query.get("project") or config.project().id})
    if visit.request.method == "POST" and form.bind(visit):
        with form.blaming():
            values = {key: value for key, value in form.values.items() if value is not None}
            name, owner = values.pop("name"), choices.project_with(config, values.pop("project", ""))
            if preset and usual and values["base_url"] == preset.base_url:  # the key is for no other address
                values.setdefault("api_key", usual)
            made, _ = connections.save_connection(visit.services.file, name, values, project=owner.id, only_new=True)
            visit.services.secrets.learn_from(visit.config)
            return visit.done(url("models", name=made.name), f"Added the connection {made.name}. Try it with Test.")
    return visit.page("models/new.html", form.status, form=form, providers=PROVIDERS, chosen=chosen)


def _sheet(visit: Visit) -> Sheet:
    connection = _asked_for(visit)
    visit.services.secrets.learn_from(visit.config)
    groups = models_form.groups(visit, connection)
    return Sheet(
        "settings", groups, lambda config: models_form.read(_named(config, connection.name).entry), visit.config
    )


def _rename_form(connection: Connection) -> Form:
    field = Field("name", "Name", help="Agents, defaults and fallbacks follow.", required=True)
    return Form("rename", [field], {"name": split_handle(connection.name)[1]})


def _page(visit: Visit, sheet: Sheet | None = None, renaming: Form | None = None) -> Response:
    connection = _asked_for(visit)
    sheet, renaming = sheet or _sheet(visit), renaming or _rename_form(connection)
    status, about = max(sheet.form.status, renaming.status), _described(visit.config, connection)
    return visit.page("models/settings.html", status, sheet=sheet, renaming=renaming, about=about)


def save(visit: Visit) -> Response:
    name, sheet = _asked_for(visit).name, _sheet(visit)
    if sheet.form.bind(visit):
        fields = models_form.changed_fields(sheet.form)
        if not sheet.form.failed:
            with sheet.form.blaming():
                if fields:
                    connections.save_connection(sheet.guarded(visit.services.file), name, fields)
                return visit.done(url("models", name=name), "Saved." if fields else "Nothing was changed.")
    return _page(visit, sheet)


def try_(visit: Visit) -> Response:
    connection, file = _asked_for(visit), visit.services.file
    # The trial has an event loop of its own, which cannot share the server's locks.
    secrets = Secrets(file.home)
    secrets.learn_from(visit.config)
    try:
        trial = try_out(file, connection, secrets, source="dashboard")
        visit.tell(Notice("good", f"{connection.name} answered in {trial.ms} ms: {one_line(trial.text, 300)}"))
    except PepeError as error:
        visit.tell(Notice("bad", secrets.mask(str(error))))
    return RedirectResponse(url("models", name=connection.name), 303)


def make_default(visit: Visit) -> Response:
    chosen = connections.choose_default(visit.services.file, _asked_for(visit).name)
    return visit.done(url("models", name=chosen.name), f"The default is now {chosen.name}.")


def rename(visit: Visit) -> Response:
    old = _asked_for(visit)
    if (form := _rename_form(old)).bind(visit):
        if not form.changes:
            return visit.done(url("models", name=old.name), "Nothing was changed.")
        with form.blaming("name"):
            name, warnings = rename_connection(visit.services.file, old.name, form.values["name"])
            return visit.done(url("models", name=name), f"Renamed the connection {old.name} to {name}.", warnings)
    return _page(visit, renaming=form)


def remove(visit: Visit) -> Response:
    name = _asked_for(visit).name
    try:
        _, changed = connections.remove_connection(visit.services.file, name)
    except UsageError as error:
        visit.tell(Notice("bad", str(error)))
        return RedirectResponse(url("models", name=name), 303)
    also = [f"It is no longer a fallback of {', '.join(changed)}."] if changed else []
    return visit.done(url("models"), f"Removed the connection {name}.", also)


ROUTES = (
    get("/models", listing),
    post("/models", save),
    get("/models/new", new),
    post("/models/new", new),
    post("/models/test", try_),
    post("/models/default", make_default),
    post("/models/rename", rename),
    post("/models/remove", remove),
)
