"""Slack: the Events API and interactivity in, and the Web API out."""

import hmac
import json
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pepe.protocol.limits import MIB
from pepe.protocol.text import one_line
from pepe.supervisor.platforms import slack_blocks, slack_events
from pepe.supervisor.platforms.adapter import Adapter, Setting
from pepe.supervisor.platforms.errors import PlatformError, TryAgain, Unauthorized, Unverified
from pepe.supervisor.platforms.messages import Address, Attachment, File, Hook, Incoming, Outgoing, Parsed
from pepe.supervisor.platforms.payloads import Payload, check_timestamp, matches
from pepe.supervisor.platforms.styled import Span, Style, Styled
from pepe.supervisor.platforms.transfers import TRANSFER_SECONDS, checked_url, repeatable, too_large

if TYPE_CHECKING:
    from pepe.supervisor.platforms.link import Link

API_URL = "https://slack.com/api"
_FILE_HOSTS = ("files.slack.com",)
_INERT = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
_BAD_TOKEN = ("not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired")
_BUSY = ("ratelimited", "rate_limited", "service_unavailable", "request_timeout", "team_added_to_org")
_PARTLY_DONE = ("internal_error", "fatal_error")
_BAD_BLOCKS = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long")
_REMEDIES = {
    "not_in_channel": "Invite the app to that channel.",
    "channel_not_found": "Check the id, and invite the app if the channel is private.",
    "is_archived": "That channel is archived.",
    "messages_tab_disabled": "Turn on the Messages tab in the app's App Home.",
    "not_allowed_token_type": "bot_token is the token that begins with xoxb-.",
}
SCOPES = ("app_mentions:read", "chat:write", "im:history", "files:read", "files:write")


class _BlocksRefused(PlatformError):
    pass


