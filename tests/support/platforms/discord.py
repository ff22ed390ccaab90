"""Discord: interactions signed with PyNaCl, their webhooks, and the part of the bot's API that Pepe uses."""

import json
import re
import time
from dataclasses import dataclass

from nacl.signing import SigningKey

from support.platforms.standin import HANG_UP, Answer, Event, Shown, StandIn

KEY = SigningKey(b"a key for the Discord stand-in!!")
APPLICATION, GUILD, ROOM = "900000000000000001", "900000000000000002", "900000000000000003"
BOT_TOKEN, TOKEN = "stand-in.bot.token-for-discord", "aW50ZXJhY3Rpb24-stand-in"
SUPPRESS_EMBEDS, EPHEMERAL, LOADING = 4, 64, 128

_RULES = re.compile(
    r"""\\(?P<escaped>[^0-9A-Za-z\s])
    |```(?:[\w+\#-]+\n)?\n*(?P<block>.+?)\n*```
    |`(?P<code>[^`]+)`(?!`)
    |<(?P<link>https?://[^\s>]+)>
    |(?P<bare>https?://[^\s<]+)
    |(?P<live><(?:@[!&]?|\#|t:|/|a?:)[^>]+>|@everyone|@here|\[[^\]]*\]\([^)]+\)|\|\|.+?\|\||__.+?__|\b_.+?_\b
        |:[a-z_]+:|^\ *(?:\#{1,3}|-\#|>>>|[-*]|\d+\.)\ )
    |\*\*\*(?P<both>(?:\\.|[^\\])+?)\*\*\*(?!\*)
    |\*\*(?P<bold>(?:\\.|[^\\])+?)\*\*(?!\*)
    |\*(?=\S)(?P<italic>(?:\\.|[^\\*])+?)\*(?!\*)
    |~~(?P<strike>.+?)~~
    |^(?P<quote>>\ )""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def rendered(content):
    """The text that a client shows, and the markup in it other than plain styles."""
    live = []

    def shown(found):
        kind, text = found.lastgroup, found[found.lastgroup]
        if kind == "live":
            live.append(text)
        if kind in ("both", "bold", "italic", "strike"):
            return _RULES.sub(shown, text)
        return "" if kind == "quote" else text

    return _RULES.sub(shown, content).replace("\u200b", ""), live


def error(status, code, message):
    return Answer(status, {"code": code, "message": message})


@dataclass
class Interaction:
    """`original` is the message that `@original` names. Until there is a `response`, the token is unknown."""

    sender: str
    chat: str
    capped: bool = False
    original: dict | None = None
    response: dict | None = None
    follow_ups: int = 0
    expired: bool = False


class Discord(StandIn):
    provider = "discord"
    senders = ("100000000000000001", "100000000000000002", "100000000000000003")
    secrets = (BOT_TOKEN, TOKEN)
    verifying_key = "public_key"
    hostile_text = r"@everyone @here <@100000000000000002> <@&5> <#6> ||hidden|| \[a\](https://evil.example) :smile:"

    def __init__(self):
        super().__init__()
        self.interactions = {}
        self.commands = []
        self.files = {}
        self.limit_headers = {}
        self._nonces = set()

    def config(self):
        key, api = KEY.verify_key.encode().hex(), f"{self.url}/api/v10"
        return {"application_id": APPLICATION, "public_key": key, "bot_token": BOT_TOKEN, "api_url": api}

    def target(self, sender):
        return f"user:{sender}"

    @property
    def thinking(self):
        return [one for one in self.interactions.values() if one.original and one.original["flags"] & LOADING]

    def too_many_requests(self, seconds):
        body = {"message": "You are being rate limited.", "retry_after": float(seconds), "global": False}
        return Answer(429, body, {"Retry-After": str(seconds), "X-RateLimit-Scope": "user"})

    def message(self, sender, text, *, group=False, mention=True, file=None, **how):
        name, _, words = text[1:].partition(" ")
        if not (text.startswith("/") and name in ("new", "stop", "model", "status", "answer", "whoami", "help")):
            name, words = "ask", text
        options = [{"type": 3, "name": "name" if name == "model" else "text", "value": words}] if words else []
        data = {"id": "7", "type": 1, "name": name, "options": options}
        if file:
            self.files[path := f"/attachments/{next(self.numbers)}"] = file[1]
            options.append({"type": 11, "name": "file", "value": "8"})
            attachment = {"id": "8", "filename": file[0], "size": len(file[1]), "url": f"{self.url}{path}?ex=1"}
            data["resolved"] = {"attachments": {"8": attachment}}
        return self._event(2, sender, data, group, **how)

    def click(self, sender, shown, label):
        data = {"component_type": 2, "custom_id": shown.raw["commands"][shown.buttons.index(label)]}
        return self._event(3, sender, data, shown.raw["chat"] == ROOM, original=shown.raw)

    def _event(self, kind, sender, data, group, *, original=None, capped=False, **fields):
        number, chat = str(800_000_000_000_000_000 + next(self.numbers)), ROOM if group else f"2{sender[1:]}"
        user, token = {"id": sender, "username": f"user{sender[-1]}", "global_name": None}, f"{TOKEN}{number}"
        self.interactions[token] = Interaction(sender, chat, capped, original)
        body = {
            "id": number,
            "application_id": APPLICATION,
            "type": kind,
            "token": token,
            "version": 1,
            "data": data,
            **({"guild_id": GUILD, "member": {"user": user, "nick": None}} if group else {"user": user}),
            "channel_id": chat,
            "channel": {"id": chat, "type": int(not group)},
            "context": int(not group),
            "authorizing_integration_owners": {"1": sender} if capped else {"0": GUILD if group else "0"},
            **fields,
        }
        return Event(sender, json.dumps(body).encode(), {"token": token})

    def headers(self, event, *, forged=False, at=None):
        timestamp, key = str(int(at or time.time())), SigningKey.generate() if forged else KEY
        signature = key.sign(timestamp.encode() + event.body).signature
        return {"X-Signature-Ed25519": signature.hex(), "X-Signature-Timestamp": timestamp}

    async def deliver(self, event, *, headers=None):
        response = await super().deliver(event, headers=headers)
        interaction = self.interactions.get(event.extra.get("token"))
        if response.is_success and interaction and not interaction.response:
            flags = (body := response.json()).get("data", {}).get("flags", 0)
            if body["type"] == 5:
                interaction.original = {"content": "", "flags": flags | LOADING}
            elif body["type"] == 4:
                self.notes.append(body["data"]["content"])
            interaction.response = body
        return response

    def serve(self, request):
        if request.path in self.files:
            assert "authorization" not in request.headers
            return Answer(200, self.files[request.path])
        assert re.match(r"DiscordBot \(.+, .+\)", request.headers["user-agent"])
        path = request.path.removeprefix("/api/v10")
        if found := re.fullmatch(r"/webhooks/(\d+)/([^/]+)(/messages/@original)?", path):
            interaction = self.interactions.get(found[2]) if found[1] == APPLICATION else None
            if not (interaction and interaction.response):
                return error(404, 10015, "Unknown Webhook")
            if interaction.expired:
                return error(401, 50027, "Invalid Webhook Token")
            return (self._original if found[3] else self._follow_up)(request, interaction)
        if request.headers.get("authorization") != f"Bot {BOT_TOKEN}":
            return error(401, 0, "401: Unauthorized")
        return self._for_the_bot(request, path.strip("/").split("/"))

    def _for_the_bot(self, request, path):
        match request.method, path:
            case "GET", ["applications", "@me"]:
                return Answer(200, {"id": APPLICATION, "name": "Desk", "verify_key": self.config()["public_key"]})
            case "GET" | "PUT", ["applications", application, "commands"] if application == APPLICATION:
                if request.method == "PUT":
                    for command in request.json:
                        for named in (command, *command.get("options", [])):
                            assert re.fullmatch(r"[a-z0-9_-]{1,32}", named["name"])
                            assert 0 < len(named["description"]) <= 100
                    self.commands = request.json
                return Answer(200, self.commands)
            case "POST", ["users", "@me", "channels"]:
                return Answer(200, {"id": f"2{request.json['recipient_id'][1:]}", "type": 1})
            case "POST", ["channels", chat, "messages"]:
                body = self._body(request)[0]
                assert len(body["nonce"]) <= 25
                assert not body["flags"] & EPHEMERAL
                if body["enforce_nonce"] and body["nonce"] in self._nonces:
                    return Answer(200, {})
                answer, message = self._create(request, chat, None)
                self._nonces.update([body["nonce"]] if message else [])
                return answer
        return self.refuse(f"no route {path}", error(404, 0, "404: Not Found"))

    def _original(self, request, interaction):
        if (original := interaction.original) is None:
            return error(404, 10008, "Unknown Message")
        if request.method == "GET":
            return Answer(200, original)
        if request.method == "DELETE":
            self.shown[:] = [shown for shown in self.shown if shown.raw is not original]
            interaction.original = None
            return Answer(204)
        if "content" not in (body := self._body(request)[0]):
            original["components"] = body["components"]
            return Answer(200, original)
        reader = interaction.sender if original["flags"] & EPHEMERAL else None
        answer, message = self._create(request, interaction.chat, reader)
        if message:
            self.shown[:] = [shown for shown in self.shown if shown.raw is not original]
            interaction.original = message
        return answer

    def _follow_up(self, request, interaction):
        assert request.method == "POST"
        if interaction.original and interaction.original["flags"] & LOADING:
            return self._original(request, interaction)  # and the flag that asks for privacy is ignored
        if interaction.capped and interaction.follow_ups >= 5:
            return error(400, 40094, "This interaction has hit the maximum number of follow up messages")
        reader = interaction.sender if self._body(request)[0].get("flags", 0) & EPHEMERAL else None
        answer, message = self._create(request, interaction.chat, reader)
        interaction.follow_ups += bool(message)
        return answer

    def _body(self, request):
        if request.headers["content-type"] == "application/json":
            return request.json, None
        body, file = json.loads(request.form["payload_json"]), request.form["files[0]"]
        assert body["attachments"] == [{"id": 0, "filename": file[0]}]
        assert len(file[1]) <= 10 * 2**20
        return body, file

    def _create(self, request, chat, reader):
        body, file = self._body(request)
        rows = [row["components"] for row in body.get("components", [])]
        labels, commands = ([button[key] for row in rows for button in row] for key in ("label", "custom_id"))
        assert len(body["content"]) <= 2000
        assert body["content"].strip() or file
        assert len(rows) <= 5
        assert all(0 < len(row) <= 5 for row in rows)
        assert all(0 < len(label) <= 80 for label in labels)
        assert len({command for command in commands if len(command) <= 100}) == len(commands)
        text, live = rendered(body["content"])
        live += [] if body.get("allowed_mentions") == {"parse": []} else ["mentions are on"]
        live += [] if body.get("flags", 0) & SUPPRESS_EMBEDS else ["embeds are on"]
        message = {**body, "flags": EPHEMERAL if reader else 0, "chat": chat, "commands": commands}
        readers = reader or ("group" if chat == ROOM else f"1{chat[1:]}")
        answer = self.show(Shown(readers, text, labels, file, live, message), Answer(200, message, self.limit_headers))
        return answer, message if answer is HANG_UP or answer.status == 200 else None
