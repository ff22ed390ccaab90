"""Small graphs for the tests of runs."""

from pepe.supervisor.delivery import results, targets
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


def channel(monkeypatch, send, provider="telegram"):
    """In place of the outbox, `send(text)` is awaited. tests/supervisor/delivery has the real way to a chat."""
    real, obstacle = results._through_the_outbox, targets.obstacle

    async def sending(services, agent, target, result, *how):
        if not target.startswith(provider):
            return await real(services, agent, target, result, *how)
        await send(result.text)
        return results.Standing(results.Fate.DELIVERED)

    monkeypatch.setattr(results, "_through_the_outbox", sending)
    monkeypatch.setattr(
        targets, "obstacle", lambda *given, **how: None if given[2].startswith(provider) else obstacle(*given, **how)
    )


def inbox(monkeypatch):
    texts = []

    async def send(text):
        texts.append(text)

    channel(monkeypatch, send)
    return texts
