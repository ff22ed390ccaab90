"""One conversation, its branches, and the files that its agent sent."""

import asyncio
import os
from urllib.parse import quote

from starlette.responses import Response

from pepe.protocol.text import well_formed
from pepe.sandbox.folder import Folder, FolderError
from pepe.supervisor.dashboard.pages.chat_history import History
from pepe.supervisor.dashboard.pages.chat_rooms import Room, Rooms, room_of
from pepe.supervisor.dashboard.pages.chat_stream import Cursor, Look
from pepe.supervisor.dashboard.paging import fetched
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.sessions.tree import Role, Shown
from pepe.supervisor.store.session_pages import SessionPages
from pepe.supervisor.tools.session import SENT_BYTES

_BRANCHES = 20
_GLANCE = 6
_NO_ENTRY = "This session has no such message."


def number(text: str) -> int | None:
    if text and not (text.isascii() and text.isdigit() and len(text) < 16):
        raise NotFound(_NO_ENTRY)
    return int(text) if text else None


async def show(visit: Visit) -> Response:
    return await conversation(visit, await room_of(visit))


async def conversation(visit: Visit, room: Room, typed: str | None = None, problem: str = "") -> Response:
    """In the query, `branch` shows the one through an entry, `upto` ends at one, and `edit` opens a message."""
    mask, warnings = await visit.memory.part(Rooms).mask(visit)
    live, (branch, upto, edit) = room.live(), (number(visit.query.get(key, "")) for key in ("branch", "upto", "edit"))

    def page() -> Response:
        look = Look(visit, room.session, live, mask)
        history = History(visit, look.record, mask)
        leaf = upto or (history.pages.tip(branch) if branch else look.record.leaf)
        active = leaf == look.record.leaf
        window = history.window(leaf, running=look.running and active)
        edited = history.shown(history.pages.path(edit, 1))[:1]
        if (leaf and not window.rows) or (edit and [item.role for item in edited] != [Role.USER]):
            raise NotFound(_NO_ENTRY)
        return visit.page(
            "chat/conversation.html",
            422 if problem else 200,
            look=look,
            heading=history.heading,
            window=window,
            other=None if active else leaf,
            cursor=Cursor(look.version, window.rows[-1].item.id if window.rows else 0),
            edit=edit or (visit.value("edit") if problem else None),
            typed=typed if typed is not None else edited[0].text if edited else "",
            problem=problem,
            warnings=warnings,
            **look.status_values(),
        )

    return await asyncio.to_thread(page)


async def branches(visit: Visit) -> Response:
    room, (mask, _) = await room_of(visit), await visit.memory.part(Rooms).mask(visit)
    live = room.live()

    def page() -> Response:
        look = Look(visit, room.session, live, mask)
        history = History(visit, look.record, mask)

        def ends(limit: int, offset: int) -> list[tuple[int, list[Shown]]]:
            leaves = history.pages.leaves(limit, offset)
            return [(leaf, history.shown(history.pages.path(leaf, _GLANCE), running=True)) for leaf in leaves]

        found = fetched(visit, ends, size=_BRANCHES)
        return visit.page("chat/branches.html", look=look, heading=history.heading, branches=found)

    return await asyncio.to_thread(page)


def download(visit: Visit) -> Response:
    """As it is now, and only from the agent's own folders. No browser is to show it: it may be a page with a script."""
    record, home = visit.services.sessions.record(visit.param("id")), visit.services.file.home
    agent = record and visit.config.agent_by_id(record.session.project_id, record.session.agent_id)
    pages = record and SessionPages(visit.services.database, record.session)
    event = pages and pages.event(visit.param("run"), number(visit.param("position")) or 0)
    if not (agent and event and event["type"] == "file"):
        raise NotFound("There is no such file. Its agent or its trace may have been removed.")
    for root in (home.workspace(agent.project.name, agent.name), home.shared(agent.project.name)):
        if relative := (folder := Folder(root)).relative(event["path"]):
            try:
                data = folder.read(relative, SENT_BYTES)
            except (FolderError, OSError) as error:
                raise NotFound(f"The file cannot be read: {error}") from None
            saved_as = f"attachment; filename*=UTF-8''{quote(well_formed(os.path.basename(relative)), safe='')}"
            return Response(data, 200, {"Content-Disposition": saved_as}, "application/octet-stream")
    raise NotFound(f"{event['path']} is outside the agent's workspace, so it is not served. Open it on the server.")
