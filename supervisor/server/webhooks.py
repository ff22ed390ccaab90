"""The route at which platforms deliver. A request needs no token of ours: its adapter verifies it."""

import asyncio
import logging

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pepe.supervisor.channels import intake
from pepe.supervisor.channels.host import Office, named
from pepe.supervisor.channels.intake import Outcome
from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.platforms import messages
from pepe.supervisor.platforms.adapter import Adapter
from pepe.supervisor.platforms.errors import Malformed, PlatformError, Unauthorized, Unverified
from pepe.supervisor.server.failures import refusal_for
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site, site_of
from pepe.supervisor.store.database import StoreError

PREFIX = "/webhooks/"
BODY_MB = 3
INLINE_SECONDS = 120
# What a handshake echoes is the caller's text.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "default-src 'none'; sandbox"}

log = logging.getLogger("pepe.server")


async def webhook(request: Request) -> Response:
    site, office = site_of(request), request.app.state.office
    config = office.config
    channel = _channel(config, **request.path_params)
    if channel is None or (adapter := office.adapters.of(channel)).polls:
        raise Refusal(404, "unknown_channel", "There is no such channel.")
    limits = config.document.server
    limits = limits.model_copy(update={"max_body_mb": min(limits.max_body_mb, BODY_MB)})
    try:
        # Anyone can send these, so they share one allowance and leave the projects' alone.
        async with site.bodies.read(request, limits, PREFIX) as body:
            hook = messages.Hook(dict(request.headers), dict(request.query_params), body)
            parsed = await _read(office, channel, adapter, hook, handshake=request.method != "POST")
        answer = await _take(site, office, channel, adapter, parsed)
    except StoreError as error:
        raise refusal_for(error) from error
    return Response(answer.body, answer.status, _INERT, answer.media_type)


def _channel(config: Config, project: str, provider: str, name: str) -> Channel | None:
    found = (owner := config.find_project(project)) and config.find_channel(name, owner)
    return found if found and found.provider == provider and found.entry.enabled else None


async def _read(
    office: Office, channel: Channel, adapter: Adapter, hook: messages.Hook, *, handshake: bool
) -> messages.Parsed:
    cause: Exception
    try:
        if handshake:
            return messages.Parsed(response=await adapter.handshake(hook))
        await adapter.verify(hook)
        return await adapter.parse(hook)
    except (Unverified, Unauthorized) as error:
        refusal = Refusal(403 if handshake else 401, "unverified", "The request could not be verified.")
        cause = error
    except Malformed as error:
        refusal, cause = Refusal(400, "malformed", str(error)), error
    except PlatformError as error:
        refusal = Refusal(503, "channel_unavailable", "The request cannot be checked just now.", retry_after=5)
        cause = error
    office.host.received(channel, refusal.code)
    if office.may_warn(channel, refusal.code):
        log.warning("webhook refused", extra={**named(channel), "code": refusal.code, "detail": str(cause)})
    raise refusal


async def _take(
    site: Site, office: Office, channel: Channel, adapter: Adapter, parsed: messages.Parsed
) -> messages.Response:
    outcomes = await intake.accept(office, channel, parsed.messages)
    if Outcome.FULL in outcomes:
        raise Refusal(429, "queue_full", "Too many messages are waiting. Try again.", retry_after=5)
    ours = (Outcome.ACCEPTED, Outcome.DUPLICATE)
    taken = [message for message, outcome in zip(parsed.messages, outcomes, strict=True) if outcome in ours]
    if parsed.messages and not taken:
        return parsed.refused or parsed.response
    if not (taken and taken[-1].inline):
        return parsed.response
    reply, closing = asyncio.create_task(intake.reply_to(office, channel, taken[-1])), site.closing.wait()
    waits = [reply, asyncio.create_task(closing)]
    try:
        await asyncio.wait(waits, timeout=INLINE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        return adapter.respond(reply.result() if reply.done() else None)
    finally:
        for task in waits:
            task.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


ROUTE = Route(PREFIX + "{project}/{provider}/{name}", webhook, methods=["GET", "POST"])
