"""An imported plugin, matched against the contract by its shape."""

import inspect
import json
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Protocol

from pepe.protocol import channels
from pepe.protocol.context import BaseContext
from pepe.protocol.description import Description
from pepe.protocol.errors import suggest
from pepe.protocol.events import OBSERVABLE
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.signature import Signature
from pepe.protocol.slots import API, MEMORY, SLOTS, WrongShape
from pepe.protocol.text import clip
from pepe.protocol.tools import MCP_PLUGIN

_OPTIONAL = {
    "setup": ("setup", ()),
    "index": ("index", ("agent_name",)),
    "event": ("on_event", ("event",)),
    "hook": ("hook", ("stage", "text")),
    "transform": ("transform_context", ("messages",)),
}


class _Function:
    """One of the contract's functions. A parameter named `ctx` may stand anywhere."""

    def __init__(self, module: ModuleType, name: str, parameters: Sequence[str]) -> None:
        wanted = f"{name}({', '.join(parameters)})"
        function = getattr(module, name, None)
        if not callable(function):
            raise WrongShape(f"it must define the function {wanted}")
        self._function: Callable[..., Any] = function
        signature = inspect.signature(function)
        self._ctx = signature.parameters.get("ctx")
        self._ctx_at = list(signature.parameters).index("ctx") if self._ctx else 0
        positional, named = self._arguments(parameters, None)
        try:
            signature.bind(*positional, **named)
        except TypeError as error:
            raise WrongShape(f"{name} must be callable as {wanted}, with an optional ctx: {error}") from None

    def _arguments(self, values: Sequence[Any], ctx: BaseContext | None) -> tuple[Sequence[Any], dict[str, Any]]:
        if self._ctx is None:
            return values, {}
        if self._ctx.kind is self._ctx.KEYWORD_ONLY or self._ctx_at > len(values):
            return values, {"ctx": ctx}
        return [*values[: self._ctx_at], ctx, *values[self._ctx_at :]], {}

    def __call__(self, values: Sequence[Any], ctx: BaseContext) -> Any:
        positional, named = self._arguments(values, ctx)
        return self._function(*positional, **named)


class ServerFailed(Exception):
    """From the bridge. `report` is not its message, which would be searched for what a plugin was denied."""

    def __init__(self, report: str) -> None:
        super().__init__()
        self.report = report


class _Bridge(Protocol):
    """Our own stand-in for an MCP server, which knows its tools only once it has started."""

    def start(self, ctx: BaseContext) -> Description: ...

    def call(self, tool: str, arguments: dict[str, Any]) -> str: ...


