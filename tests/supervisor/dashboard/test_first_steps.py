"""What a new operator is told, across the pages."""

import pytest
from playwright.async_api import expect

from pepe.supervisor.schedule import jobs
from pepe.supervisor.store.schedules import Schedules, Work

pytestmark = pytest.mark.anyio


async def test_a_home_without_a_model_leads_to_adding_one(rig, panel):
    paths = ("", "chat", "agents", "schedules")
    for path in paths:
        assert "/dashboard/models/new" in (await panel.open(path)).links
    assert "No model yet" in (await panel.open()).text
    rig.script()
    for path in paths:
        assert "/dashboard/models/new" not in (await panel.open(path)).links
    assert "No recent failures" in (await panel.open()).text


async def test_a_first_agent_named_as_advised_keeps_the_stand_ins_schedules(rig, panel):
    job = await jobs.add(rig.services, rig.services.file.current().agent(), Work("prompt", "go"), "0 8 29 2 *")
    page = await panel.open("agents/new")
    assert "Name it assistant to keep" in page.text
    assert "Added the agent assistant" in (await panel.submit(page, "agent", name="assistant")).text
    assert jobs.agent_of(rig.services.file.current(), job).key == "assistant"
    assert "stand-in" not in (await panel.open("agents/new")).text


async def test_projects_and_usage_write_a_budget_alike(rig, panel):
    with rig.services.file.edit() as draft:
        draft.section("projects", "acme")["budget"] = 1200.005
    for path in ("projects", "usage"):
        assert "0.00 of 1200.005" in (await panel.open(path)).text


async def test_many_agents_are_offered_as_scopes_by_project(rig, panel):
    with rig.services.file.edit() as draft:
        draft.section("projects", "acme")
        for name in ("acme/lone", *(f"a{number}" for number in range(101))):
            draft.section("agents", name)
    acme = rig.services.file.current().project("acme")
    assert 'value="agent:' not in (await panel.open()).html
    page = await panel.open(f"?scope=project:{acme.id}")
    assert page.html.count('value="agent:') == 1
    assert "Agent acme/lone" in page.text


@pytest.mark.slow
async def test_a_schedules_times_show_before_it_is_saved(rig, tab):
    await tab.goto("schedules/new")
    assert await tab.title() == "New schedule · Pepe"
    await tab.get_by_label("When").fill("0 8 30 2 *")
    await expect(tab.locator("#foreseen")).to_contain_text("is no schedule")
    await tab.get_by_label("When").fill("0 8 29 2 *")
    await tab.get_by_label("Time zone").fill("Asia/Tokyo")
    await expect(tab.locator("#foreseen")).to_contain_text("JST")
    assert (await tab.locator("#foreseen").inner_text()).count("02-29 08:00 JST") == 3
    assert Schedules(rig.services.database).jobs() == []
