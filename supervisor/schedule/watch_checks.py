"""One look at what a watch is for: a probe in the sandbox, or a question to the agent. Each is a traced run."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from pepe.protocol.errors import PepeError
from pepe.protocol.events import Emit, Event, RunStarted, ToolDenied, ignore
from pepe.protocol.text import clip, one_line, reminder, untrusted
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.config.view import Agent
from pepe.supervisor.models.reply import Call
from pepe.supervisor.permissions.gate import covers
from pepe.supervisor.permissions.taint import Outside
from pepe.supervisor.schedule.attempt import WITHHELD
from pepe.supervisor.sessions.relay import Relay
from pepe.supervisor.slots import sandbox
from pepe.supervisor.slots.services import Services
from pepe.supervisor.store.watches import Terms, Watch
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.tools.tool import Output, ToolContext
from pepe.supervisor.turn.request import Stop, TurnRequest
from pepe.supervisor.turn.run import run_turn, run_with
from pepe.supervisor.turn.state import Turn

FIRED, WAIT = "WATCH_FIRED", "WATCH_WAIT"
_EVIDENCE = 4000
_CANNOT_RUN = {sandbox.TIMED_OUT: "timed out", 126: "cannot be executed", 127: "was not found"}
_HINT = re.compile(r"(?:^|\n)\[hint: ([^\n]*)\]\Z")
_VERDICT = reminder(
    "This is a check that runs with nobody present. Find out whether the condition above holds now. "
    f"End your reply with a line that has only {FIRED} if it does, or only {WAIT} if it does not or you cannot tell."
)


class Result(StrEnum):
    FIRED = "fired"
    WAITING = "waiting"
    TROUBLE = "trouble"


@dataclass(frozen=True)
class Finding:
    """`summary` is one line for the watch's owner. `evidence` is what the probe printed, or the agent said."""

    result: Result
    summary: str
    evidence: str = ""
    run_id: str | None = None


async def look(services: Services, agent: Agent, watch: Watch, emit: Emit = ignore) -> Finding:
    seen: list[Event] = []

    def follow(event: Event) -> None:
        if isinstance(event, RunStarted | ToolDenied):
            seen.append(event)
        emit(event)

    try:
        finding = await (_probe if watch.terms.probe_command else _ask)(services, agent, watch, follow)
    except PepeError as error:
        finding = Finding(Result.TROUBLE, str(error))
    denied = next((event for event in seen if isinstance(event, ToolDenied)), None)
    if denied and finding.result is Result.WAITING:
        # An agent that may not look would otherwise answer "not yet" until the watch expires.
        finding = Finding(Result.TROUBLE, denied.reason)
    run_id = next((event.run_id for event in seen if isinstance(event, RunStarted)), None)
    return replace(finding, summary=one_line(services.secrets.mask(finding.summary), 600), run_id=run_id)


def probe_refusal(agent: Agent, terms: Terms) -> str | None:
    """An agent's probe is its `bash` call with nobody to ask, so it needs what such a call would."""
    if not (terms.by_chat and terms.probe_command):
        return None
    if "bash" not in listed_by(agent):
        cause = f"{agent.handle} does not have bash"
    elif not covers(agent.entry.auto_approve, "bash"):
        cause = f"bash is not pre-approved for {agent.handle}"
    elif terms.outside and not covers(agent.entry.trust_untrusted_content, "bash"):
        cause = f"outside content ({', '.join(terms.outside)}) suspends the pre-approval of bash"
    else:
        return None
    return (
        f"A probe is a bash call with nobody there to ask, and {cause}. "
        f"The operator can add the watch with `pepe watch add DESCRIPTION --agent {agent.handle} --probe COMMAND`."
    )


def _request(agent: Agent, watch: Watch, prompt: str) -> TurnRequest:
    terms = watch.terms
    return TurnRequest(
        prompt,
        agent.id,
        agent.project.id,
        network=terms.network,
        allow=terms.allow,
        source="watch",
        outside=[Outside(source) for source in terms.outside],
        relay=Relay(withheld=WITHHELD, allow_with="pepe watch add --allow"),
    )


