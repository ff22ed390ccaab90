"""What a model call gives back."""

from dataclasses import dataclass

from pepe.protocol.messages import Message
from pepe.supervisor.config.view import Connection


@dataclass(frozen=True)
class Call:
    """A tool call under an id of our own. `arguments` is always the JSON text of an object.

    With a `problem` the call must not run: that sentence is its result, and `arguments` is only a stand-in for history.
    """

    id: str
    name: str
    arguments: str
    problem: str | None = None


@dataclass(frozen=True)
class Reply:
    """`message` goes into history. `input_tokens` is the provider's count, or None when it gave none."""

    message: Message
    text: str
    calls: tuple[Call, ...]
    connection: Connection
    input_tokens: int | None
    truncated: bool
