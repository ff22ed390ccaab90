import json
from urllib.parse import parse_qs, urlsplit

import pytest

from pepe.protocol.errors import ToolError
from pepe.supervisor.web.duckduckgo import search

pytestmark = pytest.mark.anyio

REPLY = {
    "Heading": "Tea",
    "Answer": "",
    "AbstractText": "A drink.",
    "AbstractURL": "https://wiki.test/Tea",
    "Definition": "A drink.",
    "Results": [{"Text": "Official site", "FirstURL": "https://tea.test"}],
    "RelatedTopics": [
        {"Name": "Kinds", "Topics": [{"Text": "Thé vert", "FirstURL": "https://ddg.test/Green"}]},
        {"Text": "Coffee", "FirstURL": "https://ddg.test/Coffee"},
    ],
}


def answering(site, reply, status=200):
    return site.add("/", json.dumps(reply).encode(), status, content_type="application/x-javascript")


@pytest.mark.parametrize("status", [200, 202])
async def test_the_abstract_comes_first_then_results_and_nested_topics(site, status):
    endpoint = answering(site, REPLY, status)
    hits = await search("tea", 10, endpoint=endpoint)
    assert hits[0] == {"title": "Tea", "url": "https://wiki.test/Tea", "snippet": "A drink."}
    assert [hit["snippet"] for hit in hits[1:]] == ["Official site", "Thé vert", "Coffee"]
    assert await search("tea", 2, endpoint=endpoint) == hits[:2]


async def test_the_query_arrives_whole(site):
    await search(" !w c++ & thé\n", 5, endpoint=answering(site, {}))
    sent = parse_qs(urlsplit(site.requests[0].path).query)
    assert (sent["q"], sent["format"], sent["no_redirect"]) == (["!w c++ & thé"], ["json"], ["1"])


@pytest.mark.parametrize(
    ("reply", "snippets"),
    [
        ({"Answer": 42}, ["42"]),
        ({"Answer": {"from": "calculator", "result": "4"}}, ["4"]),
        ({"Answer": {"from": "calculator", "result": ""}}, []),
        ({"AbstractText": None, "Results": "", "RelatedTopics": [None, 3, {"Topics": {}}, {"Text": []}]}, []),
        ({"AbstractText": "a\ud800"}, ["a\ufffd"]),
    ],
)
async def test_odd_fields_are_read_leniently(site, reply, snippets):
    assert [hit["snippet"] for hit in await search("q", 5, endpoint=answering(site, reply))] == snippets


async def test_an_empty_body_is_no_hits(site):
    assert await search("q", 5, endpoint=site.add("/")) == []


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (202, b"", "limiting requests"),
        (202, b"<html>injected", "limiting requests"),
        (200, b"<html>injected", "not the JSON"),
        (200, b"[" * 100_000, "not the JSON"),
        (302, b"", "status 302"),
        (503, b"injected", "status 503"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_failure_is_told_without_the_servers_words(site, status, body, cause):
    with pytest.raises(ToolError, match=cause) as caught:
        await search("q", 5, endpoint=site.add("/", body, status, "injected", location="/injected"))
    assert "injected" not in str(caught.value)


@pytest.mark.parametrize("query", [" ", "x" * 501], ids=["empty", "long"])
async def test_a_useless_query_is_not_sent(site, query):
    with pytest.raises(ToolError, match="The query"):
        await search(query, 5, endpoint=site.url)
    assert site.requests == []