@dataclass
class _Probe:
    """`bash` as the gate and the trace see it. It keeps the whole output, which is judged before any cut or hook."""

    spec: ToolSpec
    plugin: str | None = None
    outcome: tuple[str, int] | None = None

    def prepare(self, ctx: ToolContext, arguments: dict[str, Any]) -> Callable[[], Awaitable[Output]]:
        async def run() -> Output:
            opts = {"env": await ctx.command_environment(), "timeout_ms": sandbox.DEFAULT_TIMEOUT_MS}
            answered = await sandbox.run(ctx.slots, "bash", ["-c", arguments["command"]], opts)
            self.outcome = output, status = answered.value
            shown = clip(ctx.slots.services.secrets.mask(output), _EVIDENCE)
            return Output(f"{shown.rstrip()}\n[exit status {status}]".lstrip("\n"))

        return run


async def _probe(services: Services, agent: Agent, watch: Watch, emit: Emit) -> Finding:
    terms, probe = watch.terms, _Probe(services.builtin_tools["bash"].spec)
    if refusal := probe_refusal(agent, terms):
        return Finding(Result.TROUBLE, refusal)

    async def work(turn: Turn) -> str:
        if not terms.by_chat:
            turn.toolbox.gate.allowed.add("bash")  # the operator wrote this very command
        toolbox = replace(turn.toolbox, tools={"bash": probe}, restore=lambda tool, arguments: arguments)
        arguments = json.dumps({"command": terms.probe_command}, ensure_ascii=False)
        (result,) = await toolbox.run([Call("probe", "bash", arguments)])
        if probe.outcome is None:
            raise PepeError(result.output.removeprefix("Error: "))
        return ""

    request = _request(agent, watch, f"watch {watch.id}: {terms.description}")
    await run_with(services, request, work, emit, needs_model=False)
    assert probe.outcome
    return _judged(services, terms, *probe.outcome)


def _judged(services: Services, terms: Terms, output: str, status: int) -> Finding:
    # The sandbox's own remarks are not the probe's output, and must not pass for the text that is looked for.
    hint = _HINT.search(output) if status else None
    output = output[: hint.start()] if hint else output
    shown = services.secrets.mask(output)
    said = f": {one_line(shown.strip()[-200:])}" if shown.strip() else ""
    if status in _CANNOT_RUN:
        return Finding(Result.TROUBLE, f"The probe {_CANNOT_RUN[status]} (exit {status}){said}")
    if terms.probe_contains in output if terms.probe_contains else status == 0:
        return Finding(Result.FIRED, f"exit {status}{said}", clip(shown, _EVIDENCE))
    if hint:
        remedy = hint[1].replace("pepe run --network", "pepe watch add --network")
        return Finding(Result.TROUBLE, f"The probe failed (exit {status}). {remedy}")
    return Finding(Result.WAITING, f"exit {status}{said}")


async def _ask(services: Services, agent: Agent, watch: Watch, emit: Emit) -> Finding:
    result = await run_turn(services, _request(agent, watch, f"{watch.terms.check_prompt}\n\n{_VERDICT}"), emit)
    reply = services.secrets.mask(result.content)
    if result.stop is not Stop.ANSWERED or result.truncated:
        return Finding(Result.TROUBLE, f"The agent did not finish its check: {reply}")
    if (word := verdict(reply)) is None:
        return Finding(Result.TROUBLE, f"The agent answered neither {FIRED} nor {WAIT}: {reply}")
    return Finding(Result.FIRED if word == FIRED else Result.WAITING, reply, clip(reply, _EVIDENCE))


def verdict(reply: str) -> str | None:
    """The word that is the whole first or last line, but for emphasis and a full stop, if the other is nowhere."""
    lines = [line.strip(" \t*_`.!") for line in reply.strip().splitlines()]
    named = [word for word in (FIRED, WAIT) if word in reply]
    return named[0] if len(named) == 1 and named[0] in (lines[0], lines[-1]) else None


async def composed(services: Services, agent: Agent, watch: Watch, evidence: str, emit: Emit = ignore) -> str:
    """The agent's own words for a watch that has fired. It has no tools, so the evidence can steer nothing else."""
    source, terms = f"watch {watch.id}", watch.terms
    note = reminder("This watch has just fired. Reply with only the message that its owner is to be sent.")
    prompt = "\n\n".join((f"Watch: {terms.description}", untrusted(source, evidence), str(terms.compose_prompt), note))
    request = _request(agent, watch, prompt)
    request = replace(request, allow=(), only_tools=(), builtin_loop=True, outside=[*request.outside, Outside(source)])
    result = await run_turn(services, request, emit)
    if result.stop is not Stop.ANSWERED or not result.content.strip():
        raise PepeError("The agent wrote no message.")
    return result.content.strip()
