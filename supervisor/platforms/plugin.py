"""A channel whose provider is a plugin. Its functions run in a worker, and nothing that they answer is trusted."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pepe.protocol.channels import FUNCTIONS, Declaration, InboundMessage, WebhookResponse
from pepe.protocol.description import Description
from pepe.protocol.errors import UsageError, suggest
from pepe.protocol.events import ignore
from pepe.protocol.failures import PluginFailure, Reason
from pepe.protocol.text import one_line
from pepe.supervisor.config.secrets import is_secret
from pepe.supervisor.config.view import Project
from pepe.supervisor.platforms import plugin_calls
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import Malformed, PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, Hook, Incoming, Outgoing, Parsed, Response
from pepe.supervisor.platforms.plugin_calls import ChannelTerms
from pepe.supervisor.platforms.providers import BUILTIN
from pepe.supervisor.platforms.styled import Styled, utf16_length
from pepe.supervisor.plugins import source
from pepe.supervisor.plugins.requests import Caller
from pepe.supervisor.slots.services import Services
from pepe.supervisor.turn.request import TurnRequest
from pepe.supervisor.turn.state import caller_for

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

# The function ran to its end, so the failure may be the doing of what it was given.
_ANSWERED = (Reason.EXCEPTION, Reason.MALFORMED, Reason.OVERSIZED)
_NOT_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")
_AT_ONCE = 2
"""Of a plugin's four workers: neither strangers' requests nor a slow platform can hold them all."""


async def settings_of(services: Services, project: Project, name: str) -> list[Setting]:
    """What `Adapter.settings` is for a builtin. Raises UsageError unless it can be a provider in the project."""
    if name in BUILTIN:
        raise UsageError(f"{name} is a builtin provider, so no plugin of that name can be one. Rename the plugin.")
    if name not in (installed := source.installed(services.file.home)):
        near = suggest(name, [*BUILTIN, *installed])
        raise UsageError(f"There is no provider {name!r}.{near} Use {', '.join(BUILTIN)} or an installed plugin.")
    declared = _settings(_declared(await _offers(services, name, recheck=True)))
    try:
        bound = (await services.plugins.specs.terms(name, project)).bindings
    except PluginFailure as failure:
        raise UsageError(f"{name} cannot start in project {project.name}: {failure}.") from failure
    # A secret that is bound to the plugin serves all of its channels.
    return [replace(one, required=False) if one.secret and one.key in bound else one for one in declared]


async def _offers(services: Services, name: str, *, recheck: bool) -> Description:
    listing = await services.catalog.listing(name, services.file.current(), recheck=recheck)
    if listing.error or listing.offers.channel is None:
        cause = listing.error or "; ".join(listing.offers.problems) or "it lacks channel, verify, parse or deliver"
        raise UsageError(f"The plugin {name} cannot be a channel: {one_line(cause, 500)}. See `pepe plugin list`.")
    return listing.offers


def _declared(offers: Description) -> Declaration:
    assert offers.channel is not None
    return offers.channel


def _settings(declared: Declaration) -> list[Setting]:
    return [
        Setting(key, text, required=key not in declared["optional"], secret=key in declared["secrets"])
        for key, text in (declared["secrets"] | declared["settings"]).items()
    ]


class PluginChannel(Adapter):
    # Not the plugin's to choose, since it stands in the system prompt.
    title = "a plugin's channel"
    sender_example = "SENDER"
    chat_example = "CHAT"
    next_steps = "Have the platform post its events to {url}"

    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._offers = Description()
        self._checking = asyncio.Semaphore(_AT_ONCE)
        self._sending = asyncio.Semaphore(_AT_ONCE)

    async def prepare(self) -> None:
        try:
            self._offers = await _offers(self.link.services, self.link.channel.provider, recheck=False)
        except UsageError as error:
            raise TryAgain(str(error)) from None

    async def verify(self, hook: Hook) -> None:
        await self.prepare()
        if await self._unverified_call("verify", hook) is not True:
            raise Unverified("The plugin's verify did not return True.")

    async def handshake(self, hook: Hook) -> Response:
        await self.prepare()
        if not self._offers.has_handshake or (answer := await self._unverified_call("handshake", hook)) is None:
            raise Unverified("The plugin has no handshake, or has refused this one.")
        return _response(answer)

    async def parse(self, hook: Hook) -> Parsed:
        try:
            answer = await self._call("parse", vars(hook))
        except PluginFailure as failure:
            if failure.reason not in _ANSWERED:
                raise TryAgain(self._told("parse", failure)) from None
            # The sender reads this, so it has none of the plugin's words.
            raise Malformed("The channel's plugin could not read it. `pepe doctor` tells the operator why.") from None
        return Parsed([_incoming(message) for message in answer["messages"]], _response(answer.get("response", {})))

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        most = _declared(self._offers)["text_limit"]
        commands = "\n".join(f"{one_line(button.label, 60)}: {button.command}" for button in message.buttons)
        whole = Styled("\n\n".join(filter(None, (Styled.of(message).text, commands))))
        return [piece.text for piece in whole.split(most, lambda piece: utf16_length(piece.text) <= most)]

    async def send(self, address: Address, piece: Any, key: str) -> None:
        message = {"key": key, "chat": address.chat, "thread": address.route.get("thread"), "text": piece}
        try:
            async with self._sending:
                refused = await self._call("deliver", message)
        except PluginFailure as failure:
            told = self._told("deliver", failure)
            if failure.reason is Reason.MALFORMED:
                raise PlatformError(f"{told} It may have arrived, so it is not sent again.") from None
            unsure = failure.may_have_acted and failure.detail.partition(":")[0] not in _NOT_SENT
            raise TryAgain(told, unsure=unsure) from None
        if refused:
            raise PlatformError(f"The plugin has given it up: {self._quoted(refused['error'])}")

    async def check(self) -> str:
        await self.prepare()
        plugins, plugin = self.link.services.plugins, self.link.channel.provider
        try:
            await self._terms(caller := self._caller())
            await plugins.pool.ready((await plugins.specs.for_call(plugin, caller.agent))[1])
        except PluginFailure as failure:
            raise PlatformError(self._told("start", failure)) from None
        return f"The plugin {plugin} starts, and has all that it needs set. The platform was not asked."

    async def _unverified_call(self, function: str, hook: Hook) -> Any:
        try:
            async with asyncio.timeout(FUNCTIONS[function].timeout_ms / 1000):
                await self._checking.acquire()
        except TimeoutError:
            raise TryAgain(f"Too many requests wait for the plugin's {function}.") from None
        try:
            return await self._call(function, vars(hook))
        except PluginFailure as failure:
            raise (Unverified if failure.reason in _ANSWERED else TryAgain)(self._told(function, failure)) from None
        finally:
            self._checking.release()

    async def _call(self, function: str, given: dict[str, Any]) -> Any:
        caller = self._caller()
        answer = await plugin_calls.call(self.link.services, caller, await self._terms(caller), function, given)
        if isinstance(answer, dict) and "retry_after" in answer:
            raise TryAgain(f"The plugin's {function} asks for another try.", after=answer["retry_after"])
        return answer

    def _caller(self) -> Caller:
        config, channel = self.link.services.file.current(), self.link.channel
        try:
            agent = config.agent(channel.entry.agent, channel.project.id)
        except UsageError as error:
            raise TryAgain(str(error)) from None
        return caller_for(config, agent, TurnRequest("", source="channel"), ignore)

    async def _terms(self, caller: Caller) -> ChannelTerms:
        """Raises Unauthorized if what the plugin requires is not set."""
        link, channel = self.link, self.link.channel
        written = {key: value.strip() for key, value in channel.entry.config.items() if link.has(key)}
        references = {key: value for key, value in written.items() if is_secret(key, value)}
        config = {key: value for key, value in written.items() if key not in references}
        granted = await plugin_calls.granted_secrets(link.services, channel.provider, caller)
        secrets = {name: value for name, value in granted.items() if name not in references}
        for key in references:
            with suppress(Unauthorized):
                secrets[key] = await link.secret(key)
        for setting in _settings(_declared(self._offers)):
            if setting.required and setting.key not in (secrets if setting.secret else config):
                await link.setting(setting.key)  # raises with the cause, if it has no value
                place = f"channels.{channel.handle}.config.{setting.key}"
                raise Unauthorized(f"{place} is a reference, whose value no plugin is given. Write the value itself.")
        return ChannelTerms(channel.provider, channel.name, config, secrets, references)

    def _told(self, function: str, failure: PluginFailure) -> str:
        return f"The plugin's {function} failed ({failure.reason}): {self._quoted(failure.detail).rstrip('.')}."

    def _quoted(self, text: str) -> str:
        return one_line(self.link.services.secrets.mask(text), 400)


def _incoming(message: InboundMessage) -> Incoming:
    """Never a click, which would pass for a command where commands are off."""
    sender, thread = str(message["sender"]), message.get("thread")
    chat = str(message.get("chat", sender))
    return Incoming(
        str(message["id"]),
        # With the chat's length, so that no chat and thread can spell another's conversation.
        f"{len(chat)}:{chat}" + ("" if thread is None else f":{thread}"),
        sender,
        Address(chat, {} if thread is None else {"thread": str(thread)}),
        message.get("text") or "",
        message.get("sender_name") or "",
        direct=bool(message.get("direct", "chat" not in message)),
        mentioned=bool(message.get("mentioned")),
        attachments=[Attachment("", name) for name in message.get("attachments") or ()],
        quoted=message.get("quoted") or "",
    )


def _response(answer: WebhookResponse) -> Response:
    status = answer.get("status", 200)
    return Response.of(answer["json"], status) if "json" in answer else Response(status, answer.get("text", ""))
