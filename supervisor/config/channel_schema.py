"""The shape of a channel in config.json."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.values import Count, Milliseconds, Name, NullsDropped, Text, Whole


def _as_text(value: Any) -> Any:
    """Platforms show many ids as numbers, and people write them so."""
    return str(value) if type(value) is int else value


def plain_id(provider: str, given: str) -> str:
    """As the platform gives it. People write a phone number with a plus, spaces and dashes."""
    if provider == "msteams" and re.fullmatch("[0-9A-Fa-f-]{36}:[0-9A-Fa-f-]{36}", given):
        return given.lower()
    is_phone = provider == "whatsapp" and re.fullmatch(r"\+?[0-9 ().-]*[0-9]", given)
    return re.sub("[^0-9]", "", given) if is_phone else given


def _checked_hours(hours: list[int]) -> list[int]:
    if len(hours) != 2 or hours[0] == hours[1]:
        raise ValueError("write the first hour and the one at which it ends, such as [8, 22]")
    return hours


Id = Annotated[Text, BeforeValidator(_as_text)]
Hours = Annotated[list[Annotated[Whole, Field(ge=0, le=24)]], AfterValidator(_checked_hours)]


class ChannelEntry(Entry):
    id: Name | None = None
    """What its stored messages are bound to. Default: made for it."""
    provider: Name
    """The platform: a builtin one such as `telegram`, or a [plugin](channel-plugins.md)."""
    agent: Text
    """The agent that answers, which is one of the channel's own project."""
    enabled: bool = True
    """With `false`, nothing is received or sent."""
    open: bool = False
    """Answer anyone."""
    allowed_senders: list[Id] = Field(default_factory=list)
    """The platform's ids of the senders who are answered."""
    allowed_chats: list[Id] = Field(default_factory=list)
    """The platform's ids of the chats in which everyone is answered."""
    approvers: list[Id] = Field(default_factory=list)
    """The platform's ids of those who get permission prompts and admin commands."""
    approval_timeout_ms: Milliseconds = 300_000
    """How long a permission prompt or `ask_user` waits."""
    require_mention: bool = True
    """In a group, answer only what is addressed to the bot."""
    commands: bool = True
    """With `false`, only `/stop` and the buttons' commands are Pepe's."""
    session_ttl_min: Count | None = None
    """Start a new conversation after this many quiet minutes. Default: never."""
    ephemeral: bool = False
    """Start a new conversation for each turn."""
    heartbeat_minutes: Count | None = None
    """The time between heartbeats. Default: no heartbeat."""
    heartbeat_hours: Hours | None = None
    """When they come: `[8, 22]` is from 8:00 until 22:00, and `[22, 6]` passes midnight. Default: all day."""
    config: Annotated[dict[str, Annotated[str, BeforeValidator(_as_text)]], NullsDropped] = Field(default_factory=dict)
    """The [provider's own settings](#channel-providers). A value may be a reference."""

    @field_validator("allowed_senders", "allowed_chats", "approvers")
    @classmethod
    def _plain_ids(cls, ids: list[str], info: ValidationInfo) -> list[str]:
        return [plain_id(info.data.get("provider", ""), one) for one in ids]
