"""How a model call fails, as its caller sees it."""

from pepe.protocol.errors import PepeError


class ModelError(PepeError):
    """No connection in the chain gave an answer. `connection` names the last one tried; secrets are masked."""

    def __init__(self, connection: str, reason: str, advice: str = "") -> None:
        ending = "" if reason.endswith((".", "!", "?", "…")) else "."
        super().__init__(f"The model connection {connection} failed: {reason}{ending} {advice}".rstrip())
        self.connection = connection
        self.reason = reason
        self.advice = advice


class ContextOverflow(ModelError):
    """The conversation is too long for the model. A shorter one may succeed."""


class ModelRefused(ModelError):
    """The same request would fail again."""


class InputRejected(ModelRefused):
    """The provider objects to the conversation itself: to an image in it, or by its content filter."""
