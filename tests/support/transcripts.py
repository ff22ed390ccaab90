"""Stored messages for tests, and reading an exported page."""

import json
from html.parser import HTMLParser

PIXEL = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501


def user(text, *images, **marks):
    parts = [{"type": "text", "text": text}, *({"type": "image_url", "image_url": {"url": url}} for url in images)]
    return {"role": "user", "content": parts if images else text, **marks}


def reply(text, *calls):
    """A call is `(id, name, arguments)`."""
    made = [
        {"id": id_, "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)}}
        for id_, name, given in calls
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def result(id_, text, **marks):
    return {"role": "tool", "tool_call_id": id_, "content": text, **marks}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(markup)
        self.close()
        self.text = "".join(self._texts)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self._texts.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]
