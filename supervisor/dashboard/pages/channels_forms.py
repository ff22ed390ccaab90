"""A channel's form: the fields of its entry, and whatever settings its provider declares."""

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pepe.protocol.errors import UsageError
from pepe.supervisor.channels import describing, settings
from pepe.supervisor.channels.changes import FIELDS, Change
from pepe.supervisor.config.channel_schema import ChannelEntry
from pepe.supervisor.config.durations import milliseconds, time_text
from pepe.supervisor.config.view import Channel, Config
from pepe.supervisor.dashboard import choices
from pepe.supervisor.dashboard.forms import Field, Form, Kind
from pepe.supervisor.dashboard.visit import NotFound, Visit
from pepe.supervisor.platforms.adapter import Setting
from pepe.supervisor.platforms.providers import adapter_type

SWITCHES: dict[str, tuple[str, bool | None, str]] = {
    "enable": ("enabled", True, "Enabled"),
    "disable": ("enabled", False, "Disabled"),
    "open": ("open", True, "Opened"),
    "close": ("open", None, "Closed"),
}
"""The fields that have buttons of their own. By verb: the field, its value, and what is said afterwards."""
SETTING = "config."
_DEFAULTS = ChannelEntry.model_construct(provider="", agent="")
_WORDS = {"url": "URL", "api": "API", "id": "ID", "jwks": "JWKS"}


def channel_with(config: Config, channel_id: str) -> Channel:
    if found := config.channel_by_id(channel_id):
        return found
    raise NotFound("There is no such channel. It may have been removed.")


def for_new(visit: Visit, provider: str, declared: Sequence[Setting]) -> Form:
    fields = [Field("name", "Name", required=True, placeholder="Such as support", cues=["already exists", " name"])]
    for one in declared:
        made = settings.is_made(provider, one.key)
        hint = "Made for you" if made else "" if one.required else "Optional"
        hidden = settings.holds_a_secret(declared, one.key, "")
        fields.append(_setting(one.key, one.help, hint, hidden=hidden, required=one.required and not made))
    config = visit.config
    agent = config.find_default_agent(config.project())
    stored = {**_stored(_DEFAULTS), "agent": agent and agent.id}
    return Form("channel", [*fields, *_entry_fields(provider, choices.agents(config))], stored)


@dataclass(frozen=True)
class Editor:
    """`declared` is empty if the provider is a plugin that does not load."""

    visit: Visit
    channel: Channel
    declared: Sequence[Setting]

    def form(self) -> Form:
        config, channel, fields = self.visit.config, self.channel, []
        held, known = channel.entry.config, {one.key: one for one in self.declared}
        for key in {**known, **held}:
            help_ = known[key].help if key in known else "The provider does not ask for this."
            hidden = self._is_hidden(key, held.get(key, ""))
            if hidden and key in held and key in known:
                help_ += f" Now {self._whereabouts(key, held[key])}."
            hint = "Set. Type to replace it" if hidden and key in held else "Not set"
            fields.append(_setting(key, help_, hint, hidden=hidden))
        optional = [key for key in held if not (key in known and known[key].required)]
        if removable := {key: _label(key) for key in optional if self._is_hidden(key, held[key])}:
            fields.append(Field("unset", "Remove", Kind.CHECKS, choices=removable))
        agents = {one.id: one.handle for one in config.answering if one.project is channel.project}
        agents = agents if config.agent_on(channel) else {"": "(removed)", **agents}
        return Form("channel", [*fields, *_entry_fields(channel.provider, agents)], self.stored(config))

    def stored(self, config: Config) -> dict[str, Any]:
        """A hidden value is sealed with the login, or its digest in the page would let one try guesses at it."""
        channel = channel_with(config, self.channel.id)
        agent, stored = config.agent_on(channel), _stored(channel.entry)
        for key, value in channel.entry.config.items():
            sealed = hmac.digest(self.visit.secret.encode(), ascii(value).encode(), "sha256").hex()
            stored[SETTING + key] = sealed if self._is_hidden(key, value) else value
        return {**stored, "agent": agent and agent.id}

    def _whereabouts(self, key: str, value: str) -> str:
        where = describing.shown_setting(self.declared, key, value)
        return "in config.json" if where == "inline" else f"`{where}`"

    def _is_hidden(self, key: str, value: str) -> bool:
        """Also a URL with a password or a query in it, and a key of which nothing is known."""
        known = any(one.key == key for one in self.declared)
        secret = settings.holds_a_secret(self.declared, key, value)
        return secret or not known or describing.shown_setting(self.declared, key, value) != value


