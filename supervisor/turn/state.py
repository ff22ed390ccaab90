"""One turn's state, and the steps that the loop or a harness takes with it."""

import asyncio
import dataclasses
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

from pepe.protocol.errors import ConfigError, PepeError, UsageError
from pepe.protocol.events import Assistant, AssistantDelta, Emit, Notice, ToolResult
from pepe.protocol.messages import Message
from pepe.protocol.slots import AgentInfo
from pepe.protocol.text import well_formed
from pepe.sandbox.command import Place
from pepe.sandbox.reach import why_not_offered
from pepe.supervisor.config.home import Home
from pepe.supervisor.config.view import Agent, Config, Connection
from pepe.supervisor.models.errors import ContextOverflow
from pepe.supervisor.models.reply import Call, Reply
from pepe.supervisor.models.request import Earlier
from pepe.supervisor.models.tokens import estimate, estimate_tools
from pepe.supervisor.permissions.gate import Gate
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.sessions.marks import FAILED, OUTSIDE, RECEIPT, TYPED
from pepe.supervisor.sessions.said import Said
from pepe.supervisor.slots import memory, model_select
from pepe.supervisor.slots.exchanges import prompt_length
from pepe.supervisor.slots.occupancy import Occupancy
from pepe.supervisor.slots.rolling import Micro
from pepe.supervisor.slots.services import Services
from pepe.supervisor.tools.registry import listed_by, tools_of
from pepe.supervisor.tools.tool import RESULT_CHARACTERS, ToolContext
from pepe.supervisor.tools.toolbox import Keep, Toolbox
from pepe.supervisor.turn import clock
from pepe.supervisor.turn.hooks import Hooks
from pepe.supervisor.turn.model_path import ModelPath
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.window import Window
from pepe.supervisor.usage.accounts import Purpose

_OVERFLOW_RETRIES = 3
_MAY_WRITE_MEMORY = {"write_file", "edit_file", "move_file", "bash", "run_script"}


