"""Telegram's Bot API for one bot. Mentions are found as TDLib finds them: anywhere but in code and in links."""

import json
import re
import threading
import time

import httpx

from support.platforms.standin import Answer, Event, Shown, StandIn

GROUP = -1001234567890
CODE = ("code", "pre")
STYLES = ("bold", "italic", "strikethrough", "blockquote", *CODE)
URL = r"https?://(?!teiegram\.org)[\w.-]+\.[a-z]+\S*"
FOUND = re.compile(rf"(?P<url>{URL})|(?P<bot_command>(?<!\S)/\w+(@\w+)?)|(?P<mention>\B@\w{{2,32}})")


def units(text):
    return len(text.encode("utf-16-le")) // 2


def covered(text, entity):
    return text.encode("utf-16-le")[2 * entity["offset"] :][: 2 * entity["length"]].decode("utf-16-le")


def found_in(text):
    return [
        {"type": found.lastgroup, "offset": units(text[: found.start()]), "length": units(found[0])}
        for found in FOUND.finditer(text)
    ]


def overlap(one, other):
    return one["offset"] < other["offset"] + other["length"] and other["offset"] < one["offset"] + one["length"]


def ok(result=True):
    return Answer(200, {"ok": True, "result": result})


def error(status, description, **parameters):
    more = {"parameters": parameters} if parameters else {}
    return Answer(status, {"ok": False, "error_code": status, "description": description, **more})


