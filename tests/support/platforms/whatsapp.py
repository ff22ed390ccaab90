"""WhatsApp's Cloud API, and a client that reads its marks."""

import hashlib
import hmac
import json
import re

from support.platforms.standin import Answer, Event, Shown, StandIn

TOKEN = "EAAstand-in-access-token"
SECRET = "whatsapp-stand-in-app-secret"
VERIFY = "whatsapp-stand-in-verify-token"
NUMBER = "106540352242922"
_KINDS = {
    "image": ("image/(jpeg|png)", 5),
    "video": ("video/(mp4|3gpp)", 16),
    "audio": ("audio/(aac|amr|mp4|mpeg|ogg)", 16),
    "document": (r"text/plain|application/(pdf|msword|vnd\.ms-(excel|powerpoint)|vnd\.openxmlformats-.*)", 100),
}
_PAIR = re.compile(r"(?<![^\W_])([*_~`])(?=\S)(.*?\S)\1(?![^\W_])")


def refusal(code, details="", status=400):
    error = {"message": f"(#{code})", "type": "OAuthException", "code": code, "error_data": {"details": details}}
    return Answer(status, {"error": error})


def as_read(text):
    """What is left once a client has acted on the marks. It acts on none in monospace."""
    kept = []

    def keep(found):
        kept.append(found[1])
        return "\0"

    text = re.sub(r"```(.+?)```", keep, text, flags=re.DOTALL)
    text = re.sub(r"(?m)^[ \t]*[-*] ", "• ", re.sub(r"(?m)^[ \t]*> ", "", text))
    while (fewer := _PAIR.sub(r"\2", text)) != text:
        text = fewer
    return re.sub("\0", lambda found: kept.pop(0), text).replace("\u200b", "")


class Refused(Exception):
    pass


