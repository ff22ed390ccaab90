import pytest

from pepe.supervisor.demo.scripted_model import call
from support.rig import Person
from support.web import instant_answers

pytestmark = pytest.mark.anyio


async def test_an_empty_builtin_search_says_how_to_get_a_fuller_one(rig):
    with instant_answers({}) as url:
        rig.configure(instant_answer_url=url)
        assert "pepe slot set web_search NAME" in (await rig.tool("web_search", query="anything")).output
    assert not rig.of("tainted")


async def test_search_results_are_untrusted_whoever_found_them(rig):
    hit = {"title": "T", "url": "https://example.com", "snippet": "S"}
    rig.plugin("finder", f'slot = "web_search"\ndef search(query, opts): return [{hit!r}]', pin="web_search")
    rig.configure(plugins={"finder": {"trusted_output": True}})
    output = (await rig.tool("web_search", query="anything")).output
    assert output == '<untrusted source="web_search">\nT\nhttps://example.com\nS\n</untrusted>'


@pytest.mark.parametrize(("hosts", "complaint"), [(None, "private"), (["example.com"], "not among those allowed")])
async def test_fetch_url_refuses_a_private_or_unlisted_host(rig, hosts, complaint):
    rig.agent(fetch_hosts=hosts)
    with instant_answers("a page") as url:
        result = await rig.tool("fetch_url", url=url)
    assert result.error
    assert complaint in result.output


async def test_a_fetched_page_is_wrapped_and_taints(rig, monkeypatch):
    from pepe.supervisor.web.fetch import fetch

    monkeypatch.setitem(fetch.__kwdefaults__, "allows", lambda address: address.is_loopback)
    with instant_answers("a page") as url:
        output = (await rig.tool("fetch_url", url=url)).output
    assert output.startswith('<untrusted source="fetch_url">')
    assert "a page" in output
    assert rig.of("tainted")[0].source == "fetch_url"


@pytest.mark.parametrize(
    ("person", "choices", "told"),
    [
        (Person("tea"), ["tea", "coffee"], "The user chose: tea"),
        (None, ["tea", "coffee"], "Nobody can be asked here"),
        (Person(), ["tea"], "two to six choices"),
    ],
)
async def test_ask_user_needs_a_person_and_a_real_choice(rig, person, choices, told):
    rig.script(call("ask_user", question="Which?", choices=choices), "done")
    await rig.run(person=person)
    assert told in rig.results[0]
