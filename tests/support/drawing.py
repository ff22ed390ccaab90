"""A transcript that prints into a list."""

import re

from pepe.cli.console.drawing.transcript import Transcript
from pepe.protocol.events import Assistant, AssistantDelta

OUR_STYLE = re.compile(r"\x1b\[(?:0|(?:[12349];)*(?:[12349]|3[1256]))m")


class Page(Transcript):
    def __init__(self, width=80, colour=False):
        self.printed = []
        super().__init__(lambda: width, self.printed.append, colour)

    @property
    def text(self):
        return "\n".join(self.printed)

    @property
    def lines(self):
        return OUR_STYLE.sub("", self.text).split("\n")

    def events(self, *events):
        for event in events:
            self.event(event)
        return self

    def reply(self, text):
        return self.events(Assistant(text))

    def stream(self, text, random):
        """In pieces of any size, with a look at the tail after some. Returns the tails."""
        at, tails = 0, []
        while at < len(text):
            self.event(AssistantDelta(text[at : (at := at + random.randint(1, 12))]))
            if random.random() < 0.2:
                tails.append(self.tail(5))
        self.reply(text)
        return tails
