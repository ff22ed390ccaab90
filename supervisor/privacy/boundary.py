"""Masking all that one turn sends to a model. The conversation itself is never changed."""

import asyncio
from collections.abc import Sequence

from pepe.protocol.messages import Message, text_of
from pepe.protocol.text import reminder
from pepe.supervisor.privacy.redactor import Redactor
from pepe.supervisor.privacy.settings import Settings
from pepe.supervisor.privacy.texts import Kind, Text, rewritten, texts_of
from pepe.supervisor.privacy.vault import Vault

_ADVICE = "\n" + reminder(
    "Placeholders of the form [KIND_N] stand for private values. Write one verbatim wherever its value belongs."
)


class Boundary:
    """Once `handed_over`, a harness holds the conversation with tokens in it, so those in its texts are ours."""

    def __init__(self, settings: Settings, vault: Vault) -> None:
        self.redactor = Redactor(settings, vault)
        self.handed_over = False
        self._originals: dict[str, str] = {}
        self._has_tokens: dict[str, bool] = {}

    async def mask(self, messages: Sequence[Message], *, quoted: bool = False) -> tuple[list[Message], bool]:
        """What a model is sent, and whether anything was masked. With `quoted`, the tokens in them are ours."""
        return await asyncio.to_thread(self._outgoing, messages, quoted or self.handed_over)

    def quote(self, message: Message) -> Message:
        """For a message that is about to be run together with others, after which its author cannot be told."""
        if self.handed_over:
            return message
        return rewritten(message, lambda kind, text: self.redactor.quote(text) if kind is Kind.OUTSIDE else text)

    async def hand_over(self, messages: Sequence[Message]) -> list[Message]:
        """A harness may well have a model of its own, so it is given no more than one is."""
        self.handed_over = True
        masked, pairs = await asyncio.to_thread(self.masked, messages)
        self._originals |= {after: before for (kind, before), after in pairs.items() if kind is Kind.OUTSIDE}
        return masked

    def taken_back(self, messages: Sequence[Message]) -> list[Message]:
        """A harness's conversation, with the real values in all that the model did not write."""

        def original(kind: Kind, text: str) -> str:
            if kind is not Kind.OUTSIDE:
                return text
            return self._originals.get(text) or self.redactor.restore(text, values=True)

        return [rewritten(message, original) for message in messages]

    def masked(self, messages: Sequence[Message], quoted: bool = False) -> tuple[list[Message], dict[Text, str]]:
        """Also what each text became. This blocks."""

        def key(kind: Kind, text: str) -> Text:
            return Kind.OURS if quoted and kind is Kind.OUTSIDE else kind, text

        texts = [key(*text) for message in messages for text in texts_of(message)]
        pairs = dict(zip(texts, self.redactor.mask(texts), strict=True))
        return [rewritten(message, lambda kind, text: pairs[key(kind, text)]) for message in messages], pairs

    def _outgoing(self, messages: Sequence[Message], quoted: bool) -> tuple[list[Message], bool]:
        masked, pairs = self.masked(messages, quoted)
        # Beside the first token, and not in the system prompt: all that the provider has cached stays as it was.
        for at, message in enumerate(masked):
            if message.get("role") != "assistant" and self._shows_tokens(text_of(message)):
                content = message["content"]
                advice = [{"type": "text", "text": _ADVICE}] if isinstance(content, list) else _ADVICE
                masked[at] = {**message, "content": content + advice}
                break
        return masked, any(before != after for (_, before), after in pairs.items())

    def _shows_tokens(self, text: str) -> bool:
        if text not in self._has_tokens:
            self._has_tokens[text] = self.redactor.has_tokens(text)
        return self._has_tokens[text]
