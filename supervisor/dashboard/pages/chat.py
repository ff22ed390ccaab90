"""The sessions of every surface, and starting a new one."""

import asyncio

from starlette.responses import Response

from pepe.supervisor.context.inert import inert
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.pages import chat_actions, chat_stream, chat_view
from pepe.supervisor.dashboard.pages.chat_rooms import Rooms
from pepe.supervisor.dashboard.paging import fetched
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import get, post
from pepe.supervisor.dashboard.visit import Visit
from pepe.supervisor.exports.heading import Heading, heading_of
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.stored import new_key, session_of
from pepe.supervisor.store.session_pages import sources
from pepe.supervisor.usage.reports import Reports


def _form(visit: Visit) -> Form:
    config, agents = visit.config, choices.agents(visit.config)
    fields = [
        Field("agent", "Chat with", Kind.SELECT, choices=agents, required=True),
        Field("text", "Message", Kind.AREA, placeholder="What should it do?", required=True),
    ]
    default = config.find_default_agent(config.project())
    wanted = visit.query.get("agent")
    return Form("new", fields, {"agent": wanted if wanted in agents else default and default.id})


async def listing(visit: Visit, form: Form | None = None) -> Response:
    services, rooms = visit.services, visit.memory.part(Rooms)
    mask, _ = await rooms.mask(visit)
    running = {id_ for id_, talk in services.conversations.items() if talk.running}
    asking = {id_ for id_, room in rooms.by_id.items() if room.prompts}

    def page() -> Response:
        names, agent, source = (
            Reports(services.accounts.ledger, visit.config),
            *map(visit.query.get, ("agent", "source")),
        )

        def fetch(limit: int, offset: int) -> list[Heading]:
            found = services.sessions.latest(limit=limit, offset=offset, agent_id=agent or None, source=source or None)
            return [heading_of(record, names, mask) for record in found]

        return visit.page(
            "chat/list.html",
            form.status if form else 200,
            form=form or _form(visit),
            sessions=fetched(visit, fetch),
            agents=choices.agents(visit.config, "Every agent"),
            sources={"": "Every surface", **{name: name for name in sources(services.database)}},
            filtered=bool(agent or source),
            running=running,
            asking=asking,
        )

    return await asyncio.to_thread(page)


async def start(visit: Visit) -> Response:
    if (form := _form(visit)).bind(visit):
        with form.blaming("agent"):
            agent = choices.agent_with(visit.config, form.values["agent"])
            said = Said(await asyncio.to_thread(inert, form.values["text"]))
            room = visit.memory.part(Rooms).of(visit.site, session_of(agent, new_key()))
            await room.send(await room.talk(), said)
            return visit.done(url("chat", room.session.id))
    return await listing(visit, form)


ROUTES = (
    get("/chat", listing),
    post("/chat", start),
    get("/chat/{id}", chat_view.show),
    get("/chat/{id}/stream", chat_stream.stream),
    get("/chat/{id}/branches", chat_view.branches),
    get("/chat/{id}/files/{run}/{position}", chat_view.download),
    *chat_actions.ROUTES,
)
