import csv

import pytest

from support.usage import costing, ledger


@pytest.mark.slow
def test_from_prices_to_caps_to_a_statement(pepe, scripted):
    projects = {"acme": {"budget": 3, "markup": 1.5, "message_limit": 1}}
    scripted(costing(1), costing(1), projects=projects, timezone="Europe/Lisbon", currency="EUR")
    pepe("model", "add", "main", "--model", "=ação()", "--input-price", "1", "--output-price", "1.0")
    pepe("run", "hi", "--project", "acme", "--as-customer")
    assert "reset-messages acme" in pepe("run", "hi", "--project", "acme", "--as-customer", status=1).stderr
    pepe("model", "test", "--project", "acme")
    assert ledger(pepe.home, "purpose") == [("turn",), ("test",)]

    shown = pepe.json("usage", "--all")
    assert [(line["project"], line["list_cost"], line["billable_cost"]) for line in shown["periods"]] == [
        ("acme", 2, 3)
    ]
    assert [(cap["tier"], cap["spent"], cap["messages"]) for cap in shown["caps"]] == [("normal", 0, 0), ("dead", 3, 1)]
    assert "It was 3.00 EUR" in pepe("project", "reset-budget", "acme").stderr
    assert "It was 1." in pepe("project", "reset-messages", "acme").stderr
    table = [line.split() for line in pepe("usage", "--project", "acme").stdout.splitlines()]
    assert (table[1][-2:], table[-1][:6]) == (["2.00", "3.00"], ["acme", "normal", "0.00", "3.00", "0", "1"])

    [run] = pepe.json("usage", "runs", "--project", "acme", "--agent", "assistant")["runs"]
    assert pepe("usage", "runs", run["id"]).stdout.splitlines()[-1].split()[2:5] == ["turn", "main", "=ação()"]
    pepe("usage", "export", "--project", "acme", "--output", "acme.csv")
    assert (pepe.folder / "acme.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = csv.DictReader((pepe.folder / "acme.csv").read_text("utf-8-sig").splitlines())
    assert [(row["agent"], row["model"], row["billable_cost"]) for row in rows] == [
        ("", "'=ação()", "1.50"),
        ("assistant", "'=ação()", "1.50"),
    ]


def test_prices_and_redaction_are_set_shown_and_removed(pepe, scripted):
    scripted()
    pepe("model", "add", "main", "--input-price", "0.25", "--output-price", "0", "--require-redaction")
    assert "0.25/-/0.00" in (table := pepe("model", "list").stdout)
    assert "requires redaction" in table
    assert pepe("usage", "prices").stdout.splitlines()[1].split() == ["main", "scripted", "0.25", "0.25", "0.00"]
    pepe("model", "add", "main", "--input-price", "none", "--no-require-redaction")
    entry = pepe.config["models"]["main"]
    assert ("input_price" in entry, entry["output_price"], entry["require_redaction"]) == (False, 0, False)


def test_bad_usage_names_its_cause_and_changes_nothing(pepe, scripted):
    scripted(projects={"acme": {}})
    before = pepe.config
    (pepe.folder / "link.md").symlink_to(pepe.home.config)
    for words, said in {
        "model add main --input-price 0,25": "is not a price",
        "usage --project acne": "Did you mean 'acme'",
        "usage --project acme export": "after the word export",
        "usage export --month 2031-13": "is not a month",
        "usage export --output link.md": "Name a plain file",
    }.items():
        assert said in pepe(*words.split(), status=2).stderr
    assert pepe.config == before
