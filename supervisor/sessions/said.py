"""A user's message, before it has entered a conversation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Said:
    """`text` is for the model: a template is expanded in it, and files are inlined. `typed` is what it was before.

    `images` are URLs, `data:` ones too. `outside` names the sources of outside content that it carries.
    """

    text: str
    images: tuple[str, ...] = ()
    typed: str | None = None
    outside: tuple[str, ...] = ()
    receipt: str | None = None
    """A surface's own id for it. It is stored with the message, so that after a crash the surface can find that."""

    @property
    def shown(self) -> str:
        return self.text if self.typed is None else self.typed

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Said":
        images, outside = tuple(stored["images"]), tuple(stored["outside"])
        return cls(stored["text"], images, stored["typed"], outside, stored.get("receipt"))
