import pytest

from pepe.supervisor.graphs import verdicts
from pepe.supervisor.graphs.templates import TemplateError, built_in, render, render_arguments


def test_every_form_is_filled_in_one_pass():
    text = """{{a}} {{ b? }} {{c|default:"x \\"}}"}} {{'{{'}}a}} {"k":{"n":{{a}}}} {{.Go}}"""
    assert render(text, {"a": "{{z}}", "z": "!"}) == ('{{z}} (none yet) x "}} {{a}} {"k":{"n":{{z}}}} {{.Go}}', {"a"})


@pytest.mark.parametrize(("text", "cause"), [("{{b}}", "no value"), ("{{a.b}}", "none of"), ("{{a}}" * 3, "over")])
def test_a_template_that_cannot_be_filled_says_why(text, cause):
    with pytest.raises(TemplateError, match=cause):
        render(text, {"a": "x" * 1_000_000})


@pytest.mark.anyio
async def test_the_date_is_that_of_the_configured_zone(rig):
    rig.configure(timezone="America/Sao_Paulo")
    assert built_in(rig.services.file.current(), "grun_1", 0) == {"date": "1969-12-31", "run_id": "grun_1"}


def test_a_value_in_an_address_is_encoded():
    args, used = render_arguments("fetch_url", {"url": "https://example.com/a?q={{v}}", "raw": True}, {"v": "a&b/ #"})
    assert (args, used) == ({"url": "https://example.com/a?q=a%26b%2F%20%23", "raw": True}, {"v"})


@pytest.mark.parametrize(
    ("name", "template", "value"),
    [
        ("url", "https://example.com{{v}}", "/a"),
        ("url", "https://{{v}}.example.com/", "a"),
        ("url", "https://example.com/a/{{v}}/b", ".."),
        ("path", "reports/{{v}}.md", "../SOUL"),
        ("path", "reports/.{{v}}/a", "."),
        ("path", "{{v}}", "/etc/a"),
        ("path", "{{v}}.md", "shared/a"),
    ],
)
def test_a_value_cannot_change_the_host_or_leave_the_folder(name, template, value):
    with pytest.raises(TemplateError):
        render_arguments("any", {name: template}, {"v": value})


@pytest.mark.parametrize("reply", ["**PASS**", "Pass.", "Verdict: pass", "It could fail.\r\n**Verdict:** `pass`\n\n"])
def test_a_verdict_is_read_through_its_dressing(reply):
    assert verdicts.read(reply, ["pass", "fail"]) == "pass"


@pytest.mark.parametrize("reply", ["", "not pass", "pass or fail", "pass/fail", "- fail\n- pass", "~~pass~~", "bypass"])
def test_doubt_is_no_verdict(reply):
    assert verdicts.read(reply, ["pass", "fail"]) is None
