import asyncio
import itertools
import json
import os

import pytest

from pepe.supervisor.store import ledger
from pepe.supervisor.usage import money, periods
from support.dashboard import HOSTILE
from support.usage import ONE, PRICES, costing, moment, standing

pytestmark = pytest.mark.anyio


@pytest.fixture
def at(monkeypatch):
    return lambda text: monkeypatch.setattr(periods, "now", itertools.count(moment(text)).__next__)


async def spent(rig, when, amount, project_id=None, **fields):
    """A row as a call would leave it."""
    project_id = project_id or rig.services.file.current().project().id
    usual = {"model": "m", "estimated": False, "priced": True, "list_cost": amount, "billable_cost": amount}
    origin = {"agent_id": None, "connection": "main", "purpose": "turn", "run_id": "r", "source": "cli"}
    tokens = {"session_key": None, "input_tokens": 1, "cached_tokens": 0, "output_tokens": 1}
    entry = ledger.Entry(os.urandom(8).hex(), moment(when), project_id, **origin, **tokens, **usual | fields)
    await rig.services.database.submit(lambda tx: ledger.insert(tx, entry, "old", None))


def of_default(rig):
    return f"usage?project={rig.services.file.current().project().id}"


@pytest.mark.slow
async def test_the_figures_and_the_downloads_are_the_command_lines(rig, panel, pepe, at):
    rig.script(costing(1), costing(2), costing(0.25), costing(4), **PRICES)
    rig.configure(timezone="America/New_York", currency="EUR", projects={"default": {"markup": 1.5, "budget": 50}})
    # The month begins at 04:00 UTC, and its second day has 25 hours.
    for when in ("2025-11-01T03:59Z", "2025-11-01T04:00Z", "2025-11-03T04:59Z", "2025-11-03T05:00Z"):
        at(when)
        await rig.run()
    said = json.loads((await asyncio.to_thread(pepe, "usage", "--granularity=day", "--json")).stdout)["periods"]
    assert [line["period"] for line in said] == ["2025-11-03", "2025-11-02", "2025-11-01", "2025-10-31"]
    for path in ("usage?month=2025-11", f"{of_default(rig)}&month=2025-11"):
        page, running = await panel.open(path), 0
        assert "Billable, EUR 9.375" in page.text
        assert "2025-10-31" not in page.text
        for line in reversed(said[:3]):
            running += (cost := money.amount_of(line["billable_cost"]))
            assert f"{line['period']} 1 {money.rounded(cost)} {money.rounded(running)}" in page.text
    for link, name in zip([link for link in page.links if "/export" in link], ("s.csv", "s.md"), strict=True):
        await asyncio.to_thread(pepe, "usage", "export", "--month=2025-11", f"--output={name}")
        response = await panel.client.get(link)
        assert response.content == (pepe.folder / name).read_bytes()
        assert response.headers["content-disposition"] == f'attachment; filename="usage-default-2025-11{name[1:]}"'


async def test_the_plot_meets_the_budget_line_and_a_reset_starts_it_anew(rig, panel, at):
    rig.script(costing(1), costing(3), costing(0.5), **PRICES)
    rig.configure(projects={"default": {"budget": 4, "message_limit": 2}})
    for when in ("2031-04-02T10:00Z", "2031-04-15T10:00Z"):
        at(when)
        await rig.run()
    config = rig.services.file.current()
    page = await panel.open(of_default(rig))
    assert "dead: turns stop 4.00 of 4.00" in page.text
    (dot,) = [given for tag, given in page.tags if tag == "circle"]
    (cap,) = [given for tag, given in page.tags if tag == "line" and given["class"] == "cap"]
    assert (dot["cx"], dot["cy"]) == ("50.0%", cap["y1"])
    assert [given["height"] for _, given in page.tags if given.get("class") == "series0"] == ["33.333%", "100.0%"]
    page = await panel.submit(page, "reset/budget")
    assert "counts from zero again. It was 4.00 USD." in page.text
    await rig.run()
    await rig.services.accounts.admit(config, config.agent(None), from_customer=True, run_id="r")
    page = await panel.open(of_default(rig))
    assert "normal 0.50 of 4.00 Since the reset of 2031-04-15" in page.text
    assert "2031-04-15 2 3.50 0.50" in page.text
    assert "Customer messages 1 of 2" in page.text
    await panel.submit(page, "reset/message_limit")
    assert (standing(rig).spent.amount, standing(rig).messages.amount) == (ONE // 2, 0)


async def test_doubtful_calls_are_flagged_and_a_removed_project_keeps_its_page(rig, panel, at):
    at("2031-04-20T10:00Z")
    await spent(rig, "2031-04-02T10:00Z", 0, "gone", priced=False, model=HOSTILE)
    await spent(rig, "2031-04-02T11:00Z", ONE, "gone", estimated=True)
    page = await panel.open("usage")
    assert "old (removed, gone) 1 unpriced 1 estimated 2 1.00" in page.text
    assert "so that the amount is too low: 1 of 2." in page.text
    page = await panel.open("usage?project=gone")
    assert HOSTILE in page.text
    assert not [key for key in page.forms if "reset" in key]


async def test_only_a_day_that_has_new_calls_is_summed_again(rig, panel, at, monkeypatch):
    at("2031-04-20T10:00Z")
    for day in (1, 2, 3):
        await spent(rig, f"2031-04-0{day}T10:00Z", ONE)
    rig.configure(projects={"default": {"budget": 9}})
    assert "3.00 of 9.00" in (await panel.open("usage")).text
    await spent(rig, "2031-04-02T09:00Z", ONE)
    asked, sums = [], ledger.Ledger.sums
    monkeypatch.setattr(ledger.Ledger, "sums", lambda *given: asked.append(given[2]) or sums(*given))
    assert "Billable, USD 4.00" in (await panel.open("usage")).text
    assert asked == [moment("2031-04-02T00:00Z")]


async def test_many_projects_are_paged_and_all_are_in_the_plot(rig, panel, at):
    at("2031-04-20T10:00Z")
    for number in range(1, 61):
        await spent(rig, "2031-04-02T10:00Z", number * ONE, f"p{number}")
    page = await panel.open("usage")
    assert "56 others" in page.text
    assert "2031-04-02 60 1830.00 1830.00" in page.text
    assert "p10)" not in page.text
    assert "p10)" in (await panel.open("usage?page=2")).text


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("usage", 200, "No model calls in"),
        ("usage?month=2999-12&project=default", 200, "No model calls in 2999-12"),
        ("usage?month=soon", 400, "is not a month"),
        ("usage?project=nobody", 404, "There is no project"),
        ("usage/export?format=csv", 400, "needs a project"),
    ],
)
async def test_what_is_empty_or_wrong_is_explained(panel, path, status, said):
    page = await panel.open(path)
    assert page.status == status
    assert said in page.text
