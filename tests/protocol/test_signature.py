import dataclasses
import datetime
import json
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pydantic
import pytest

from pepe.protocol.signature import BadArguments, JsonObject, Signature
from pepe.protocol.tools import checked_spec


def copy(ctx, from_: str, times: int = 1, tags: list[str] | None = None, loud: Annotated[bool, "Shout."] = False):
    """Copy a thing.

    Args:
        from_: Where it is,
            in two lines.
    """


def test_the_schema_comes_from_the_signature_and_docstring():
    spec = Signature(copy).spec
    assert (spec.name, spec.description) == ("copy", "Copy a thing.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "from": {"type": "string", "description": "Where it is, in two lines."},
            "times": {"type": "integer"},
            "tags": {"type": "array", "items": {"type": "string"}},
            "loud": {"type": "boolean", "description": "Shout."},
        },
        "required": ["from"],
    }


def test_a_plugins_optional_object_can_be_null_in_its_schema():
    def tag(labels: dict[str, Any] | None):
        """Tag a thing."""

    choices = Signature(tag).spec.parameters["properties"]["labels"]["anyOf"]
    assert [choice["type"] for choice in choices] == ["object", "null"]


def test_arguments_as_small_models_write_them_are_understood():
    given = {"from": "1", "times": "3.0", "tags": '["a"]', "loud": None}
    assert Signature(copy).bind(given) == {"from_": "1", "times": 3, "tags": ["a"]}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "'from' is required"),
        ({"from": ["x"]}, "'from' must be of type string"),
        ({"from": "x", "times": True}, "'times' must be of type integer"),
        ({"from": "x", "times": 1.5}, "'times' must be of type integer"),
        ({"from": "x", "tags": [1]}, "'tags' must be of type string"),
        ({"from": "x", "time": 1}, "Did you mean 'times'"),
        ({"from": "x", "ctx": 1}, "There is no parameter 'ctx'"),
    ],
)
def test_bad_arguments_are_named_with_what_the_tool_takes(arguments, complaint):
    with pytest.raises(BadArguments, match=complaint) as caught:
        Signature(copy).bind(arguments)
    assert "copy takes: from, times (optional)" in str(caught.value)


class Point(TypedDict):
    x: int
    label: NotRequired[str]


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


class Book(pydantic.BaseModel):
    title: str


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (Literal["a", "b"], "a", "a"),
        (list[Point] | None, [{"x": 1}], [{"x": 1}]),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (Book, {"title": "t"}, Book(title="t")),
        (tuple[int, str], [1, "a"], (1, "a")),
        (dict[str, float], {"a": 1}, {"a": 1.0}),
        (list[dict[str, Any]] | None, [{"a": [1]}], [{"a": [1]}]),
        (list[dict[str, Any] | None], [None], [None]),
        (list[JsonObject] | None, ['{"a": 1}', {}], [{"a": 1}, {}]),
        (list, [1], [1]),
        (Any, 5, 5),
        (int | str, "a", "a"),
        (datetime.date, "2030-01-02", datetime.date(2030, 1, 2)),
    ],
)
def test_any_json_able_type_gets_a_schema_that_strict_providers_take(annotation, sent, received):
    def tool(value: annotation):
        pass

    signature = Signature(tool)
    assert "$ref" not in json.dumps(checked_spec(vars(signature.spec)).parameters)
    assert signature.bind({"value": sent}) == {"value": received}
