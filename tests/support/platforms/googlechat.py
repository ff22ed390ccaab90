"""Google's token server, key server and Chat API. google-auth signs its requests, and verifies our assertions."""

import atexit
import html
import json
import re
import tempfile
import time
from functools import cache
from urllib.parse import unquote

from google.auth import crypt, jwt
from markdown_it import MarkdownIt

from support.platforms.signing import jwk, private_key, private_pem, public_pem
from support.platforms.standin import Answer, Event, Shown, StandIn

PROJECT = "123456789012"
CHAT = "chat@system.gserviceaccount.com"
ACCOUNT = "pepe@example.iam.gserviceaccount.com"
TOKEN = "ya29.chat-access-token"
ROOM = "spaces/ROOM"
FIELDS = {"text", "markupSyntax", "cardsV2", "thread", "privateMessageViewer"}
MARKDOWN = MarkdownIt("commonmark").enable(["strikethrough", "table"])
LIVE = re.compile(r"<users/[^>]*>|<chat-[^>]*>|<\w+:[^>|]*\|[^>]*>")


@cache
def key_file():
    file = tempfile.NamedTemporaryFile("w", suffix=".json")  # noqa: SIM115
    atexit.register(file.close)
    account = {"client_email": ACCOUNT, "private_key_id": "account", "private_key": private_pem("other")}
    json.dump({"type": "service_account", **account}, file, indent=2)
    file.flush()
    return file.name


def error(status, code, message=""):
    return Answer(status, {"error": {"code": status, "status": code, "message": message or code}})


def rendered(source):
    """The text, and what is live. Chat's own tags count wherever they stand, even if escaped or in code."""
    blocks, live = [], []
    for block in MARKDOWN.parse(source):
        if block.type == "fence":
            blocks.append(block.content.rstrip("\n"))
        elif block.type == "inline":
            breaks = {"hardbreak": "\n", "softbreak": " "}
            blocks.append("".join(breaks.get(token.type, token.content) for token in block.children))
            live += [token.content for token in block.children if token.type in ("html_inline", "image")]
            live += [one.attrs["href"] for one in block.children if one.type == "link_open" and one.info != "auto"]
        elif not block.type.startswith(("paragraph", "blockquote")):
            live.append(block.type)
    text = "\n\n".join(blocks)
    return text.replace("\u200b", "").replace("\xa0", " "), live + LIVE.findall(text)


