"""Small graphs for the tests of runs."""

from dataclasses import replace

from pepe.supervisor.delivery import targets
from pepe.supervisor.graphs import library, runs
from support.rig import untimed

TARGET = "telegram:1"


def node(id_, type_, next_=None, **fields):
    return {"id": id_, "type": type_, **({"next": next_} if next_ else {}), **fields}


def bash(id_, command, next_=None):
    return node(id_, "tool", next_, tool="bash", args={"command": command})


async def imported(rig, *nodes, outside=(), **fields):
    data = {"name": "work", "agent": "assistant", "entry": nodes[0]["id"], "nodes": list(nodes), **fields}
    return (await library.import_graph(rig.services, data, overwrite=True, outside=outside)).stored


async def started(rig, *nodes, input_="", **terms):
    graph = await imported(rig, *nodes)
    return await runs.start(rig.services, graph, input_, runs.Terms(**terms), emit=rig.events.append)


def path(rig, run):
    return [step.node for step in runs.history(rig.services, run.id)]


def prompts(model):
    return [untimed(body["messages"][1]["content"]) for body in model.requests]


def channel(monkeypatch, send):
    """Gives TARGET a channel, which awaits `send(text)`."""
    made = targets.Channel(lambda *_: True, lambda services, agent, address, text: send(text))
    monkeypatch.setitem(targets.PROVIDERS, "telegram", replace(targets.PROVIDERS["telegram"], channel=made))


def inbox(monkeypatch):
    texts = []

    async def send(text):
        texts.append(text)

    channel(monkeypatch, send)
    return texts
