"""Slack. Its own SDK signs the requests, and judges the blocks."""

import html
import json
import re
import time
from urllib.parse import urlencode

from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

from support.platforms.standin import Answer, Event, Shown, StandIn

TOKEN = "xoxb-stand-in-bot-token"
SECRET = "slack-stand-in-signing-secret"
BOT, ROOM, THREAD = "U0BOT", "C0ROOM", "1700000000.000100"
SCOPES = "app_mentions:read,chat:write,commands,im:history,files:read,files:write"


def refusal(code, **more):
    return Answer(200, {"ok": False, "error": code, **more})


def done(**fields):
    return Answer(200, {"ok": True, **fields})


class Refused(Exception):
    pass


class Slack(StandIn):
    provider = "slack"
    senders = ("U0ANA", "U0BEN", "U0CAI")
    secrets = (TOKEN, SECRET)
    verifying_key = "signing_secret"
    hostile_text = (
        "<!channel> <!subteam^S01> <@U0BEN> @here &lt;!everyone&gt; < <https://evil.example|https://a.example>"
    )

    def __init__(self):
        super().__init__()
        self.scopes = SCOPES
        self.files = {}
        self._uploads = {}

    def config(self):
        return {"bot_token": TOKEN, "signing_secret": SECRET, "api_url": f"{self.url}/api"}

    def serve(self, request):
        known, (_, kind, name) = request.headers.get("authorization") == f"Bearer {TOKEN}", request.path.split("/")
        if kind == "upload":
            assert "authorization" not in request.headers
            assert len(request.body) == self._uploads[name]["length"]
            self._uploads[name]["data"] = request.body
            return Answer(200, b"OK")
        if kind == "files-pri":
            if not (known and "files:read" in self.scopes):
                return Answer(200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
            return Answer(200, self.files[name][1], {"Content-Type": self.files[name][0]["mimetype"]})
        if not known:
            return refusal("invalid_auth")
        try:
            return getattr(self, f"_{name.replace('.', '_').lower()}")(request.form if request.body else {})
        except Refused as error:
            return self.refuse(f"{name}: {error}", refusal(str(error)))

    def too_many_requests(self, seconds):
        return Answer(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": str(seconds)})

    def _auth_test(self, form):
        body = {"ok": True, "user": "pepe", "user_id": BOT, "team": "Acme", "bot_id": "B01"}
        return Answer(200, body, {"X-OAuth-Scopes": self.scopes})

    def _chat_postmessage(self, form):
        shown = self._read(form, form["channel"])
        shown.live += [name for name in ("unfurl_links", "unfurl_media") if form.get(name) != "false"]
        return self.show(shown, done(ts=shown.raw["ts"], channel=shown.raw["channel"]))

    def _chat_postephemeral(self, form):
        assert form["user"] in self.senders
        self.notes.append(self._read(form, form["channel"]).text)
        return done()

    def _chat_update(self, form):
        old = next(one for one in self.shown if (one.raw["channel"], one.raw["ts"]) == (form["channel"], form["ts"]))
        if len(form["text"]) > 4000:
            raise Refused("msg_too_long")
        new = self._read(form, form["channel"])
        old.raw["now"] = new
        self.notes.append(new.text)
        return done()

    def _files_getuploadurlexternal(self, form):
        if "files:write" not in self.scopes:
            return refusal("missing_scope", needed="files:write")
        self._uploads[name := f"F{next(self.numbers)}"] = {"name": form["filename"], "length": int(form["length"])}
        return done(upload_url=f"{self.url}/upload/{name}", file_id=name)

    def _files_completeuploadexternal(self, form):
        if not re.fullmatch("[CGD][A-Z0-9]+", form.get("channel_id", "C0")):
            raise Refused("invalid_arguments")
        (file,) = json.loads(form["files"])
        upload = self._uploads.pop(file["id"])
        shown = self._read(
            {"text": form.get("initial_comment", ""), **form}, form.get("channel_id") or form["channels"]
        )
        shown.file = upload["name"], upload["data"]
        return self.show(shown, done(files=[file]))

    def _files_info(self, form):
        return done(file=self.files[form["file"]][0]) if form["file"] in self.files else refusal("file_not_found")

    def _read(self, form, channel):
        channel, text, blocks = re.sub("^U", "D", channel), form["text"], json.loads(form.get("blocks", "[]"))
        if len(text) > 40_000 or len(blocks) > 50 or len(json.dumps(blocks, ensure_ascii=False)) > 13_000:
            raise Refused("msg_blocks_too_long")
        live, lines, buttons = re.findall("<[^>]*>", text), [], []
        for block in blocks:
            Block.parse(block).to_dict()
            if block["type"] == "actions":
                buttons += _buttons(block)
            else:
                lines += [_line(part, live) for part in block["elements"]]
        raw = {"channel": channel, "ts": self._ts(), "thread_ts": form.get("thread_ts"), "blocks": blocks}
        readers = f"U{channel[1:]}" if channel.startswith("D") else "group"
        return Shown(readers, "\n".join(lines) if blocks else html.unescape(text), buttons, live=live, raw=raw)

    def _ts(self):
        return f"1800000000.{next(self.numbers):06}"

    def message(self, sender, text, *, group=False, mention=True, raw=False, **fields):
        """With `raw`, the text is in Slack's own notation."""
        text = text if raw else html.escape(text, quote=False)
        event = {"type": "message", "user": sender, "text": text, "ts": self._ts()}
        if group:
            text = f"<@{BOT}> {text}" if mention else text
            event.update(channel=ROOM, channel_type="channel", thread_ts=THREAD, text=text)
        else:
            event.update(channel=f"D{sender[1:]}", channel_type="im")
        return self.event(sender, {name: value for name, value in {**event, **fields}.items() if value is not None})

    def event(self, sender, event, *, authorizations=True):
        body = {"type": "event_callback", "team_id": "T01", "event_id": f"Ev{next(self.numbers)}", "event": event}
        if authorizations:
            body["authorizations"] = [{"team_id": "T01", "user_id": BOT, "is_bot": True}]
        return Event(sender, json.dumps(body).encode())

    def with_file(self, sender, text, name, data, media_type, **about):
        file_id = f"F{next(self.numbers)}"
        file = {"id": file_id, "name": name, "mimetype": media_type, "size": len(data), "is_external": False}
        self.files[file_id] = {**file, "url_private": f"{self.url}/files-pri/{file_id}", **about}, data
        return self.message(sender, text, subtype="file_share", files=[self.files[file_id][0]])

    def click(self, sender, shown, label):
        buttons = [one for block in shown.raw["blocks"] if block["type"] == "actions" for one in block["elements"]]
        payload = {
            "type": "block_actions",
            "user": {"id": sender, "username": sender.lower()},
            "channel": {"id": shown.raw["channel"]},
            "message": {name: shown.raw[name] for name in ("ts", "thread_ts", "blocks") if shown.raw[name]},
            "actions": [{**buttons[shown.buttons.index(label)], "action_ts": self._ts()}],
        }
        return self.form(sender, payload=json.dumps(payload))

    def slash(self, sender, text, channel=None):
        ids = {"user_id": sender, "channel_id": channel or f"D{sender[1:]}", "trigger_id": self._ts()}
        return self.form(sender, token="unused", command="/pepe", text=text, **ids)

    def form(self, sender, **fields):
        return Event(sender, urlencode(fields).encode(), {"Content-Type": "application/x-www-form-urlencoded"})

    def headers(self, event, *, forged=False, age=0):
        at, signer = str(int(time.time() - age)), SignatureVerifier("another key" if forged else SECRET)
        signature = signer.generate_signature(timestamp=at, body=event.body)
        return {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": signature, **event.extra}


def _buttons(block):
    elements = block["elements"]
    labels = [one["text"]["text"] for one in elements if one["text"]["type"] == "plain_text"]
    distinct = len({one["action_id"] for one in elements}) == len(labels) == len(elements)
    if not (distinct and 0 < len(labels) <= 25 and all(0 < len(label) <= 75 for label in labels)):
        raise Refused("invalid_blocks")
    return labels


def _line(part, live):
    if not (part["elements"] and all(one.get("text") or one.get("url") for one in part["elements"])):
        raise Refused("invalid_blocks")
    live += [one for one in part["elements"] if one["type"] != "text" and (one["type"] != "link" or "text" in one)]
    return "".join(one.get("text") or one["url"] for one in part["elements"])
