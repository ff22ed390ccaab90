import random
import re
from types import SimpleNamespace

import pytest

from pepe.protocol.events import ignore
from pepe.protocol.messages import NOTE
from pepe.supervisor.models.errors import ModelError
from pepe.supervisor.slots.exchanges import note
from pepe.supervisor.slots.rolling import Micro, at_once, on_request
from pepe.supervisor.slots.summary import Ask

pytestmark = pytest.mark.anyio

ROOM, CAPACITY = 1200, 2000
PROMPT = {"role": "system", "content": "The prompt"}


def marks(messages):
    return [int(number) for message in messages for number in re.findall(r"#(\d+)#", message["content"])]


class Talk:
    """Each message has a numbered mark, and a summary is the marks that it was given, so a loss or a repeat shows."""

    def __init__(self, seed):
        self.random, self.messages, self.folds = random.Random(seed), [], 0
        self.ask = Ask(self._summarise, lambda message: message)

    async def _summarise(self, asked, size):
        if self.random.random() < 0.1:
            raise ModelError("main", "it is down")
        self.folds += 1
        return SimpleNamespace(text="".join(f"#{mark}#" for mark in dict.fromkeys(marks(asked))))

    def say(self, role, **fields):
        content = f"#{len(self.messages)}#" + "x" * self.random.choice([5, 5, 200, 200, 900, 3000])
        self.messages.append({"role": role, "content": content, **fields})
        return self.messages[-1]

    def step(self):
        ids = [f"{len(self.messages)}-{at}" for at in range(self.random.randint(1, 3))]
        calls = [{"id": id_, "function": {"name": "tool", "arguments": "{}"}} for id_ in ids]
        return [self.say("assistant", tool_calls=calls), *(self.say("tool", tool_call_id=id_) for id_ in ids)]

    def check(self, sent, request, newest):
        assert sent[0] == PROMPT
        assert set(marks(sent)) == set(range(len(self.messages)))
        said = [message for message in sent[1:] if not message.get(NOTE)]
        assert request in said
        assert said[-len(newest) :] == newest
        # The first may be a request that stayed while the steps after it were folded.
        rest = said[said[0]["role"] == "user" :]
        assert rest == self.messages[len(self.messages) - len(rest) :]
        calls = [call["id"] for message in said for call in message.get("tool_calls", ())]
        assert calls == [message["tool_call_id"] for message in said if message["role"] == "tool"]


@pytest.mark.parametrize("micro", [True, False])
async def test_nothing_is_lost_no_call_is_parted_and_the_request_and_newest_step_are_sent(micro):
    for seed in range(40):
        talk, kept = Talk(seed), [PROMPT]
        for _ in range(12):
            newest = [request := talk.say("user")]
            context, turn, began = [*kept, request], Micro(), len(talk.messages) - 1
            for steps_left in reversed(range(talk.random.choice([1, 1, 2, 6]))):
                if micro:
                    context = await turn.fit(talk.ask, context, ROOM, CAPACITY, ignore)
                else:
                    context = await talk.random.choice([at_once, on_request])(talk.ask, context, ROOM, ignore)
                talk.check(context, request, newest)
                if steps_left:
                    newest = talk.step()
                    context = [*context, *newest, *[note("A note")] * (talk.random.random() < 0.3)]
            context.append(talk.say("assistant"))
            if talk.random.random() < 0.1:  # The turn is undone.
                del talk.messages[began:]
            else:
                kept = context
        assert talk.folds
