"""The `ctx` that a plugin's functions can ask for. Public, for type checkers: a plugin needs no import from Pepe."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pepe.protocol.channels import Algorithm
from pepe.protocol.messages import Message
from pepe.protocol.slots import AgentInfo

if TYPE_CHECKING:
    import httpx

UsageTier = Literal["normal", "low_compute", "critical", "dead"]


class BaseContext(Protocol):
    """`agent`, `session_key` and `sender` belong to the call in progress, and are None in `setup`."""

    agent: AgentInfo | None
    project: str
    session_key: str | None
    sender: str | None
    settings: dict[str, Any]
    data_dir: Path

    def usage_tier(self) -> UsageTier:
        """How near the project is to its spending cap. A project without a cap is `normal`."""

    def log(self, text: str) -> None:
        """Add a line to the plugin's log."""

    def memory_files(self) -> dict[str, str]:
        """The calling agent's memory files, by name. Only for the occupant of its memory slot."""


class Context(BaseContext, Protocol):
    """What needs a grant raises PermissionError without it."""

    @property
    def workspace(self) -> Path:
        """The calling agent's folder; for a sandbox occupant, the command's."""

    @property
    def http(self) -> "httpx.Client":
        """A client whose requests the supervisor makes, to the granted hosts."""

    @property
    def async_http(self) -> "httpx.AsyncClient": ...

    def secret(self, name: str) -> str:
        """A placeholder that the supervisor replaces on the way out; with the `sockets` grant, the value."""

    def complete(self, messages: list[Message]) -> str:
        """Ask the calling agent's model for text."""

    async def acomplete(self, messages: list[Message]) -> str: ...


class ChannelContext(Context, Protocol):
    """For a channel's functions. `secret` names one of the channel's, or one that is granted and bound."""

    def hmac(self, secret: str, data: bytes | str, algorithm: Algorithm = "sha256") -> bytes:
        """The digest of `data` under a secret, which the supervisor computes."""

    def secret_matches(self, secret: str, value: str | None) -> bool:
        """Whether this is the secret, compared in constant time."""


class HarnessContext(BaseContext, Protocol):
    """Each method blocks until it is done, and raises once the turn has ended."""

    def tools(self) -> list[dict[str, Any]]:
        """The agent's tools, as Chat Completions definitions."""

    def call_model(self, messages: list[Message], *, tools: bool = True, model: str | None = None) -> Message:
        """Ask the turn's model chain, or only the connection `model`, streaming to the user. Returns its message."""

    def complete(self, messages: list[Message], *, model: str | None = None) -> str:
        """Ask the same for text, without tools or streaming."""

    def authorize(self, name: str, arguments: Mapping[str, Any]) -> bool:
        """Ask the gate about an action that the harness would carry out itself."""

    def run_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Run one of the agent's tools through the gate, and return what a model would be told."""

    def run_tool_calls(self, message: Message) -> list[Message]:
        """Run an assistant message's tool calls through the gate, and return a result message for each."""

    def record_tool(self, name: str, arguments: Mapping[str, Any], output: str, *, error: bool = False) -> None:
        """Report a tool that the harness has run itself, as a `tool_call` and `tool_result` named `PLUGIN:NAME`."""

    def compact(self, messages: list[Message], *, model: str | None = None) -> list[Message]:
        """Pass messages through the compaction slot, to fit the turn's model or the connection `model`."""

    def taint(self) -> None:
        """Tell the gate that the harness has read outside content."""

    def trace(self, text: str) -> None:
        """Add a `notice` to the trace, and send it to all who observe the turn's events."""
