"""Tokens for the API and the WebSocket."""

from starlette.responses import Response

from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.paging import paged
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.tokens.changes import Issued, add_token, revoke_token
from pepe.supervisor.tokens.describing import access_notes, describe_token
from pepe.supervisor.tokens.ring import tokens


def _form(visit: Visit) -> Form:
    projects = {f"project:{id_}": f"Project {name}" for id_, name in choices.projects(visit.config).items()}
    agents = {f"agent:{id_}": f"Agent {handle}" for id_, handle in choices.agents(visit.config).items()}
    fields = [
        Field("label", "Label", placeholder="Who or what it is for", cues=["label"]),
        Field("reach", "Reaches", Kind.SELECT, choices={"": "Every agent", **projects, **agents}),
    ]
    return Form("token", fields)


def listing(visit: Visit, form: Form | None = None, issued: Issued | None = None) -> Response:
    home, config, form = visit.services.file.home, visit.config, form or _form(visit)
    return visit.page(
        "tokens.html",
        form.status,
        form=form,
        issued=issued,
        tokens=paged(visit, [describe_token(token) for token in tokens(home, config)]),
        notes=list(access_notes(home, config, [host for host, _ in visit.site.addresses])),
    )


def add(visit: Visit) -> Response:
    """The token is in this response alone."""
    if (form := _form(visit)).bind(visit):
        with form.blaming():
            kind, colon, id_ = (form.values["reach"] or "").partition(":")
            agent = choices.agent_with(visit.config, id_) if kind == "agent" else None
            project = agent.project.id if agent else id_ if colon else None
            label = form.values["label"] or ""
            return listing(
                visit,
                issued=add_token(visit.services.file, project=project, agent=agent.id if agent else None, label=label),
            )
    return listing(visit, form)


def revoke(visit: Visit) -> Response:
    revoked = revoke_token(visit.services.file, visit.param("id"))
    return visit.done(url("tokens"), f"Revoked the token {revoked.id}.", revoked.warnings)


ROUTES = (get("/tokens", listing), post("/tokens", add), post("/tokens/{id}/revoke", revoke))