class Plugin:
    """Raises WrongShape for a module that is no plugin. Its calls may return awaitables."""

    def __init__(self, name: str, module: ModuleType) -> None:
        self._bridge: _Bridge | None = module.Bridge() if name.startswith(MCP_PLUGIN) else None
        if getattr(module, "name", name) != name:
            raise WrongShape(f"its file is named {name!r} but it says name = {module.name!r}; make them the same")
        if getattr(module, "api", API) != API:
            raise WrongShape(f"it asks for api = {module.api!r}, and this Pepe offers {API}")
        slot = getattr(module, "slot", None)
        if slot not in (None, *SLOTS):
            raise WrongShape(f"slot = {slot!r} is no slot.{suggest(str(slot), SLOTS)}")
        # By the kind of call that reaches each.
        self._functions = {
            kind: _Function(module, function, parameters)
            for kind, (function, parameters) in _OPTIONAL.items()
            if hasattr(module, function) and (kind != "index" or slot == MEMORY.name)
        }
        if slot:
            self._functions["slot"] = _Function(module, SLOTS[slot].function, SLOTS[slot].parameters)
        self._tools: dict[str, tuple[Callable[..., Any], Signature]] = {}
        problems = self._read_tools(getattr(module, "tools", ()))
        self._channel: dict[str, _Function] = {}
        offers_more = bool(self._bridge or self._tools or self._functions.keys() - {"setup"})
        channel = self._read_channel(module, problems, alone=not offers_more)
        if not (offers_more or channel):
            offers = 'set slot = "…", tools = [function, …] or channel = {…}, or define hook or on_event'
            raise WrongShape("; ".join(problems) or f"it offers nothing: {offers}")
        self.description = Description(
            slot,
            tuple(signature.spec for _, signature in self._tools.values()),
            tuple(problems),
            has_index="index" in self._functions,
            events=_events(module) if "event" in self._functions else (),
            has_hook="hook" in self._functions,
            has_transform="transform" in self._functions,
            redacts=bool(getattr(module, "redacts", False)),
            channel=channel,
            has_handshake="handshake" in self._channel,
        )

    def _read_channel(self, module: ModuleType, problems: list[str], *, alone: bool) -> channels.Declaration | None:
        """These are common names, which a plugin may use for ends of its own, so a misfit turns nothing else off."""
        meant = alone or all(hasattr(module, name) for name in channels.REQUIRED)
        if not (isinstance(given := getattr(module, "channel", None), dict) and meant):
            return None
        try:
            declared = channels.declaration(given)
            self._channel = {
                name: _Function(module, name, (function.parameter,))
                for name, function in channels.FUNCTIONS.items()
                if name in channels.REQUIRED or hasattr(module, name)
            }
        except Exception as error:
            problems.append(f"the channel is off: {error}")
            return None
        return declared

    def _read_tools(self, functions: Any) -> list[str]:
        if not isinstance(functions, list | tuple) or not all(map(callable, functions)):
            raise WrongShape("tools must be a list of functions")
        problems = []
        for function in functions:
            name = getattr(function, "__name__", repr(function))
            try:
                if name in self._tools:
                    raise WrongShape("its name is used twice")
                self._tools[name] = function, Signature(function)
            except Exception as error:
                problems.append(f"the tool {name} is off: {error}")
        return problems

    def setup(self, ctx: BaseContext) -> Any:
        if self._bridge:
            self.description = self._bridge.start(ctx)
        return self._functions["setup"]((), ctx) if "setup" in self._functions else None

    def call(self, kind: str, name: str, arguments: Sequence[Any], ctx: BaseContext) -> Any:
        if kind == "tool" and self._bridge:
            return self._bridge.call(name, json.loads(arguments[0]))
        if kind == "tool":
            if name not in self._tools:
                raise PluginFailure(Reason.MISSING, f"it has no tool {name}")
            function, signature = self._tools[name]
            return function(**signature.bind(json.loads(arguments[0])), **({"ctx": ctx} if signature.takes_ctx else {}))
        if kind == "channel":
            if name not in self._channel:
                raise PluginFailure(Reason.MISSING, f"it has no channel with {name}")
            return self._channel[name](arguments, ctx)
        if kind == "slot" and self.description.slot != name:
            raise PluginFailure(Reason.MISSING, f"it does not claim the {name} slot")
        if kind not in self._functions:
            raise PluginFailure(Reason.MISSING, f"it does not define {_OPTIONAL[kind][0]}")
        return self._functions[kind](arguments, ctx)


def _events(module: ModuleType) -> tuple[str, ...]:
    events = getattr(module, "events", None)
    if not isinstance(events, list | tuple) or not events or not all(isinstance(name, str) for name in events):
        raise WrongShape('beside on_event it must list what it observes, such as events = ["done"] or ["*"]')
    for name in events:
        if name not in (*OBSERVABLE, "*"):
            raise WrongShape(f"{name!r} is no event that can be observed.{suggest(name, OBSERVABLE)}")
    return tuple(events)


def explain(error: BaseException, *, own_code: str) -> dict[str, str]:
    """An exception as a line, and as a traceback that starts at the path `own_code`."""
    if isinstance(error, ServerFailed):
        return {"error": error.report, "traceback": ""}
    if isinstance(error, WrongShape):
        return {"error": str(error), "traceback": ""}
    report = traceback.TracebackException.from_exception(error)
    while report.stack and not report.stack[0].filename.startswith(own_code):
        del report.stack[0]
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    return {"error": clip(summary, 2000), "traceback": clip("".join(report.format()), 16_000)}
