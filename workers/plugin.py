"""An imported plugin, matched against the contract by its shape."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from pepe.protocol.context import Context
from pepe.protocol.description import Description
from pepe.protocol.errors import suggest
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.signature import Signature
from pepe.protocol.slots import API, MEMORY, SLOTS, WrongShape
from pepe.protocol.text import clip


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

    def _arguments(self, values: Sequence[Any], ctx: Context | None) -> tuple[Sequence[Any], dict[str, Any]]:
        if self._ctx is None:
            return values, {}
        if self._ctx.kind is self._ctx.KEYWORD_ONLY or self._ctx_at > len(values):
            return values, {"ctx": ctx}
        return [*values[: self._ctx_at], ctx, *values[self._ctx_at :]], {}

    def __call__(self, values: Sequence[Any], ctx: Context) -> Any:
        positional, named = self._arguments(values, ctx)
        return self._function(*positional, **named)


class Plugin:
    """Raises WrongShape for a module that is no plugin. Its calls may return awaitables."""

    def __init__(self, name: str, module: ModuleType) -> None:
        if getattr(module, "name", name) != name:
            raise WrongShape(f"its file is named {name!r} but it says name = {module.name!r}; make them the same")
        if getattr(module, "api", API) != API:
            raise WrongShape(f"it asks for api = {module.api!r}, and this Pepe offers {API}")
        slot = getattr(module, "slot", None)
        if slot not in (None, *SLOTS):
            raise WrongShape(f"slot = {slot!r} is no slot.{suggest(str(slot), SLOTS)}")
        self._occupant = _Function(module, SLOTS[slot].function, SLOTS[slot].parameters) if slot else None
        self._setup = _Function(module, "setup", ()) if hasattr(module, "setup") else None
        has_index = slot == MEMORY.name and hasattr(module, "index")
        self._index = _Function(module, "index", ("agent_name",)) if has_index else None
        self._tools: dict[str, tuple[Callable[..., Any], Signature]] = {}
        problems = self._read_tools(getattr(module, "tools", ()))
        if not (slot or self._tools):
            raise WrongShape("; ".join(problems) or 'it offers nothing: set slot = "…" or tools = [function, …]')
        specs = tuple(signature.spec for _, signature in self._tools.values())
        self.description = Description(slot, specs, tuple(problems), has_index)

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

    def setup(self, ctx: Context) -> Any:
        return self._setup((), ctx) if self._setup else None

    def call_slot(self, slot: str, arguments: Sequence[Any], ctx: Context) -> Any:
        if self._occupant is None or self.description.slot != slot:
            raise PluginFailure(Reason.MISSING, f"it does not claim the {slot} slot")
        return self._occupant(arguments, ctx)

    def index(self, arguments: Sequence[Any], ctx: Context) -> Any:
        return self._index(arguments, ctx) if self._index else None

    def call_tool(self, name: str, arguments: Mapping[str, Any], ctx: Context) -> Any:
        if name not in self._tools:
            raise PluginFailure(Reason.MISSING, f"it has no tool {name}")
        function, signature = self._tools[name]
        return function(**signature.bind(arguments), **({"ctx": ctx} if signature.takes_ctx else {}))


def explain(error: BaseException, *, own_code: str) -> dict[str, str]:
    """An exception as a line, and as a traceback that starts at the path `own_code`."""
    if isinstance(error, WrongShape):
        return {"error": str(error), "traceback": ""}
    report = traceback.TracebackException.from_exception(error)
    while report.stack and not report.stack[0].filename.startswith(own_code):
        del report.stack[0]
    summary = f"{type(error).__name__}: {report}".removesuffix(": ")
    return {"error": clip(summary, 2000), "traceback": clip("".join(report.format()), 16_000)}
