"""What a conversation's buttons do. The page's script is answered in JSON, and a plain form with a page."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from starlette.responses import JSONResponse, Response

from pepe.protocol.errors import PepeError, UsageError
from pepe.protocol.text import well_formed
from pepe.supervisor.config.secrets import MASK
from pepe.supervisor.context.inert import inert
from pepe.supervisor.dashboard.forms import MASKED
from pepe.supervisor.dashboard.pages.chat_rooms import Room, Rooms, is_a_clients, room_of
from pepe.supervisor.dashboard.pages.chat_view import conversation, number
from pepe.supervisor.dashboard.rendering import url
from pepe.supervisor.dashboard.routing import Endpoint, post
from pepe.supervisor.dashboard.visit import Notice, Visit
from pepe.supervisor.sessions import stored
from pepe.supervisor.sessions.queue import Delivery
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.sessions.tree import Role
from pepe.supervisor.turn.conversation import new_key


@dataclass(frozen=True)
class Outcome:
    """`back` are messages for the editor, and `go` is the page to open."""

    back: Sequence[Said] = ()
    go: str | None = None


async def send(visit: Visit, room: Room) -> Outcome:
    """A tab cannot know that the turn it speaks to has just ended, so the session's state decides."""
    if not (text := await asyncio.to_thread(inert, visit.value("text"))).strip():
        raise UsageError("The message is empty.")
    talk, said, turns = await room.talk(), Said(text), visit.site.turns
    if entry := number(visit.value("edit")):
        tree = await talk.tree()
        if entry not in tree.entries or tree.entries[entry].data.get("role") != Role.USER:
            raise UsageError("Only your own messages can be edited.")
        (mask, _), before = await visit.memory.part(Rooms).mask(visit), str(tree.entries[entry].data.get("content"))
        if MASK in text and await asyncio.to_thread(mask, before) != before:
            raise UsageError(MASKED)
        turns.check(visit.config, talk.agent.project)
        await room.send(talk, replace(await talk.go_to(entry) or said, text=text, typed=None))
        return Outcome(go=url("chat", room.session.id))
    if not talk.running:
        await room.send(talk, said)
        return Outcome()
    if turns.draining:
        turns.check(visit.config, talk.agent.project)
    await talk.queue(said, Delivery.FOLLOW_UP if visit.value("delivery") == Delivery.FOLLOW_UP else Delivery.STEER)
    return Outcome()


async def stop(visit: Visit, room: Room) -> Outcome:
    return Outcome(await (await room.talk()).abort())


async def take_back(visit: Visit, room: Room) -> Outcome:
    queued = await (await room.talk()).dequeue()
    return Outcome([*room.take_back(), *queued])


async def answer(visit: Visit, room: Room) -> Outcome:
    if not room.answer(visit.value("code"), visit.value("answer")):
        raise UsageError("That question is no longer open, so your click answered nothing.")
    return Outcome()


async def retry(visit: Visit, room: Room) -> Outcome:
    talk = await room.talk()
    if talk.running or visit.value("entries") != str(talk.journal.record.entries):
        raise UsageError("The conversation has moved on, so nothing was retried.")
    await room.retry(talk)
    return Outcome()


async def switch(visit: Visit, room: Room) -> Outcome:
    said = await (await room.talk()).go_to(number(visit.value("entry")) or 0)
    room.unsent += [said] if said else []
    room.failure = None
    return Outcome(go=url("chat", room.session.id))


async def fork(visit: Visit, room: Room) -> Outcome:
    other, said = await (await room.talk()).fork(number(visit.value("entry")), new_key())
    visit.memory.part(Rooms).of(visit.site, other.session).unsent += [said] if said else []
    visit.tell(Notice("good", "This is a fork. Nothing that you do here reaches the session that it came from."))
    return Outcome(go=url("chat", other.session.id))


async def remove(visit: Visit, room: Room) -> Outcome:
    services = visit.services
    if record := await asyncio.to_thread(services.sessions.record, room.session.id):
        await stored.remove(services.file.home, services.sessions, record)
    visit.memory.part(Rooms).forget(room)
    visit.tell(Notice("good", "Removed the session. Its traces, usage records, files and forks stay."))
    return Outcome(go=url("chat"))


def _action(name: str, act: Callable[[Visit, Room], Awaitable[Outcome]], *, writes: bool = True) -> Endpoint:
    async def handle(visit: Visit) -> Response:
        room, typed, scripted = await room_of(visit), visit.value("text"), "x-live" in visit.request.headers
        try:
            if writes and is_a_clients(visit.config, room.session):
                raise UsageError("This session is a client's, so it is read-only here. Fork it to go on by yourself.")
            outcome = await act(visit, room)
        except PepeError as error:
            said = well_formed(visit.services.secrets.mask(str(error)))
            return JSONResponse({"problem": said}, 422) if scripted else await conversation(visit, room, typed, said)
        finally:
            room.stir()
        back = [well_formed(said.shown) for said in outcome.back]
        if scripted:
            return JSONResponse({"back": back, "go": outcome.go})
        if kept := [*back, *([typed] if typed and act is not send else [])]:
            return await conversation(visit, room, "\n\n".join(kept))
        return visit.done(outcome.go or url("chat", room.session.id))

    return post(f"/chat/{{id}}/{name}", handle)


ROUTES = (
    _action("send", send),
    _action("stop", stop),
    _action("take-back", take_back),
    _action("answer", answer),
    _action("retry", retry),
    _action("switch", switch),
    _action("remove", remove),
    _action("fork", fork, writes=False),
)
