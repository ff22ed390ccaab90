"""Handing a turn to a pinned harness. It runs in this process, on a thread of its own, and never falls back."""

import asyncio
import concurrent.futures
import copy
import inspect
import threading
import time
from typing import Any

from pepe.protocol.context import HarnessContext
from pepe.protocol.errors import PepeError
from pepe.protocol.events import Assistant, PluginFailed, SlotAnswered
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.messages import Message
from pepe.protocol.slots import HARNESS, WrongShape, harness_result
from pepe.protocol.text import well_formed
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.harness_code import HarnessCode
from pepe.supervisor.slots.occupancy import Occupancy, elapsed_ms
from pepe.supervisor.turn.harness_context import TurnHandle
from pepe.supervisor.turn.state import Turn
from pepe.workers.plugin import Plugin, explain

Result = tuple[str, list[Message]]


async def run_harness(turn: Turn, plugin: str, messages: list[Message], timeout_ms: int) -> Result:
    slots, began = turn.slots, time.perf_counter()
    key, health = (plugin, HARNESS.name, slots.caller.agent.project.id), slots.services.plugins.health
    try:
        content, conversation = await _supervise(turn, plugin, await _pinned_code(slots, plugin), messages, timeout_ms)
    except PluginFailure as failure:
        health.failed(key, failure)
        turn.emit(PluginFailed(HARNESS.name, plugin, failure.reason, failure.detail, elapsed_ms(began)))
        said = f"The harness {plugin} failed ({failure.reason}): {failure.detail.rstrip('.')}."
        raise PepeError(f"{said} A harness never falls back; see `pepe slot list{slots.scope.flags}`.") from failure
    health.answered(key, elapsed_ms(began))
    content = await turn.hooks.text("outbound", turn.path.restored(well_formed(content)))
    if content and content != turn.last_said:
        turn.emit(Assistant(content))
    turn.emit(SlotAnswered(HARNESS.name, plugin, elapsed_ms(began)))
    return content, turn.path.from_harness(conversation)


async def _pinned_code(slots: Occupancy, plugin: str) -> HarnessCode:
    catalog = slots.services.catalog
    code = await asyncio.to_thread(HarnessCode.read, source.find(slots.services.file.home, plugin).path)
    if catalog.records.harness_hash(plugin) is None:
        # A pin written by hand. A slip of the name must not bring some other plugin into this process.
        listing = await catalog.listing(plugin, slots.caller.config)
        if not listing.error and listing.offers.slot != HARNESS.name:
            raise PluginFailure(Reason.MISSING, "it does not claim the harness slot")
        await catalog.records.pin_harness(plugin, code.sha256, replace=False)
    if catalog.records.harness_hash(plugin) != code.sha256:
        origin = slots.choice(HARNESS).occupant.origin
        again = f"pepe slot set harness {plugin}{slots.scope.at(origin).flags}"
        raise PluginFailure(Reason.CHANGED, f"its code has changed since it was pinned. Read it, then run `{again}`")
    return code


async def _supervise(turn: Turn, plugin: str, code: HarnessCode, messages: list[Message], timeout_ms: int) -> Result:
    handle, outcome = TurnHandle(turn, plugin), concurrent.futures.Future[Result]()
    opts = {"on_event": handle.on_event, "timeout_ms": timeout_ms, "cwd": str(turn.slots.place.cwd)}
    await turn.request.keeper.stored()
    given = await turn.path.for_harness(messages)
    turn.path.vouch_for([*messages, *given])
    arguments = handle.agent, copy.deepcopy(given), opts
    set_up = turn.slots.services.harnesses_set_up

    def drive() -> None:
        try:
            outcome.set_result(_call(plugin, code, arguments, handle, set_up))
        except PluginFailure as failure:
            outcome.set_exception(failure)

    outcome.set_running_or_notify_cancel()
    # A daemon, since a thread cannot be killed and a hung one must not keep the process from ending.
    threading.Thread(target=drive, name=f"pepe-harness-{plugin}", daemon=True).start()
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            result = await asyncio.wrap_future(outcome)
    except TimeoutError:
        raise PluginFailure(Reason.TIMEOUT, f"it gave no answer in {timeout_ms} ms") from None
    except PluginFailure as failure:
        # A cap, a guard or a provider that stopped it says nothing of the harness.
        if refusal := next((error for error in handle.refusals if error is failure.__cause__), None):
            raise refusal from None
        raise
    finally:
        await handle.revoke()
    handle.flush()
    return result


def _call(plugin: str, code: HarnessCode, arguments: Any, ctx: HarnessContext, set_up: set[tuple[str, str]]) -> Result:
    stage = Reason.LOAD_ERROR
    try:
        with asyncio.Runner() as runner:
            loaded = Plugin(plugin, code.load())
            if (code.sha256, ctx.project) not in set_up:
                _settle(runner, loaded.setup(ctx))
                set_up.add((code.sha256, ctx.project))
            stage = Reason.EXCEPTION
            value = _settle(runner, loaded.call("slot", HARNESS.name, arguments, ctx))
    except PluginFailure:
        raise
    except BaseException as error:
        said = explain(error, own_code=code.root)
        raise PluginFailure(stage, said["error"], traceback=said["traceback"]) from error
    try:
        return harness_result(value)
    except WrongShape as error:
        raise PluginFailure(Reason.MALFORMED, str(error)) from error


def _settle(runner: asyncio.Runner, value: Any) -> Any:
    return runner.run(value) if inspect.iscoroutine(value) else value
