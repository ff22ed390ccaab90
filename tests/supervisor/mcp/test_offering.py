import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.protocol.tools import checked_spec, is_listed
from pepe.supervisor.mcp.denials import advice
from pepe.supervisor.mcp.offering import offer
from pepe.supervisor.mcp.results import as_text
from pepe.supervisor.mcp.schemas import mended

TEXT, EMPTY = {"type": "string"}, {"type": "object"}
ANYTHING = mended({"properties": {"a": {}}})["properties"]["a"]
DEFINITIONS = {"text": TEXT, "node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"type": "array"}, {"type": "array", "items": ANYTHING}),
        ({"items": TEXT}, {"type": "array", "items": TEXT}),
        ({"const": 1}, {"type": "integer", "enum": [1]}),
        ({"type": ["string", "null"], "description": "d"}, {"description": "d", "anyOf": [TEXT, {"type": "null"}]}),
        ({"oneOf": [TEXT, EMPTY]}, {"anyOf": [TEXT, EMPTY]}),
        ({"allOf": [{"$ref": "#/$defs/text"}], "description": "d"}, {**TEXT, "description": "d"}),
        ({"$ref": "#/$defs/node"}, {"type": "object", "properties": {"next": EMPTY}}),
        ({"properties": {"$ref": TEXT}, "required": ["gone"]}, {"type": "object", "properties": {"$ref": TEXT}}),
    ],
)
def test_a_schema_is_mended(written, expected):
    schema = {"$schema": "draft", "$defs": DEFINITIONS, "properties": {"a": written}, "required": ["a"]}
    assert mended(schema) == {"type": "object", "properties": {"a": expected}, "required": ["a"]}


def test_a_tool_that_cannot_be_mended_is_off_alone():
    doubling = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    huge = {"$defs": {**doubling, "40": TEXT}, "properties": {"a": {"$ref": "#/$defs/0"}}}
    offers, _ = offer("s", [("huge", "", huge), ("odd", "", {"properties": 1}), ("fine", "", {}), ("fine", "", {})])
    assert [tool.name for tool in offers.tools] == ["mcp__s__fine"]
    assert [problem.split()[2] for problem in offers.problems] == ["huge", "odd", "fine"]


KEYS = st.sampled_from(["type", "properties", "items", "anyOf", "allOf", "$ref", "enum", "required", "const", "a"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, "#", "#/properties/a", "array", "object", "string"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.mark.slow
@given(VALUES)
def test_any_schema_gives_an_acceptable_tool_or_a_problem(value):
    offers, _ = offer("s", [("tool", "", {"properties": {"a": value}})])
    assert len([checked_spec(vars(tool)) for tool in offers.tools]) + len(offers.problems) == 1


def test_odd_names_are_mended_without_taking_those_of_others():
    theirs = ["a.b", "a_b", "c/d", "x" * 70, "x" * 71]
    _, names = offer("s", [(name, "", {}) for name in theirs])
    assert list(names.values()) == theirs
    assert (names["mcp__s__a_b"], names["mcp__s__c_d"]) == ("a_b", "c/d")


def test_tools_past_the_limit_are_off():
    offers, _ = offer("s", [(f"t{number}", "", {}) for number in range(130)])
    assert (len(offers.tools), offers.problems) == (128, ("its last 2 tools are off: the limit is 128",))


def test_a_wildcard_covers_one_server():
    assert is_listed("mcp__a__b__c", ["mcp__a__*"])
    assert not is_listed("mcp__ab__c", ["mcp__a__*", "mcp__*"])
    assert not is_listed("a__b", ["mcp__a__*"])


def test_what_is_not_text_is_described():
    content = [
        {"type": "audio", "mimeType": "audio/wav", "data": "YQ=="},
        {"type": "resource", "resource": {"uri": "note:1", "text": "Hello"}},
        {"type": "resource", "resource": {"uri": "note:2", "blob": "YWJj"}},
        {"type": "resource_link", "uri": "note:3", "name": "third"},
    ]
    assert as_text({"content": content, "structuredContent": {"n": 1}}).splitlines() == [
        "[audio: audio/wav, 1 bytes, not shown]",
        "[resource note:1]",
        "Hello",
        "[resource note:2: binary, 3 bytes, not shown]",
        "[link to note:3, third]",
        '{"n": 1}',
    ]


@pytest.mark.parametrize(
    ("said", "grant"),
    [("Error: getaddrinfo EAI_AGAIN example.com", "sockets"), ("Error: spawn EPERM", "exec")],
)
def test_a_grant_is_suggested_only_while_it_is_lacking(said, grant):
    assert f"--{grant}" in advice(said, [])
    assert f"--{grant}" not in advice(said, [grant])
