"""The turn behind one Chat Completions request, and what its reply needs to know of it."""

import asyncio

from pepe.protocol.events import Assistant, AssistantDelta, Done, Event, RunStarted, ToolCall, Usage
from pepe.protocol.slots import HARNESS
from pepe.supervisor.config.view import Agent, Config, Scope
from pepe.supervisor.server.chat.formats import json_in
from pepe.supervisor.server.chat.request import ChatRequest
from pepe.supervisor.server.chat.text import Content
from pepe.supervisor.server.failures import Failure, refusal_for
from pepe.supervisor.server.outlet import Outlet
from pepe.supervisor.server.refusal import Refusal
from pepe.supervisor.server.site import Site
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.turn.conversation import open_session
from pepe.supervisor.turn.request import Stop, TurnRequest, TurnResult
from pepe.supervisor.turn.run import run_turn


class ChatTurn:
    """It starts at once, or raises Refusal. `outlet` has the text to stream, and closes when the reply can end."""

    def __init__(self, site: Site, config: Config, agent: Agent, asked: ChatRequest) -> None:
        self.outlet = Outlet(self._fell_behind)
        self.content = Content(self.outlet.put if asked.stream else None)
        self.run_id: str | None = None
        self.failure: Refusal | None = None
        self.finish_reason = "stop"
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.at_work = bool(choose(config, Scope.of(agent), HARNESS).plugin)
        """A tool was called. A harness counts from the start, since it can act unseen."""
        self._kept = asked.session_key is not None
        self._as_json = asked.as_json
        self._answered = False
        self._site = site
        self._project = agent.project.id
        self._delivered = self._holding = False
        self.task = site.turns.start(config, agent.project, self._run(agent, asked))
        self.task.add_done_callback(self._ended)

    def leave(self) -> None:
        """No more is wanted of it. A session's turn goes on, since its answer is kept."""
        self.outlet.discard()
        if not (self._kept or self.task.cancelling()):
            self.task.cancel()

    def delivered(self) -> None:
        """Until this, the reply takes the place of the turn in the project's limit."""
        self._delivered = True
        if self._holding:
            self._holding = False
            self._site.turns.running.change(self._project, -1)

    async def _run(self, agent: Agent, asked: ChatRequest) -> TurnResult:
        request = TurnRequest(
            "",
            agent=agent.id,
            project=agent.project.id,
            history=asked.messages.history,
            foreign_history=not self._kept,
            instructions=asked.messages.instructions,
            temperature=asked.temperature,
            max_tokens=asked.max_tokens,
            source="api",
            peer_usage=self._follow,
        ).saying(asked.messages.said)
        if asked.session_key is None:
            return await run_turn(self._site.services, request, self._follow)
        talk = await open_session(self._site.services, agent, asked.session_key)
        return await talk.send(request, self._follow)

    def _follow(self, event: Event) -> None:
        if self.outlet.closed:
            return
        if not self._as_json:
            self.content.follow(event)
        if isinstance(event, RunStarted):
            if self.run_id:
                self.outlet.close()  # the session goes on to a message that someone else has queued
            else:
                self.run_id = event.run_id
        elif isinstance(event, Usage):
            self.input_tokens += event.input_tokens
            self.output_tokens += event.output_tokens
            self.cached_tokens += event.cached_tokens
        elif isinstance(event, ToolCall):
            self.at_work = True
        elif isinstance(event, Assistant):
            self._answered = True
        elif isinstance(event, Done):
            if self._as_json:
                self._give_json(event.content)
            self.content.end()
            self.finish_reason = "stop" if event.stop == Stop.ANSWERED else "length"
        if self.content.broken:
            self._give_up(502, "stream_interrupted", "The model broke off, and the text so far is void. Ask again.")

    def _give_json(self, answer: str) -> None:
        if text := json_in(answer):
            self.content.follow(AssistantDelta(text))
        else:
            said, passing = "The agent's answer is no JSON object.", not (self.at_work or self._kept)
            self.failure = Failure(502, "invalid_format", said, passing=passing, run_id=self.run_id)

    def _fell_behind(self) -> None:
        self._give_up(429, "slow_reader", "The stream was cut off, since it was read too slowly.")

    def _give_up(self, status: int, code: str, message: str) -> None:
        passing = not (self.at_work or self._kept)
        self.failure = self.failure or Failure(status, code, message, passing=passing, run_id=self.run_id)
        self.leave()

    def _ended(self, task: "asyncio.Task[TurnResult]") -> None:
        if not self._delivered:
            self._holding = True
            self._site.turns.running.change(self._project, 1)
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if self.outlet.closed:
            return
        if error:
            # A session keeps a message that was answered or cut off, and a retry would say it twice.
            entered = self._kept and (self._answered or task.cancelled())
            self.failure = refusal_for(error, self.run_id, acted=bool(self.run_id) and (self.at_work or entered))
        elif task.result().truncated:
            self.finish_reason = "length"
        self.outlet.close()