@dataclass
class Turn:
    request: TurnRequest
    slots: Occupancy
    toolbox: Toolbox
    path: ModelPath
    last_said: str | None = None
    truncated: bool = False
    _windows: dict[str | None, Window] = field(default_factory=dict)
    _latest: Window | None = None
    _earlier: Earlier = field(default_factory=Earlier)

    @property
    def hooks(self) -> Hooks:
        return self.path.hooks

    @property
    def emit(self) -> Emit:
        return self.slots.caller.emit

    async def window(self, only: Connection | None = None) -> Window:
        """The turn's model chain, or `only`, and its size. model_select is asked on the first need, so once at most."""
        if (name := only.name if only else None) not in self._windows:
            chain = [only] if only else await self._select_chain()
            micro = Micro() if self.slots.caller.agent.entry.micro_compaction else None
            self._windows[name] = Window(self.slots, self.path, chain, estimate_tools(self.toolbox.specs), micro)
        return self._windows[name]

    async def hear(self, said: Said) -> Message:
        """Take a user's message through the hooks and into the session."""
        for source in said.outside:
            if all(outside.source != source for outside in self.toolbox.taint.sources):
                self.toolbox.taint.add(Outside(source))
        text = await self.hooks.text("inbound", given := well_formed(said.text))
        urls = [url if url.startswith("data:") else await self.hooks.text("inbound", url) for url in said.images]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        message = {
            "role": "user",
            "content": [{"type": "text", "text": text}, *images] if images else text,
            clock.SENT: clock.time_note(self.slots.caller.config, time.time()),
        }
        # What a hook has taken out of the text is not kept in another key.
        if said.shown != said.text and text == given:
            message[TYPED] = well_formed(said.shown)
        if said.outside:
            message[OUTSIDE] = list(said.outside)
        if said.receipt:
            message[RECEIPT] = said.receipt
        self.path.vouch_for([message])
        self.request.keeper.asked(message)
        return message

    def keep(self, message: Message) -> None:
        """For what a model wrote, or a tool's result that has passed the hooks."""
        self.path.vouch_for([message])
        sources = sorted(outside.source for outside in self.toolbox.taint.sources)
        self.request.keeper.add({**message, OUTSIDE: sources} if sources and message["role"] == "tool" else message)

    async def compact(self, context: list[Message], focus: str | None = None) -> None:
        """In place, and in the session."""
        context[:], by = await (await self.window()).fit(context, focus)
        if by:
            self.request.keeper.replace(context[prompt_length(context) :], by)

    async def call_model(
        self,
        messages: Sequence[Message],
        *,
        tools: bool = True,
        stream: bool = True,
        only: Connection | None = None,
        earlier: Earlier | None = None,
    ) -> Reply:
        """The reply's `text` is what the user is shown. Its `message` stays as the model wrote it.

        `only` takes the place of the turn's chain for this call. `earlier` needs messages that are never edited.
        """
        await self.request.keeper.stored()
        window, live = await self.window(only), stream and not self.hooks.rewrite_text
        temperature = self.request.temperature
        reply = await self.path.complete(
            Purpose.TURN,
            window.chain,
            clock.with_times(messages),
            tools=self.toolbox.specs if tools else (),
            stream=live,
            temperature=self.slots.caller.agent.entry.temperature if temperature is None else temperature,
            max_tokens=self.request.max_tokens,
            earlier=earlier,
        )
        self.truncated = reply.truncated
        reply = dataclasses.replace(reply, text=self.path.restored(reply.text))
        if tools:
            self._latest = window
            window.learn(messages, reply.input_tokens)
            self.request.session.fixed_tokens = window.tool_tokens + estimate(messages[: prompt_length(messages)])
        if reply.text and stream and not live:
            reply = dataclasses.replace(reply, text=await self.hooks.text("outbound", reply.text))
            self.emit(AssistantDelta(reply.text))
        if reply.text and stream:
            self.last_said = reply.text
            self.emit(Assistant(reply.text))
        return reply

    async def next_reply(self, context: list[Message], *, tools: bool = True) -> Reply:
        """Compact `context` in place as needed, and ask the model."""
        await self.compact(context)
        retries = _OVERFLOW_RETRIES
        while True:
            try:
                return await self.call_model(context, tools=tools, earlier=self._earlier)
            except ContextOverflow as error:
                (await self.window()).refused(context)
                size = estimate(context)
                if retries:
                    await self.compact(context)
                if estimate(context) >= size:
                    advice = "Nothing more can be compacted: shorten the prompt, or use fewer tools or a larger model."
                    raise ContextOverflow(error.connection, error.reason, advice) from error
                retries -= 1

    async def run_tools(
        self, calls: Sequence[Call], keep: Keep | None = None, written_under: frozenset[Outside] | None = None
    ) -> list[ToolResult]:
        window = self._latest or self._windows.get(None)
        room = window.result_characters if window else RESULT_CHARACTERS
        results = await self.toolbox.run(calls, room, keep, written_under)
        if any(call.name in _MAY_WRITE_MEMORY for call in calls):
            memory.index_if_changed(self.slots)
        return results

    def fixed_chain(self) -> list[Connection] | None:
        caller = self.slots.caller
        return fixed_chain(caller.config, caller.agent, self.request.model, self.request.session.model)

    async def _select_chain(self) -> list[Connection]:
        caller = self.slots.caller
        config, project = caller.config, caller.agent.project
        if fixed := self.fixed_chain():
            return fixed
        answered = await model_select.chain_for(self.slots, caller.info)
        if answered.value:
            return [config.connection(name, project) for name in answered.value]
        if answered.plugin:
            raise PepeError(f"No model is configured: the model_select plugin {answered.plugin} chose none.")
        raise ConfigError("No model is configured. Run `pepe setup`, or set OPENAI_API_KEY or OPENROUTER_API_KEY.")


