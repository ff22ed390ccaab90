"""The one path for every model call."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pepe.protocol.errors import ConfigError, PepeError
from pepe.protocol.events import AssistantDelta, Emit, Failover, Notice, Retry, Usage, ignore
from pepe.protocol.messages import Message
from pepe.protocol.text import one_line, well_formed
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models import billing, symptoms
from pepe.supervisor.models.answer import Answer
from pepe.supervisor.models.dialect import Dialect, alternatives, first_guess
from pepe.supervisor.models.endpoint import Endpoint, endpoint_of
from pepe.supervisor.models.errors import ContextOverflow, InputRejected, ModelError, ModelRefused
from pepe.supervisor.models.faults import Fault, Kind, blames_input
from pepe.supervisor.models.listing import Offered, read_listing
from pepe.supervisor.models.meter import Attempt, Meter
from pepe.supervisor.models.recovery import REMEDIES, RESTING, Patience, Rests
from pepe.supervisor.models.reminders import Reminders
from pepe.supervisor.models.reply import Reply
from pepe.supervisor.models.request import Earlier, Request
from pepe.supervisor.models.stream import read_into
from pepe.supervisor.models.tokens import estimate
from pepe.supervisor.models.turnstile import Turnstile

if TYPE_CHECKING:
    from pepe.supervisor.models.transport import Transport

_LISTING_SECONDS = 20
_REASON_CHARACTERS = 400


class Models:
    def __init__(self, secrets: Secrets, patience: Patience | None = None) -> None:
        self._secrets = secrets
        self._patience = patience or Patience()
        self._rests = Rests()
        self._learnt: dict[tuple[str, Dialect], Dialect] = {}
        self._reminders = Reminders()
        self._turnstile = Turnstile()

    async def complete(
        self,
        chain: Sequence[Connection],
        messages: Sequence[Message],
        *,
        meter: Meter,
        tools: Sequence[ToolSpec] = (),
        emit: Emit = ignore,
        stream_text: bool = True,
        temperature: float | None = None,
        max_tokens: int | None = None,
        retry: bool = True,
        earlier: Earlier | None = None,
    ) -> Reply:
        """The first whole answer along the chain. Raises ModelError, or ConfigError for a fault on our side.

        Every request is charged to `meter`, and what that raises ends the call.
        """
        if not chain:
            raise ConfigError("No model is configured. Add one with `pepe setup`.")
        await self._turnstile.pass_through()
        order = self._rests.order(chain)
        if order[0] is not chain[0]:
            emit(Failover(chain[0].name, order[0].name, RESTING))
        request = Request(messages, tools, stream_text, temperature, max_tokens, meter, retry, earlier or Earlier())
        try:
            return await self._walk(order, request, emit)
        except PepeError:
            self._rests.end(chain[0])  # a broken fallback must not keep the first choice from its next chance
            raise

    async def offered(self, connection: Connection) -> list[Offered]:
        """The models that the connection's provider lists, by id."""
        endpoint = await endpoint_of(connection, self._secrets)
        try:
            async with asyncio.timeout(_LISTING_SECONDS), self._transport.open(endpoint, "/models") as chunks:
                return await read_listing(chunks)
        except TimeoutError:
            raise ModelError(connection.name, f"no list of models came in {_LISTING_SECONDS} s") from None
        except Fault as fault:
            raise ModelError(connection.name, self._reason(fault), fault.advice) from None

    async def close(self) -> None:
        if "_transport" in vars(self):
            await self._transport.close()

    @cached_property
    def _transport(self) -> "Transport":
        from pepe.supervisor.models.transport import Transport

        return Transport()

    async def _walk(self, order: Sequence[Connection], request: Request, emit: Emit) -> Reply:
        connection, *waiting = order
        while True:
            try:
                return await self._persist(connection, request, emit, last=not waiting)
            except Fault as fault:
                self._rests.begin(connection, fault)
                if not waiting or not REMEDIES[fault.kind].fails_over:
                    raise self._error(connection, fault) from None
                emit(Failover(connection.name, waiting[0].name, self._reason(fault)))
                connection = waiting.pop(0)

    async def _persist(self, connection: Connection, request: Request, emit: Emit, *, last: bool) -> Reply:
        """Ask one connection, and again as often as its faults allow."""
        endpoint = await endpoint_of(connection, self._secrets)
        retried, hint = 0, ""
        while True:
            try:
                return await self._negotiate(connection, endpoint, request.with_hint(hint), emit)
            except Fault as fault:
                wait = self._patience.wait(fault, retried, last=last)
                if wait is None or not request.retry:
                    raise
                retried, hint = retried + 1, fault.hint or hint
                emit(Retry(connection.name, self._reason(fault), round(wait * 1000)))
            await asyncio.sleep(wait)

    async def _negotiate(self, connection: Connection, endpoint: Endpoint, request: Request, emit: Emit) -> Reply:
        """Ask, and reword the request while a refusal says how. Only a dialect that worked is remembered."""
        entry, guess = connection.entry, first_guess(endpoint.host, connection.entry)
        dialect = self._learnt.get((endpoint.origin, guess), guess)
        bodies = [request.body(entry, endpoint.origin, dialect)]
        while True:
            try:
                reply = await self._attempt(connection, endpoint, request, bodies[-1], emit)
            except Fault as fault:
                others = alternatives(dialect, fault.reason) if fault.kind is Kind.REFUSED else ()
                reworded = ((other, request.body(entry, endpoint.origin, other)) for other in others)
                untried = next((pair for pair in reworded if pair[1] not in bodies), None)
                if untried is None:
                    raise
                dialect = untried[0]
                bodies.append(untried[1])
                emit(Retry(connection.name, self._reason(fault), 0))
            else:
                self._learnt[endpoint.origin, guess] = dialect
                self._rests.end(connection)
                return reply

    async def _attempt(
        self, connection: Connection, endpoint: Endpoint, request: Request, body: bytes, emit: Emit
    ) -> Reply:
        """The only place from which a model is sent a request."""
        answer = Answer(lambda text: emit(AssistantDelta(text)) if request.stream_text else None)
        attempt = Attempt(connection, request.likely_tokens(connection.entry))
        async with request.meter.charge(attempt, emit):
            try:
                sent = self._transport.open(
                    endpoint, "/chat/completions", body, connection.entry.overflow_phrases, attempt.mark_delivered
                )
                await read_into(answer, sent, connection.entry)
                return self._conclude(attempt, endpoint, request, answer, emit)
            except BaseException as ending:
                attempt.used = attempt.used or billing.of_broken(attempt, answer, ending)
                raise

    def _conclude(self, attempt: Attempt, endpoint: Endpoint, request: Request, answer: Answer, emit: Emit) -> Reply:
        message, text, calls = answer.close(endpoint.origin)
        connection, estimated, empty = attempt.connection, attempt.likely.input, not calls and not text.strip()
        used = attempt.used = billing.of_whole(attempt, answer, 0 if empty else estimate([message]))
        emit(Usage(connection.name, used.input, used.output, used.cached, used.estimated))
        if empty:
            raise symptoms.emptiness(answer)
        reply = Reply(message, text, calls, connection, answer.counts.input, answer.truncated)
        for doubt in symptoms.doubts(reply, request.tools, estimated):
            if self._reminders.take(doubt):
                emit(Notice(doubt))
        return reply

    def _reason(self, fault: Fault) -> str:
        # Masked before it is shortened: half of a key would no longer match.
        return one_line(well_formed(self._secrets.mask(fault.reason)), _REASON_CHARACTERS)

    def _error(self, connection: Connection, fault: Fault) -> ModelError:
        if fault.kind is Kind.OVERFLOW:
            return ContextOverflow(connection.name, self._reason(fault), "Check its context_window.")
        advice = fault.advice
        if not advice and REMEDIES[fault.kind].fails_over:
            when = f"in {fault.retry_after:.0f} s" if fault.retry_after else "later"
            advice = f"Try again {when}, or use another connection."
        lasting = fault.kind in (Kind.REFUSED, Kind.NO_CREDIT, Kind.RUNAWAY)
        error = InputRejected if blames_input(fault) else ModelRefused if lasting else ModelError
        return error(connection.name, self._reason(fault), advice)
