"""The routes of OpenAI's API, in which a model is an agent."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from pepe.supervisor.config.view import Agent
from pepe.supervisor.server.chat.reply import Reply
from pepe.supervisor.server.chat.request import ChatRequest, read_request
from pepe.supervisor.server.chat.turn import ChatTurn
from pepe.supervisor.server.failures import Failure
from pepe.supervisor.server.passes import Pass, pass_of
from pepe.supervisor.server.site import site_of

_QUICK_BYTES = 32_768


class Completions:
    """Plain ASGI: a Response would cost more tasks, and must have its status before the turn has begun."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        site, ticket = site_of(request), pass_of(request)
        # The turn holds what was in the body, so that counts for as long as the turn runs.
        async with site.bodies.read(request, site.services.file.current().document.server, ticket.tenant) as body:
            asked = await _read(request, body)
            ticket.check()  # a body can take long to come
            config = site.services.file.current()
            agent = ticket.agent(config, asked.model)
            turn = ChatTurn(site, config, agent, asked)
            watch = asyncio.create_task(_watch(receive, turn))
            try:
                reply = Reply(turn, _name(ticket, agent), send)
                await (reply.streamed(include_usage=asked.include_usage) if asked.stream else reply.whole())
            finally:
                watch.cancel()
                turn.leave()
                turn.delivered()
                await asyncio.wait([watch, turn.task])


async def _read(request: Request, body: bytes) -> ChatRequest:
    # Starlette reads a header as Latin-1, and the same name must mean the same session as in the body.
    session = request.headers.get("x-session-id", "").encode("latin-1").decode(errors="surrogateescape")
    if len(body) <= _QUICK_BYTES:
        return read_request(body, session)
    return await asyncio.to_thread(read_request, body, session)


async def _watch(receive: Receive, turn: ChatTurn) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    # Nobody reads it, but the log and the metrics count it by this status.
    turn.failure = turn.failure or Failure(499, "client_left", "The client left.", passing=False, run_id=turn.run_id)
    turn.leave()


async def list_models(request: Request) -> Response:
    agents = pass_of(request).agents(site_of(request).services.file.current())
    return JSONResponse({"object": "list", "data": [_model(name) for name, _ in agents]})


async def show_model(request: Request) -> Response:
    ticket = pass_of(request)
    agent = ticket.agent(site_of(request).services.file.current(), request.path_params["model"])
    return JSONResponse(_model(_name(ticket, agent)))


def _name(ticket: Pass, agent: Agent) -> str:
    return agent.name if ticket.project_id else agent.handle


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "pepe"}


ROUTES = (
    Route("/v1/chat/completions", Completions(), methods=["POST"]),
    Route("/v1/models", list_models),
    Route("/v1/models/{model:path}", show_model),
)
