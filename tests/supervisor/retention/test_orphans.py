import pytest

from pepe.supervisor.agents.removal import remove_agent, remove_project
from pepe.supervisor.retention.pruning import DAY, Pruned, prune
from pepe.supervisor.schedule import watches
from pepe.supervisor.store.flows import Flow, Flows
from pepe.supervisor.store.watches import Terms
from support.storage import sql

pytestmark = pytest.mark.anyio


async def give(rig, *handles):
    for agent in map(rig.services.file.current().agent, handles):
        flow = Flow(agent.name, agent.project.id, agent.id, agent.name, (), (), 0)
        await Flows(rig.services.database).save(flow, overwrite=False)
        await watches.pause(rig.services, await watches.add(rig.services, agent, Terms(agent.name, "true")))


async def pruned(rig, *, days_later=0, dry_run=False):
    sql(rig.home, f"UPDATE missed_agents SET since = since - {days_later * DAY}")
    return await prune(rig.services, rig.services.file.current().document.retention, dry_run=dry_run)


def kept(rig):
    return [len(sql(rig.home, f"SELECT * FROM {table}")) for table in ("flows", "watches", "missed_agents")]


async def test_the_flows_and_watches_of_a_removed_agent_or_project_go_after_thirty_days(rig):
    rig.configure(projects={"acme": {}}, agents={"stays": {}, "goes": {}, "acme/clerk": {}})
    await give(rig, "stays", "goes", "acme/clerk")
    remove_agent(rig.services.file, "goes")
    remove_project(rig.services.file, "acme", force=True)
    assert await pruned(rig) == await pruned(rig, days_later=29) == Pruned()
    assert await pruned(rig, days_later=2, dry_run=True) == Pruned(flows=2, watches=2)
    assert kept(rig) == [3, 3, 2]
    assert await pruned(rig) == Pruned(flows=2, watches=2)
    assert (kept(rig), sql(rig.home, "SELECT name FROM flows")) == ([1, 1, 0], [("stays",)])


async def test_an_agent_that_comes_back_keeps_its_own_and_is_counted_anew(rig):
    rig.configure(agents={"clerk": {}})
    await give(rig, "clerk")
    for name in ("clerc", "clerk", "clerc"):
        rig.home.config.write_text(rig.home.config.read_text().replace("clerc", "clerk").replace("clerk", name) + " ")
        assert await pruned(rig, days_later=31) == Pruned()
        assert kept(rig) == [1, 1, int(name == "clerc")]
