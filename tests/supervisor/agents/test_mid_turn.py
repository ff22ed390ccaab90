import os

import pytest

from pepe.supervisor.agents import add_project, remove_agent, rename_agent, rename_project
from pepe.supervisor.config.agents import save_agent
from pepe.supervisor.demo.scripted_model import call

pytestmark = pytest.mark.anyio


async def run_across(rig, change):
    """Write before and after `change`, which is followed by a namesake's arrival."""
    rig.configure(projects={"acme": {}}, agents={"acme/bot": {}})

    def meanwhile(body):
        change(rig.services.file)
        save_agent(rig.services.file, "acme/bot", {}, all_tools=[])
        rig.home.make(rig.home.workspace("acme", "bot"))
        return call("write_file", path="workspace/by_tool", content="x")

    before = call("write_file", path="before", content="x"), call("bash", command="true")
    rig.script(*before, meanwhile, call("bash", command='touch by_shell "$PEPE_WORKSPACE/by_variable"'), "Done.")
    await rig.run(agent="acme/bot", allow=["bash", "write_file"])
    assert os.listdir(rig.home.workspace("acme", "bot")) == []


@pytest.mark.parametrize(
    ("change", "now"),
    [
        (lambda file: rename_agent(file, "acme/bot", "scout"), ("acme", "scout")),
        (lambda file: (rename_project(file, "acme", "beta"), add_project(file, "acme")), ("beta", "bot")),
    ],
)
async def test_a_turn_goes_on_in_the_moved_workspace(rig, change, now):
    await run_across(rig, change)
    assert sorted(os.listdir(rig.home.workspace(*now))) == ["before", "by_shell", "by_tool", "by_variable"]


async def test_a_removed_agents_turn_reaches_no_folder(rig):
    await run_across(rig, lambda file: remove_agent(file, "acme/bot"))
    assert ["has been removed" in result for result in rig.results] == [False, False, True, True]


@pytest.mark.slow
@pytest.mark.docker
async def test_a_warm_container_does_not_serve_the_old_path(rig, docker_image):
    rig.configure(sandbox={"backend": "docker", "image": docker_image})
    await run_across(rig, lambda file: rename_agent(file, "acme/bot", "scout"))
    assert sorted(os.listdir(rig.home.workspace("acme", "scout"))) == ["before", "by_shell", "by_tool", "by_variable"]