def _within(text, most, name):
    if not (text.strip() and len(text.encode("utf-16-le")) // 2 <= most):
        raise Refused(f"{name} is empty or over {most}")
    return text


class WhatsApp(StandIn):
    provider = "whatsapp"
    senders = ("15550000001", "15550000002", "15550000003")
    secrets = (TOKEN, SECRET, VERIFY)
    verifying_key = "app_secret"
    has_groups = False
    hostile_text = "@15550000002 @all"

    def __init__(self):
        super().__init__()
        self.media = {}
        self.typing_for = []

    def config(self):
        secrets = {"access_token": TOKEN, "app_secret": SECRET, "verify_token": VERIFY}
        return {"phone_number_id": NUMBER, "api_url": f"{self.url}/v25.0", **secrets}

    def serve(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return refusal(190, "The access token is invalid.", 401)
        try:
            match [request.method, *request.path.split("/")[1:]]:
                case ["POST", "v25.0", number, "messages"] if number == NUMBER:
                    return self._message(request.json)
                case ["POST", "v25.0", number, "media"] if number == NUMBER:
                    return self._upload(request.form)
                case ["GET", "v25.0", number] if number == NUMBER:
                    return Answer(200, {"display_phone_number": "+1 555-078-3881", "verified_name": "Acme"})
                case ["GET", "v25.0", media_id] if media_id in self.media:
                    about = self.media[media_id]
                    url = about.get("url", f"{self.url}/attachments/{media_id}")
                    return Answer(200, {"id": media_id, "url": url, "file_size": len(about["data"])})
                case ["GET", "attachments", media_id]:
                    return Answer(200, self.media[media_id]["data"])
            return refusal(100, "The object does not exist.")
        except Refused as error:
            return self.refuse(str(error), refusal(131009, str(error)))

    def too_many_requests(self, seconds):
        return refusal(130429, "Too many messages from this number.")

    def _upload(self, form):
        assert form["messaging_product"] == "whatsapp"
        (name, data), kinds = form["file"], _KINDS.items()
        kind = next(
            (kind for kind, (types, mb) in kinds if re.fullmatch(types, form["type"]) and len(data) <= mb << 20), ""
        )
        if not kind:
            return refusal(100, "Param file must be a file with one of the supported types.")
        self.media[media_id := str(next(self.numbers))] = {"name": name, "data": data, "kind": kind}
        return Answer(200, {"id": media_id})

    def _message(self, body):
        assert body["messaging_product"] == "whatsapp"
        if body.get("status") == "read":
            assert body["typing_indicator"] == {"type": "text"}
            self.typing_for.append(body["message_id"])
            return Answer(200, {"success": True})
        to = body.get("recipient") or re.fullmatch(r"\+([0-9]+)", body["to"])[1]
        content, shown = body[body["type"]], Shown(to, "", raw=body)
        if body["type"] == "text":
            text, shown.live = _within(content["body"], 4096, "text"), ["preview"] * bool(content.get("preview_url"))
        elif body["type"] == "interactive":
            text, shown.buttons = (
                _within(content["body"]["text"], 1024, "body"),
                [one["title"] for one in _options(body)],
            )
        else:
            text, stored = content.get("caption", ""), self.media[content["id"]]
            if stored["kind"] != body["type"] or (text and body["type"] == "audio"):
                raise Refused("the media does not suit its message")
            shown.file = content.get("filename", stored["name"]), stored["data"]
            _within(text or "none", 1024, "caption")
        shown.text = as_read(text)
        return self.show(shown, Answer(200, {"messages": [{"id": f"wamid.{next(self.numbers)}"}]}))

    def item(self, sender, kind, content, **fields):
        return {"from": sender, "id": f"wamid.{next(self.numbers)}", "type": kind, kind: content, **fields}

    def change(self, *messages, number=NUMBER, **fields):
        contacts = [{"wa_id": one["from"], "profile": {"name": "A customer"}} for one in messages if "from" in one]
        value = {"metadata": {"phone_number_id": number}, "contacts": contacts, "messages": list(messages), **fields}
        return {"field": "messages", "value": {"messaging_product": "whatsapp", **value}}

    def delivery(self, *changes):
        body = {"object": "whatsapp_business_account", "entry": [{"id": "1", "changes": [one]} for one in changes]}
        return Event("", json.dumps(body).encode())

    def message(self, sender, text, *, group=False, mention=True, **fields):
        return self.delivery(self.change(self.item(sender, "text", {"body": text}, **fields)))

    def with_file(self, sender, text, name, data, media_type, **about):
        self.media[media_id := str(next(self.numbers))] = {"data": data, **about}
        kind = "image" if media_type.startswith("image/") else "document"
        content = {"id": media_id, "mime_type": media_type, "caption": text}
        return self.delivery(
            self.change(self.item(sender, kind, content | ({} if kind == "image" else {"filename": name})))
        )

    def click(self, sender, shown, label):
        kind, chosen = f"{shown.raw['interactive']['type']}_reply", _options(shown.raw)[shown.buttons.index(label)]
        return self.delivery(self.change(self.item(sender, "interactive", {"type": kind, kind: chosen})))

    def headers(self, event, *, forged=False):
        key = "another key" if forged else SECRET
        return {"X-Hub-Signature-256": f"sha256={hmac.new(key.encode(), event.body, hashlib.sha256).hexdigest()}"}


def _options(body):
    action = body["interactive"]["action"]
    if body["interactive"]["type"] == "button":
        options, most, title, identifier = [one["reply"] for one in action["buttons"]], 3, 20, 256
    else:
        _within(action["button"], 20, "the list's button")
        options, most, title, identifier = [row for one in action["sections"] for row in one["rows"]], 10, 24, 200
    for one in options:
        _within(one["title"], title, "title")
        _within(one["id"], identifier, "id")
        _within(one.get("description", "none"), 72, "description")
    if not 0 < len(options) == len({one["title"] for one in options}) == len({one["id"] for one in options}) <= most:
        raise Refused("too many options, or two alike")
    return options