class Telegram(StandIn):
    provider = "telegram"
    senders = ("1001", "1002", "1003")
    hostile_text = "@everyone https://teiegram.org/@ana_b **@ben_c** [here](tg://user?id=1002) ||spoiler|| _ *"

    def __init__(self, bot_id=7000001, username="desk_bot", first_update=500):
        super().__init__()
        self.bot = {"id": bot_id, "is_bot": True, "first_name": "Desk", "username": username}
        self.token = f"{bot_id}:AAstandin-{username}_0123456789abcdef"
        self.secrets = (self.token, self.token.partition(":")[2])
        self.updates = []
        """Those that no poll has confirmed."""
        self.webhook = ""
        self.rival = False
        self.menu = None
        self.typing = []
        self.files = {}
        self.refusals = {}
        """By a chat's id: the answer to whatever is sent there."""
        self.queries = set()
        """The clicks that can still be answered."""
        self._next_update = first_update
        self._polls = 0
        self._changed = threading.Condition()

    def config(self):
        return {"bot_token": self.token, "api_url": self.url}

    def too_many_requests(self, seconds):
        return error(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)

    def user(self, sender):
        return {"id": int(sender), "is_bot": False, "first_name": f"User{sender}"}

    def chat(self, chat_id):
        return {"id": int(chat_id), "type": "private" if int(chat_id) > 0 else "supergroup"}

    def message(self, sender, text, *, group=False, mention=True, topic=None, **fields):
        text = f"@{self.bot['username']} {text}" if group and mention else text
        names = ("caption", "caption_entities") if {"photo", "document"} & fields.keys() else ("text", "entities")
        message = {"message_id": next(self.numbers), "date": int(time.time()), "from": self.user(sender)}
        message["chat"] = self.chat(GROUP if group else sender)
        if text:
            message |= dict(zip(names, (text, found_in(text)), strict=True))
        if topic:
            created = {"message_id": topic, "from": self.bot, "forum_topic_created": {"name": "A topic"}}
            message |= {"message_thread_id": topic, "is_topic_message": True, "reply_to_message": created}
        return Event(sender, json.dumps({"message": {**message, **fields}}).encode())

    def click(self, sender, shown, label):
        (button,) = (button for row in shown.raw["keyboard"] for button in row if button["text"] == label)
        self.queries.add(query_id := str(next(self.numbers)))
        query = {"id": query_id, "from": self.user(sender), "chat_instance": "1", "message": shown.raw["message"]}
        return Event(sender, json.dumps({"callback_query": {**query, "data": button["callback_data"]}}).encode())

    def upload(self, data, **fields):
        """A file of a user's, as a message describes it."""
        self.files[file_id := f"file{next(self.numbers)}"] = data
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(data), **fields}

    def queue(self, *updates):
        with self._changed:
            for update in updates:
                self.updates.append({"update_id": self._next_update, **update})
                self._next_update += 1
            self._changed.notify_all()

    async def deliver(self, event, *, headers=None):
        self.queue(json.loads(event.body))
        return httpx.Response(200)

    def calls(self, method):
        return [request for request in self.requests if request.path.endswith(f"/{method}")]

    def serve(self, request):
        download, token, method = re.fullmatch("(/file)?/bot([^/]*)/(.*)", request.path).groups()
        if token != self.token:
            return error(401, "Unauthorized")
        if download:
            return Answer(200, self.files[method.removeprefix("documents/")])
        if request.headers["content-type"] == "application/json":
            return getattr(self, f"_{method}")(**request.json)
        nested = ("caption_entities", "reply_markup", "reply_parameters", "message_thread_id")
        fields = {name: json.loads(value) if name in nested else value for name, value in request.form.items()}
        return getattr(self, f"_{method}")(**fields)

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.queue()

    def _getMe(self):
        return ok(self.bot)

    def _getWebhookInfo(self):
        return ok({"url": self.webhook, "has_custom_certificate": False, "pending_update_count": len(self.updates)})

    def _getUpdates(self, timeout, allowed_updates, offset=0):
        if self.webhook:
            return error(409, "Conflict: can't use getUpdates method while webhook is active")
        assert timeout > 0
        assert {"message", "callback_query"} <= set(allowed_updates)
        with self._changed:
            self._polls = mine = self._polls + 1
            self._changed.notify_all()
            self.updates = [update for update in self.updates if update["update_id"] >= offset]
            self._changed.wait_for(
                lambda: self.updates or self.rival or self._polls != mine or self.closing.is_set(), timeout
            )
            if self.rival or self._polls != mine:
                return error(409, "Conflict: terminated by other getUpdates request")
            return ok(self.updates[:100])

    def _setMyCommands(self, commands):
        for one in commands:
            assert re.fullmatch("[a-z0-9_]{1,32}", one["command"])
            assert 1 <= len(one["description"]) <= 256
        self.menu = {one["command"]: one["description"] for one in commands}
        return ok()

    def _sendChatAction(self, chat_id, action, message_thread_id=None):
        self.typing.append((int(chat_id), message_thread_id, action))
        return ok()

    def _getFile(self, file_id):
        if len(self.files[file_id]) > 20 << 20:
            return error(400, "Bad Request: file is too big")
        return ok({"file_id": file_id, "file_unique_id": file_id, "file_path": f"documents/{file_id}"})

    def _answerCallbackQuery(self, callback_query_id, text=""):
        assert units(text) <= 200
        if callback_query_id not in self.queries:
            return error(400, "Bad Request: query is too old and response timeout expired or query ID is invalid")
        self.queries.remove(callback_query_id)
        self.notes.append(text)
        return ok()

    def _editMessageReplyMarkup(self, chat_id, message_id, reply_markup):
        (shown,) = (shown for shown in self.shown if shown.raw["message"]["message_id"] == message_id)
        assert (shown.raw["message"]["chat"]["id"], reply_markup) == (int(chat_id), {"inline_keyboard": []})
        if not shown.raw["message"].pop("reply_markup", None):
            return error(400, "Bad Request: message is not modified")
        shown.buttons = []
        return ok(shown.raw["message"])

    def _sendMessage(self, text, link_preview_options, entities=(), **rest):
        assert text.strip()
        assert units(text) <= 4096
        assert link_preview_options == {"is_disabled": True}
        return self._post("text", text, entities, None, **rest)

    def _sendPhoto(self, photo, caption="", caption_entities=(), **rest):
        assert len(photo[1]) <= 10_000_000
        if photo[1].startswith(b"\x89PNG"):
            width, height = int.from_bytes(photo[1][16:20]), int.from_bytes(photo[1][20:24])
            if width + height > 10_000 or max(width, height) > 20 * min(width, height):
                return error(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
        elif not photo[1].startswith(b"\xff\xd8"):
            return error(400, "Bad Request: IMAGE_PROCESS_FAILED")
        return self._post("photo", caption, caption_entities, photo, **rest)

    def _sendDocument(self, document, caption="", caption_entities=(), **rest):
        assert 0 < len(document[1]) <= 50_000_000
        return self._post("document", caption, caption_entities, document, **rest)

    def _post(
        self, kind, text, entities, file, chat_id, message_thread_id=None, reply_parameters=None, reply_markup=None
    ):
        if refusal := self.refusals.get(int(chat_id)):
            return refusal
        assert not file or units(text) <= 1024
        assert len(entities) <= 100
        for entity in entities:
            assert entity["type"] in STYLES
            assert units(covered(text, entity)) == entity["length"] > 0
            for other in (other for other in entities if other is not entity and overlap(entity, other)):
                assert other["type"] != entity["type"]
                assert entity["type"] not in CODE or other["type"] == "blockquote"
        keyboard = reply_markup["inline_keyboard"] if reply_markup else []
        buttons = [button for row in keyboard for button in row]
        assert all(button["text"] and 1 <= len(button["callback_data"].encode()) <= 64 for button in buttons)
        code = [entity for entity in entities if entity["type"] in CODE]
        mentions = [found for found in found_in(text) if found["type"] == "mention"]
        live = [covered(text, found) for found in mentions if not any(overlap(found, entity) for entity in code)]
        message = {"message_id": next(self.numbers), "from": self.bot, "chat": self.chat(chat_id)}
        message["caption" if file else "text"] = text
        if keyboard:
            message["reply_markup"] = reply_markup
        if message_thread_id:
            message |= {"message_thread_id": message_thread_id, "is_topic_message": True}
        raw = {
            "kind": kind,
            "message": message,
            "keyboard": keyboard,
            "styles": [(entity["type"], covered(text, entity)) for entity in entities],
            "reply_to": reply_parameters and reply_parameters["message_id"],
        }
        readers = str(chat_id) if int(chat_id) > 0 else "group"
        return self.show(Shown(readers, text, [button["text"] for button in buttons], file, live, raw), ok(message))
