"""Replies for a test of the live console to script, and readings of what the model was sent."""

import threading

from pepe.supervisor.demo.scripted_model import Raw, call, chunk, sse
from support.rig import untimed


class Held:
    """A reply that stops after its first words until it is released."""

    def __init__(self, *rest):
        self._released = threading.Event()
        self.release = self._released.set
        self.step = Raw(self._chunks(rest))

    def _chunks(self, rest):
        yield from sse(chunk(content="Let me see"))
        self._released.wait(60)
        yield from sse(*(chunk(**delta) for delta in rest), chunk("stop"), "[DONE]")


def calling(name, **arguments):
    function = {"name": name, "arguments": call(name, **arguments).arguments}
    return {"tool_calls": [{"index": 0, "id": "held", "type": "function", "function": function}]}


def hanging():
    return Raw(sse(chunk(content="Let me see")), then="hang")


def echo(body):
    return f"Reply {len(yours(body))}."


def yours(body):
    return [untimed(message["content"]) for message in body["messages"] if message["role"] == "user"]


def results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def idle(console):
    console.until(lambda: "Esc aborts" not in console.screen and console.editor is not None)
