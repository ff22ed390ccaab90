"""The one path for every model call."""

from collections.abc import Sequence

from pepe.protocol.events import Emit, ignore
from pepe.protocol.messages import Message
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.config.secrets import Secrets
from pepe.supervisor.config.view import Connection
from pepe.supervisor.models.reply import Reply


class Models:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets

    async def complete(
        self,
        chain: Sequence[Connection],
        messages: Sequence[Message],
        *,
        tools: Sequence[ToolSpec] = (),
        emit: Emit = ignore,
        stream_text: bool = True,
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        raise NotImplementedError

    async def close(self) -> None:
        pass