class Slack(Adapter):
    title = "Slack"
    settings = (
        Setting("bot_token", "The Bot User OAuth Token, which begins with xoxb-.", secret=True),
        Setting("signing_secret", "The Signing Secret, under the app's Basic Information.", secret=True),
        Setting("api_url", f"The Web API, if it is not {API_URL}.", required=False),
    )
    sender_example = "U0123456789"
    sender_pattern = "[UW][A-Z0-9]{2,30}"
    chat_example = "C0123456789"
    chat_pattern = r"[CDGUW][A-Z0-9]{2,30}"
    next_steps = "In the Slack app, give {url} as the Request URL for events, interactivity and the slash command."
    file_bytes = 50 * MIB
    sends_a_second = 5

    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._closed: deque[tuple[str, str]] = deque(maxlen=256)

    async def verify(self, hook: Hook) -> None:
        secret, timestamp = await self.link.secret("signing_secret"), hook.headers.get("x-slack-request-timestamp", "")
        signed = f"v0:{timestamp}:".encode(errors="replace") + hook.body
        expected = f"v0={hmac.digest(secret.encode(), signed, 'sha256').hex()}"
        if not matches(hook.headers.get("x-slack-signature", ""), expected):
            raise Unverified("Its X-Slack-Signature is missing, or was not made with the channel's signing_secret.")
        check_timestamp(timestamp)

    async def parse(self, hook: Hook) -> Parsed:
        return slack_events.read(hook.body)

    def pieces(self, address: Address, message: Outgoing) -> Sequence[Any]:
        found = slack_blocks.messages(message)
        if message.file:
            found = found or [{}]
            found[-1]["file"] = message.file
        return found

    async def send(self, address: Address, piece: Any, key: str) -> None:
        if "file" in piece:
            return await self._share(address, piece["file"], piece.get("blocks"))
        arguments = {**_where(address), **_INERT, **piece}
        try:
            await self._call("chat.postMessage", arguments)
        except _BlocksRefused:
            if piece["blocks"][-1]["type"] == "actions":
                raise
            await self._call("chat.postMessage", {**arguments, "blocks": None})
        return None

    async def check(self) -> str:
        await self.link.secret("signing_secret")
        answer, headers = await self._exchange("auth.test", {})
        if not answer["bot_id"]:
            raise Unauthorized("bot_token is a user's token. Give the one that begins with xoxb-.")
        granted = headers.get("x-oauth-scopes", ",".join(SCOPES)).replace(" ", "").split(",")
        lacking = ", ".join(scope for scope in SCOPES if scope not in granted)
        found = one_line(f"The token is that of @{answer['user'].value} in {answer['team'].value}.")
        return f"{found} It lacks {lacking}: add to its scopes, and install the app again." if lacking else found

    def pause(self, address: Address) -> float:
        return 1

    def aside(self, sender: str, said: Incoming | None) -> Address | None:
        return Address(sender)

    async def download(self, attachment: Attachment, most_bytes: int) -> bytes:
        # An event from a channel shared with another workspace has only the file's id.
        about = (await self._call("files.info", {"file": attachment.reference}))["file"]
        if about["is_external"]:
            raise PlatformError("The file is kept outside Slack.")
        if (about["size"].number or 0) > most_bytes:
            raise too_large(most_bytes)
        url = checked_url(about["url_private"].text, _FILE_HOSTS, await self._api_url())
        response = await self.link.request(
            "GET", url, headers=await self._bearer(), seconds=TRANSFER_SECONDS, most_bytes=most_bytes
        )
        page = response.headers.get("content-type", "").startswith("text/html") and about["filetype"].text != "html"
        if response.is_redirect or (response.is_success and page):
            raise PlatformError("Slack gave its sign-in page for the file. The app needs the scope files:read.")
        if not response.is_success:
            raise self.link.failure(response)
        return response.content

    async def clicked(self, click: Incoming, text: str, *, closed: bool) -> bool:
        where, pressed = _where(click.address), click.address.route.get("pressed")
        fallback = {"text": slack_blocks.escaped(text := one_line(text, 500)), "parse": "none"}
        # The second click of a double one must not write over the answer.
        if pressed and closed and (place := (where["channel"], pressed["ts"])) not in self._closed:
            note = slack_blocks.rich_text(Styled(text, [Span(Style.ITALIC, 0, len(text))]))
            blocks = [*pressed["blocks"], note]
            await self._call("chat.update", {"channel": place[0], "ts": place[1], "blocks": blocks, **fallback})
            self._closed.append(place)
        else:
            blocks = [slack_blocks.rich_text(Styled(text))]
            await self._call("chat.postEphemeral", {**where, "user": click.sender, "blocks": blocks, **fallback})
        return True

    async def _share(self, address: Address, file: File, caption: object) -> None:
        with repeatable():
            slot = await self._call("files.getUploadURLExternal", {"filename": file.name, "length": len(file.data)})
            url = checked_url(slot["upload_url"].text, _FILE_HOSTS, await self._api_url())
            headers = {"Content-Type": "application/octet-stream"}
            response = await self.link.request(
                "POST", url, content=file.data, headers=headers, seconds=TRANSFER_SECONDS
            )
        if not response.is_success:
            raise self.link.failure(response)
        where = _where(address)
        channel = where.pop("channel")
        where["channels" if channel.startswith(("U", "W")) else "channel_id"] = channel
        files = [{"id": slot["file_id"].id, "title": file.name}]
        await self._call("files.completeUploadExternal", {**where, "files": files, "blocks": caption})

    async def _api_url(self) -> str:
        return (await self.link.setting("api_url", API_URL)).rstrip("/")

    async def _bearer(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {await self.link.secret('bot_token')}"}

    async def _call(self, method: str, arguments: Mapping[str, Any]) -> Payload:
        return (await self._exchange(method, arguments))[0]

    async def _exchange(self, method: str, arguments: Mapping[str, Any]) -> tuple[Payload, Mapping[str, str]]:
        """As a form, which every method takes. Most refusals come with status 200."""
        form = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in arguments.items()
            if value is not None
        }
        url = f"{await self._api_url()}/{method}"
        response = await self.link.request("POST", url, data=form, headers=await self._bearer())
        answer = Payload.lenient(response.content)
        if response.is_success and answer["ok"].value is True:
            return answer, response.headers
        if not response.is_success:
            raise self.link.failure(response, str(answer["error"].value or ""))
        raise self._refusal(method, answer, response.headers.get("retry-after", ""))

    def _refusal(self, method: str, answer: Payload, retry_after: str) -> PlatformError:
        if not (code := answer["error"].value):
            return TryAgain("What answered is not Slack's Web API. Check api_url and any proxy.", unsure=True)
        remedy = _REMEDIES.get(str(code), "")
        if code == "missing_scope":
            remedy = f"Give the app the scope {answer['needed'].value or 'for it'}, and install it again."
        text = one_line(self.link.services.secrets.mask(f"Slack refused {method}: {code}. {remedy}"), 300)
        if code in _BAD_TOKEN:
            return Unauthorized(f"{text} Check the channel's bot_token.")
        if code in _BUSY or code in _PARTLY_DONE:
            after = int(retry_after) if retry_after.isdecimal() else None
            return TryAgain(text, after=after, unsure=code in _PARTLY_DONE)
        return _BlocksRefused(text) if code in _BAD_BLOCKS else PlatformError(text)


def _where(address: Address) -> dict[str, Any]:
    return {"channel": address.route.get("channel", address.chat), "thread_ts": address.route.get("thread_ts")}
