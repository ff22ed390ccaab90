import csv
import io
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol.errors import UsageError
from pepe.supervisor.store import ledger
from pepe.supervisor.store.ledger import Selection, Sums
from pepe.supervisor.usage import export, money, periods
from pepe.supervisor.usage.periods import Granularity
from pepe.supervisor.usage.reports import Line, Reports
from support.usage import ONE, PRICES, costing, moment

ZONES = ("UTC", "Europe/Lisbon", "Asia/Kathmandu", "America/Havana", "America/Santiago", "Pacific/Kiritimati")


def reports(rig):
    return Reports(rig.services.accounts.ledger, rig.services.file.current())


@pytest.mark.anyio
async def test_periods_follow_the_local_calendar(rig, set_clock):
    rig.script(*[costing(1)] * 4, **PRICES)
    rig.configure(timezone="America/New_York")
    for when in ("2031-01-01T04:59Z", "2031-01-01T05:00Z", "2031-11-02T05:30Z", "2031-11-02T06:30Z"):
        set_clock(when)
        await rig.run()

    def calls(granularity, limit=9):
        lines = reports(rig).by_period(Selection(), Granularity(granularity), limit)
        return [(line.labels["period"], line.sums.calls) for line in lines]

    assert calls("hour", 2) == [("2031-11-02 01:00-0500", 1), ("2031-11-02 01:00-0400", 1)]
    assert calls("day") == [("2031-11-02", 2), ("2031-01-01", 1), ("2030-12-31", 1)]
    assert calls("week") == [("2031-W44", 2), ("2031-W01", 2)]
    assert calls("month") == [("2031-11", 2), ("2031-01", 1), ("2030-12", 1)]
    assert calls("year") == [("2031", 3), ("2030", 1)]
    found = reports(rig)
    [line] = found.statement(found.select(None), periods.month_named("2030-12", found.zone))
    assert (line.labels["agent"], line.sums.billable_cost) == ("assistant", ONE)


@given(st.integers(moment("2020-01-01T00:00Z"), moment("2036-01-01T00:00Z")), st.sampled_from(ZONES))
def test_a_period_begins_where_its_label_does(at, name):
    zone = ZoneInfo(name)
    for granularity in Granularity:
        starts = periods.start_of(at, zone, granularity)
        before, first, own = (periods.label(when, zone, granularity) for when in (starts - 1, starts, at))
        assert before != first == own
    starts, ends = periods.month_of(at, zone)
    assert starts <= at < ends == periods.month_of(ends, zone)[0]


@pytest.mark.anyio
async def test_a_renamed_owner_shows_its_new_name_and_a_removed_one_is_no_namesake(rig):
    def owners():
        found = reports(rig)
        return [
            tuple(found.owners(run.calls[0].project_id, run.calls[0].agent_id)[kind] for kind in ("project", "agent"))
            for run in found.runs(Selection(), 9)
        ]

    rig.script("A", "B")
    rig.configure(projects={"acme": {"id": "p_1"}}, agents={"acme/bot": {"id": "a_1"}})
    await rig.run(agent="acme/bot")
    rig.configure(projects={"acme": None, "corp": {"id": "p_1"}}, agents={"acme/bot": None, "corp/aide": {"id": "a_1"}})
    assert owners() == [("corp", "aide")]
    rig.configure(projects={"corp": None}, agents={"corp/aide": None})
    with pytest.raises(UsageError, match="removed project of that name, use p_1"):
        reports(rig).select("acme")
    rig.configure(projects={"acme": {"id": "p_2"}}, agents={"acme/bot": {"id": "a_2"}})
    await rig.run(agent="acme/bot")
    assert owners() == [("acme", "bot"), ("acme (removed, p_1)", "bot (removed, a_1)")]
    for names in (("acme", None), ("p_1", None), (None, "acme/bot"), (None, "a_1")):
        assert len(reports(rig).runs(reports(rig).select(*names), 9)) == 1


@pytest.mark.anyio
async def test_a_projects_own_connection_follows_its_rename(rig):
    rig.configure(projects={"acme": {"id": "p_1"}})
    rig.script("A", name="acme/own", model="m")
    await rig.run(project="acme", model="own")
    rig.configure(projects={"acme": None, "corp": {"id": "p_1"}}, models={"acme/own": None})
    rig.script("B", name="corp/own", model="m")
    await rig.run(project="corp", model="own")
    lines = reports(rig).statement(reports(rig).select("corp"), (0, 2**62))
    assert {line.labels["connection"] for line in lines} == {"corp/own"}
    assert sum(line.sums.calls for line in lines) == 2


@pytest.mark.anyio
async def test_runs_are_listed_whole_and_filtered(rig, monkeypatch):
    monkeypatch.setattr(ledger, "_PAGE", 1)
    rig.script(costing(1, tool="list_dir"), costing(2), costing(4), **PRICES)
    first, second = await rig.run(source="api", session_key="s"), await rig.run()

    def costs(limit=9, **only):
        return [(run.id, run.sums.billable_cost // ONE) for run in reports(rig).runs(Selection(**only), limit)]

    assert costs() == [(second.run_id, 4), (first.run_id, 3)]
    assert costs(1) == costs(source="cli") == [(second.run_id, 4)]
    assert costs(session_key="s") == [(first.run_id, 3)]
    assert reports(rig).run(first.run_id[:8].upper(), Selection()).id == first.run_id
    for reference, problem in (("", "Several runs"), ("zz", "No model call")):
        with pytest.raises(UsageError, match=problem):
            reports(rig).run(reference, Selection())


def line_of(text):
    names = ("month", "project", "project_id", "agent", "agent_id", "connection", "model")
    return Line(dict.fromkeys(names, text), Sums(calls=1, billable_cost=1))


@pytest.mark.parametrize("sign", "=+-@＝＋－＠﹦")
@pytest.mark.parametrize("before", ["", " \t\r\n", "\u200b\ufeff", "\u3000\xa0", '"'])
def test_no_text_cell_of_the_csv_is_a_formula(sign, before):
    text = f"{before}{sign}SUM(1);{before}{sign}SUM(2)"
    _, row = csv.reader(io.StringIO(export.as_csv([line_of(text)], text)))
    assert {part[0] for cell in (*row[:7], row[-1]) for part in cell.split(";")} == {"'"}


def test_plain_text_and_amounts_reach_the_csv_as_they_are():
    [row] = csv.DictReader(io.StringIO(export.as_csv([line_of('ação, "a-1"\n\x00=b')], "EUR")))
    assert (row["model"], row["billable_cost"], row["calls"]) == ('ação, "a-1" \\x00=b', "0.000000001", "1")


def test_markdown_cells_stay_text():
    from markdown_it import MarkdownIt

    text = r"a|b \| <img src=x> [l](http://x.example) ![i](y) `c` *d* _e_ f_g ~~h~~ &amp; <http://x.example> #"
    page = export.as_markdown([line_of(f"{text}\n")], "USD", text, "2031-01", "UTC")
    inlines = [token.children for token in MarkdownIt("js-default").parse(page) if "img" in token.content]
    assert [[(part.type, part.content.count(text)) for part in parts] for parts in inlines] == [[("text", 1)]] * 4


def test_amounts_do_not_drift_and_small_ones_show():
    assert sum(money.amount_of(0.1) for _ in range(3)) == money.amount_of(0.3)
    amounts = (0, 1, 123_456_789, 12 * ONE)
    assert list(map(money.rounded, amounts)) == ["0.00", "0.000000001", "0.1235", "12.00"]