class GoogleChat(StandIn):
    provider = "googlechat"
    senders = ("users/101", "users/102", "users/103")
    verifying_key = "project_number"
    hostile_text = '<users/all> <chat-user data-user="users/all"> \\<https://example.org|here> `<users/101>`'

    def __init__(self, endpoint=None, add_on=False):
        super().__init__()
        self.endpoint, self.add_on = endpoint, add_on
        self.secrets = (TOKEN, private_pem("other").splitlines()[1])
        self.tokens = []
        self.files = {}
        self.created = {}

    def config(self):
        urls = {"api_url": self.url, "login_url": f"{self.url}/token", "jwks_url": f"{self.url}/keys"}
        urls |= {"endpoint_url": self.endpoint} if self.endpoint else {}
        return {"project_number": PROJECT, "service_account": f"file:{key_file()}", **urls}

    def target(self, sender):
        return sender.replace("users/", "spaces/DM")

    def serve(self, request):
        if request.path == "/keys":
            return Answer(200, {"keys": [jwk("platform")]})
        if request.path == "/token":
            return self._log_in(request.form)
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens:
            return error(401, "UNAUTHENTICATED")
        path = unquote(request.path).removeprefix("/v1/")
        if path == "spaces":
            return Answer(200, {})
        if path == "spaces:findDirectMessage":
            known = request.query["name"] in self.senders
            return Answer(200, {"name": self.target(request.query["name"])}) if known else error(404, "NOT_FOUND")
        if path.startswith("media/"):
            assert request.query == {"alt": "media"}
            return Answer(200, self.files[path.removeprefix("media/")])
        if len(request.body) > 32_000 or set(request.json) - FIELDS:
            return self.refuse("too large, or an unknown field", error(400, "INVALID_ARGUMENT"))
        cards = request.json.get("cardsV2", [])
        widgets = [widget for card in cards for section in card["card"]["sections"] for widget in section["widgets"]]
        if request.method == "PATCH":
            assert request.query == {"updateMask": "cards_v2"}
            (card,) = [shown for shown in self.shown if shown.raw["name"] == path]
            card.raw["closed"] = True
            self.notes.append(html.unescape(widgets[0]["textParagraph"]["text"]))
            return Answer(200, {"name": path})
        return self._create(request, re.fullmatch(r"(spaces/\w+)/messages", path)[1], widgets)

    def _log_in(self, form):
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        claims = jwt.decode(
            form["assertion"], {"account": public_pem("other")}, True, "https://oauth2.googleapis.com/token"
        )
        assert (claims["iss"], claims["scope"]) == (ACCOUNT, "https://www.googleapis.com/auth/chat.bot")
        assert claims["exp"] - claims["iat"] <= 3600
        self.tokens.append(token := f"{TOKEN}-{next(self.numbers)}")
        return Answer(200, {"access_token": token, "expires_in": 3599, "token_type": "Bearer"})

    def _create(self, request, space, widgets):
        body, request_id = request.json, request.query["requestId"]
        if request_id in self.created:
            return Answer(200, self.created[request_id])
        assert body["markupSyntax"] == "MARKUP_SYNTAX_MARKDOWN"
        assert ("thread" in body) == ("messageReplyOption" in request.query)
        assert space == ROOM or "thread" not in body
        buttons = [button for widget in widgets for button in widget["buttonList"]["buttons"]]
        assert not self.add_on or all(one["onClick"]["action"]["function"] == self.endpoint for one in buttons)
        readers = space.replace("spaces/DM", "users/") if space.startswith("spaces/DM") else "group"
        readers = body.get("privateMessageViewer", {}).get("name", readers)
        raw = {**body, "name": f"{space}/messages/m.{next(self.numbers)}", "space": space, "buttons": buttons}
        text, live = rendered(body["text"])
        shown = Shown(readers, text, [one["text"].replace("\u200b", "") for one in buttons], live=live, raw=raw)
        answer = self.show(shown, Answer(200, raw))
        if shown in self.shown:
            self.created[request_id] = raw
        return answer

    def too_many_requests(self, seconds):
        return Answer(429, error(429, "RESOURCE_EXHAUSTED").body, {"Retry-After": str(seconds)})

    def message(self, sender, text, *, group=False, mention=True, space=None, **fields):
        space, number = space or (ROOM if group else self.target(sender)), next(self.numbers)
        message = {"name": f"{space}/messages/u.{number}", "text": text, "argumentText": text}
        message["thread"] = {"name": f"{space}/threads/{'first' if space == ROOM else number}"}
        if group and mention:
            app = {"type": "USER_MENTION", "userMention": {"user": {"name": "users/900", "type": "BOT"}}}
            message |= {"text": f"@Pepe {text}", "argumentText": f" {text}", "annotations": [app]}
        elif group:  # the one way in which an app gets a message that does not mention it
            message["matchedUrl"] = {"url": "https://example.com/case/1"}
        return self._event(sender, space, message | fields)

    def click(self, sender, shown, label):
        action = shown.raw["buttons"][shown.buttons.index(label)]["onClick"]["action"]
        message = {key: shown.raw[key] for key in ("name", "thread", "privateMessageViewer") if key in shown.raw}
        parameters = {one["key"]: one["value"] for one in action["parameters"]}
        return self._event(sender, shown.raw["space"], message | {"sender": {"type": "BOT"}}, parameters)

    def _event(self, sender, space, message, parameters=None):
        kinds = {ROOM: {"spaceType": "SPACE"}, "spaces/GROUP": {"spaceType": "GROUP_CHAT"}}
        kind = kinds.get(space, {"spaceType": "DIRECT_MESSAGE", "singleUserBotDm": True})
        user = {"name": sender, "displayName": "A user", "type": "BOT" if sender == "users/900" else "HUMAN"}
        head = {"user": user, "eventTime": f"2026-01-01T00:00:00.{next(self.numbers):06}Z"}
        body, common = {"space": {"name": space, **kind}, "message": message}, {"parameters": parameters or {}}
        if self.add_on:
            chat = {**head, "buttonClickedPayload" if parameters else "messagePayload": body}
            return Event(sender, json.dumps({"commonEventObject": common, "chat": chat}).encode())
        event = {"type": "CARD_CLICKED" if parameters else "MESSAGE", **head, **body, "common": common}
        return Event(sender, json.dumps(event).encode())

    def headers(self, event, *, forged=False, **changes):
        claims = {"iss": CHAT, "aud": PROJECT, "iat": int(time.time()), "exp": int(time.time()) + 3600}
        if self.endpoint:
            email = f"service-{PROJECT}@gcp-sa-gsuiteaddons.iam.gserviceaccount.com" if self.add_on else CHAT
            claims |= {
                "iss": "https://accounts.google.com",
                "aud": self.endpoint,
                "email": email,
                "email_verified": True,
            }
        signer = crypt.RSASigner(private_key("other" if forged else "platform"), "platform")
        return {"Authorization": f"Bearer {jwt.encode(signer, claims | changes).decode()}"}