def fixed_chain(config: Config, agent: Agent, exact: str | None, simple: str | None) -> list[Connection] | None:
    """What the caller or triage has chosen. model_select is then not asked."""
    if exact:
        return [config.connection(exact, agent.project)]
    if simple and config.find_connection(simple, agent.project):
        return config.chain(dataclasses.replace(agent, entry=agent.entry.model_copy(update={"model": simple})))
    return None


def result_message(result: ToolResult) -> Message:
    message: Message = {"role": "tool", "tool_call_id": result.id, "content": result.output}
    return {**message, FAILED: True} if result.error else message


def caller_for(config: Config, agent: Agent, request: TurnRequest, emit: Emit) -> Caller:
    try:
        models = [config.name_in(agent.project, connection) for connection in config.chain(agent)]
    except UsageError:
        models = []  # a harness or model_select may need none; the builtin reports it when asked
    info = AgentInfo(
        id=agent.id,
        name=agent.handle,
        project=agent.project.name,
        model=models[0] if models else None,
        models=models,
        tools=listed_by(agent),
    )
    return Caller(config, agent, info, emit, request.session_key, request.sender, os.urandom(6).hex(), request.source)


async def occupancy(services: Services, caller: Caller, request: TurnRequest) -> Occupancy:
    agent, unfit = caller.agent, None
    place = _place_at(services.file.home, agent.project.name, agent.name, agent.id)
    folders = place.workspace, place.shared, place.home, *place.skills
    # A thread costs more than these few looks.
    if request.folder or not all(map(os.path.isdir, folders)):
        place, unfit = await asyncio.to_thread(_made, services.file.home, place, folders, request.folder)
    if unfit:
        caller.emit(Notice(f"Working in {place.cwd}, not in {request.folder}: {unfit}."))
    return Occupancy(services, caller, place, request.network)


async def begin(slots: Occupancy, request: TurnRequest) -> Turn:
    caller = slots.caller
    only, withheld = request.only_tools, request.relay.withheld
    tools = {
        name: tool
        for name, tool in (await tools_of(slots)).items()
        if name not in withheld and (only is None or name in only)
    }
    gate = Gate(
        slots.services.file,
        caller.agent,
        request.person,
        caller.emit,
        set(request.allow),
        request.session.grants,
        request.relay.allow_command,
    )
    path = await ModelPath.of(slots.services, caller, request.session.vault)
    if path.boundary:
        request.session.reversible = path.boundary.redactor.settings.reversible
    taint = path.hooks.taint
    for outside in request.outside:
        taint.add(outside)
    ctx = ToolContext(
        slots,
        request.person,
        taint,
        request.session,
        request.relay,
        request,
        redacted=path.hooks.redact,
        peer_usage=request.peer_usage,
    )
    rewrite = partial(path.hooks.text, "tool_result")
    toolbox = Toolbox(
        tools, ctx, gate, taint, rewrite, path.arguments_for, request.keeper.stored, request.before_acting
    )
    return Turn(request, slots, toolbox, path)


@lru_cache(maxsize=1024)
def _place_at(home: Home, project: str, agent: str, agent_id: str) -> Place:
    workspace = home.workspace(project, agent)
    # The skills are mounted even while empty, so that a warm container sees the first one.
    skills = home.skills(project), home.skills()
    return Place(agent_id, workspace, workspace, home.shared(project), home.command_home(agent_id), skills)


def _made(home: Home, place: Place, folders: Sequence[Path], asked: Path | None) -> tuple[Place, str | None]:
    """With the folder that was asked for as its working folder, or else why not."""
    for folder in folders:
        home.make(folder)
    if asked is None or asked.resolve() == place.workspace:
        return place, None
    unfit = why_not_offered(asked, pepe_home=home.root, config=home.config)
    return (place if unfit else dataclasses.replace(place, cwd=asked.resolve())), unfit
