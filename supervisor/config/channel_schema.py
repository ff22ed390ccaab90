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
    """`config` holds the provider's own settings."""

    id: Name | None = None
    provider: Name
    agent: Text
    enabled: bool = True
    open: bool = False
    allowed_senders: list[Id] = Field(default_factory=list)
    allowed_chats: list[Id] = Field(default_factory=list)
    approvers: list[Id] = Field(default_factory=list)
    approval_timeout_ms: Milliseconds = 300_000
    require_mention: bool = True
    commands: bool = True
    session_ttl_min: Count | None = None
    ephemeral: bool = False
    heartbeat_minutes: Count | None = None
    heartbeat_hours: Hours | None = None
    config: Annotated[dict[str, Annotated[str, BeforeValidator(_as_text)]], NullsDropped] = Field(default_factory=dict)

    @field_validator("allowed_senders", "allowed_chats", "approvers")
    @classmethod
    def _plain_ids(cls, ids: list[str], info: ValidationInfo) -> list[str]:
        return [plain_id(info.data.get("provider", ""), one) for one in ids]