def change_of(form: Form) -> Change:
    for key in form.changes.pop("unset", ()):
        if SETTING + key in form.fields:
            form.changes.setdefault(SETTING + key, None)
    given = {key.removeprefix(SETTING): value or "" for key, value in form.changes.items() if key.startswith(SETTING)}
    return Change({key: value for key, value in form.changes.items() if key in FIELDS}, given)


def _stored(entry: ChannelEntry) -> dict[str, Any]:
    timeout = time_text(entry.approval_timeout_ms) if "approval_timeout_ms" in entry.model_fields_set else None
    return {
        **{key: getattr(entry, key) for key in FIELDS},
        **{key: "\n".join(getattr(entry, key)) for key in settings.LISTS},
        "approval_timeout_ms": timeout,
        "heartbeat_hours": "-".join(map(str, entry.heartbeat_hours or ())),
    }


def _entry_fields(provider: str, agents: Mapping[str, str]) -> list[Field]:
    adapter = adapter_type(provider)

    def ids(name: str, label: str, help_: str, example: str) -> Field:
        return Field(name, label, Kind.AREA, f"{help_} One id a line.", placeholder=f"Such as {example}", parse=_lines)

    return [
        Field("agent", "Agent that answers", Kind.SELECT, choices=agents, cues=["agent"]),
        ids("allowed_senders", "Allowed senders", "They are answered.", adapter.sender_example),
        ids("allowed_chats", "Allowed chats", "All who write there are answered.", adapter.chat_example),
        ids("approvers", "Approvers", "They get permission prompts and admin commands.", adapter.sender_example),
        Field("require_mention", "Needs a mention", Kind.FLAG, "In a group, answer only when addressed."),
        Field("commands", "Commands", Kind.FLAG, "Take commands such as `/new`."),
        Field("ephemeral", "No history", Kind.FLAG, "Start afresh with every message."),
        Field(
            "approval_timeout_ms",
            "Approval timeout",
            help="How long a prompt waits, such as 90s.",
            placeholder=time_text(_DEFAULTS.approval_timeout_ms),
            parse=milliseconds,
        ),
        Field("session_ttl_min", "Start afresh after", Kind.INTEGER, "Minutes of quiet.", placeholder="Never"),
        Field("heartbeat_minutes", "Heartbeat every", Kind.INTEGER, "In minutes.", placeholder="No heartbeat"),
        Field("heartbeat_hours", "Heartbeat hours", help="Such as 8-22.", placeholder="All day", parse=_hours),
    ]


def _setting(key: str, help_: str, hint: str, *, hidden: bool, required: bool = False) -> Field:
    cues = [f"{key} needs", f"{settings.flag_of(key)} ", f"--set {key}="] + ["this token"] * (key == "bot_token")
    kind = Kind.SECRET if hidden else Kind.TEXT
    return Field(SETTING + key, _label(key), kind, help_, placeholder=hint, required=required, cues=cues)


def _label(key: str) -> str:
    label = " ".join(_WORDS.get(word, word) for word in key.split("_"))
    return label[:1].upper() + label[1:]


def _lines(text: str) -> list[str]:
    """Not by commas, which an id can hold: its halves would be let in."""
    return [line.strip() for line in text.split("\n") if line.strip()]


def _hours(text: str) -> list[int]:
    try:
        return settings.read_hours(text)
    except ValueError as error:
        raise UsageError(f"Write {error}.") from None
