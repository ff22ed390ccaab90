"""Public: what the `pepe_runtime` fixture gives a test. docs/ci.md describes it."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from pepe.protocol.description import Description
from pepe.protocol.errors import PepeError, UsageError, suggest
from pepe.protocol.events import Event, Fallback, PluginFailed, ignore
from pepe.protocol.slots import MEMORY, SLOTS, slot_named
from pepe.supervisor.checks import samples
from pepe.supervisor.checks.calling import Line, check_arguments
from pepe.supervisor.checks.cases import Stub, Terms, validated
from pepe.supervisor.checks.expectations import described
from pepe.supervisor.checks.faults import Delivery, Fault
from pepe.supervisor.checks.loop_thread import LoopThread
from pepe.supervisor.checks.scratch import AGENT, Allowed, scratch
from pepe.supervisor.config.view import Scope
from pepe.supervisor.demo.scripted_model import ScriptedCall, Step
from pepe.supervisor.plugins.enabling import hooks_of, is_hook, observers_of, trust_hooks
from pepe.supervisor.slots import memory, pins
from pepe.supervisor.slots.choice import choose
from pepe.supervisor.tools.registry import listed_by
from pepe.supervisor.turn.by_hand import slots_for
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.run import run_turn

__all__ = ["Result", "Runtime"]


@dataclass(frozen=True)
class Result:
    """`by` says who answered a `call`: a plugin or `builtin`. With no answer, `error` says why."""

    value: Any
    by: str | None
    error: str | None
    events: list[Event]

    @property
    def fallbacks(self) -> list[Fallback]:
        return [event for event in self.events if isinstance(event, Fallback)]


class Runtime:
    """A supervisor in a temporary home, for the length of a `with` block. Every method blocks until it is done."""

    def __enter__(self) -> Self:
        self._offers: dict[str, Description] = {}
        with ExitStack() as stack:
            self._loop, inner = LoopThread(), AsyncExitStack()
            stack.callback(self._loop.close)
            self._made = self._loop.run(inner.enter_async_context(scratch()))
            stack.callback(lambda: self._loop.run(inner.aclose()))
            self._stack = stack.pop_all()
        self._services = self._made.services
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def home(self) -> Path:
        return self._services.file.home.root

    @property
    def model_requests(self) -> list[dict[str, Any]]:
        """The body of each request to the model, oldest first."""
        return list(self._made.model.requests)

    @property
    def http_requests(self) -> list[httpx.Request]:
        """Each request that a plugin made to a granted host, with its secrets filled in."""
        return list(self._made.network.requests)

    def install(
        self,
        source: str | os.PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        sockets: bool = False,
        read_paths: Sequence[str | os.PathLike[str]] = (),
        allow_unconfined: bool = False,
    ) -> str:
        """Install a plugin, give the agent its tools, hooks and observer, and return its name."""
        given = {"settings": dict(settings or {}), "secrets": dict(secrets or {}), "hosts": [*hosts]}
        terms = validated(Terms, given, "install")
        allowed = Allowed(sockets, tuple(map(Path, read_paths)), allow_unconfined)
        listing = self._loop.run(self._made.install(os.fspath(source), allowed)).listing
        name, offers, agent = listing.name, listing.offers, self._services.file.current().agent(AGENT)
        self._made.give(name, terms)
        self._offers[name] = offers
        lists = {
            "tools": [*listed_by(agent), *(tool.name for tool in offers.tools)],
            "hooks": [*hooks_of(agent), *[name] * is_hook(offers)],
            "observers": [*observers_of(agent), *[name] * bool(offers.events)],
        }
        with self._services.file.edit() as draft:
            draft.section("agents", AGENT).update({key: [*dict.fromkeys(names)] for key, names in lists.items()})
            trust_hooks(draft, lists, draft.before.project())
        return name

    def pin(
        self,
        slot: str,
        plugin: str,
        *,
        timeout_ms: int | None = None,
        on_failure: Literal["auto", "fallback", "error"] | None = None,
    ) -> None:
        """Pin an installed plugin, or `builtin`. A harness then runs in this process, unconfined."""
        self._loop.run(pins.pin(self._services, slot_named(slot), plugin, None, None))
        self.configure(slot_timeouts_ms={slot: timeout_ms}, slot_on_failure={slot: on_failure})

    def configure(self, **keys: Any) -> None:
        """Merge keys into config.json. None unsets one."""
        self._made.configure(**keys)

    def remember(self, text: str, file: str = "MEMORY.md") -> None:
        """Write one of the agent's memory files, in place of what it held."""
        self._made.remember(file, text)

    def stub_http(self, url: str, **keys: Any) -> None:
        """Answer requests for a URL. The keys are those of a stub in a cases file, and the newest stub wins."""
        self._made.network.stubs.insert(0, validated(Stub, {"url": url, **keys}, "stub_http"))

    def script(self, *replies: str | Mapping[str, Any]) -> None:
        """Set the model's next replies: text, or `{"tool": name, "arguments": {…}}`."""
        self._made.script.play([_step(reply) for reply in replies])

    def inject(self, fault: Literal["crash", "hang", "malformed"], target: str) -> None:
        """Have a fault strike the first call to `target` in the next `run` or `call`."""
        if fault not in list(Fault):
            raise UsageError(f"There is no fault {fault!r}. Choose crash, hang or malformed.")
        self._plugin_of(target)
        self._made.tap.armed[target] = Fault(fault)

    def run(self, prompt: str, *, check: bool = True) -> Result:
        """Run a turn. With `check`, a plugin's failure that was not injected raises AssertionError."""
        __tracebackhide__ = True
        self._begin()
        return self._checked(self._loop.run(self._turn(prompt)), check)

    def call(self, target: str, arguments: Mapping[str, Any] | None = None, *, check: bool = True) -> Result:
        """Call a slot, `index`, `tool:NAME`, `hook:STAGE`, `transform:context`, `event:TYPE` or `channel:FUNCTION`."""
        __tracebackhide__ = True
        plugin = self._plugin_of(target)
        given = samples.sample(target, self._offers.get(plugin, Description())) if arguments is None else {**arguments}
        check_arguments(target, given)
        self._begin()
        outcome = self._loop.run(Line(self._services, self._made.tap, plugin).call(target, given))
        return self._checked(Result(outcome.value, outcome.by, outcome.error, outcome.events), check)

    def _begin(self) -> None:
        self._made.tap.deliveries.clear()
        self._made.network.unanswered.clear()

    def _plugin_of(self, target: str) -> str:
        config = self._services.file.current()
        if target in SLOTS:
            return choose(config, Scope.of(config.agent(AGENT)), SLOTS[target]).occupant.value
        owners = {known: name for name, offers in self._offers.items() for known in samples.targets(offers)}
        if target not in owners:
            raise UsageError(f"No installed plugin offers {target!r}.{suggest(target, [*owners, *SLOTS])}")
        return owners[target]

    async def _turn(self, prompt: str) -> Result:
        events: list[Event] = []
        request = TurnRequest(prompt, allow=listed_by(self._services.file.current().agent(AGENT)), source="test")
        try:
            await self._index()
            result = Result((await run_turn(self._services, request, events.append)).content, None, None, events)
        except UsageError:
            raise
        except PepeError as error:
            result = Result(None, None, str(error), events)
        # No turn waits for its observers, but a test must see what they did.
        await self._services.observers.drain(None)
        return result

    async def _index(self) -> None:
        """A turn would index in the background, and a test's search would then race it."""
        slots = await slots_for(self._services, TurnRequest(""), ignore)
        plugin = slots.choice(MEMORY).plugin
        if plugin and self._offers.get(plugin, Description()).has_index:
            with suppress(PepeError):  # the tap has seen it
                await memory.index(slots, plugin)

    def _checked(self, result: Result, check: bool) -> Result:
        __tracebackhide__ = True
        tap = self._made.tap
        missed = [
            f"The {fault} injected for {target} did not strike: no plugin had that call."
            for target, fault in tap.armed.items()
        ]
        tap.armed.clear()
        if problems := [*missed, *(self._problems(result, tap.deliveries) if check else ())]:
            raise AssertionError("\n".join(problems))
        return result

    def _problems(self, result: Result, deliveries: list[Delivery]) -> Iterator[str]:
        for request in self._made.network.unanswered:
            yield f"{request}\nstub_http adds a stub, and install(hosts=…) grants a host."
        for plugin, failure in self._made.tap.take_unseen():
            yield f"{plugin} failed while no call was waiting: {described(failure)}\n{failure.traceback}".rstrip()
        failed = [item for item in deliveries if item.error]
        for item in failed:
            if item.error and not item.fault:
                traceback = getattr(item.error, "traceback", "")
                yield f"{item.spec.plugin} failed in {item.target}: {described(item.error)}\n{traceback}".rstrip()
        for event in result.events:
            if isinstance(event, Fallback | PluginFailed):
                target = event.slot if isinstance(event, Fallback) else event.target
                # One that is missing, or behind an open breaker, never came to a worker.
                if not any(
                    item.target == target and getattr(item.error, "reason", None) == event.reason for item in failed
                ):
                    yield f"{event.plugin} failed in {target}: {event.reason}: {event.detail}"
        if result.error and not failed:
            yield result.error


def _step(reply: str | Mapping[str, Any]) -> Step:
    if isinstance(reply, str):
        return reply
    if not isinstance(reply, Mapping) or "tool" not in reply or reply.keys() - {"tool", "arguments"}:
        raise UsageError(f'A scripted reply is text or {{"tool": name, "arguments": {{…}}}}, not {reply!r}.')
    return ScriptedCall(reply["tool"], json.dumps(reply.get("arguments", {})))
