import datetime
import json
import uuid
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Field

from pepe.protocol.description import Description
from pepe.protocol.events import OBSERVABLE
from pepe.protocol.signature import Signature
from pepe.protocol.tools import ToolSpec
from pepe.supervisor.checks.samples import sample, sample_event


@dataclass
class Point:
    x: float
    tags: list[str]


@pytest.mark.parametrize(
    "annotation",
    [
        bool,
        int | None,
        list[Point],
        dict[str, int],
        tuple[int, int],
        Literal["north", "south"],
        datetime.date,
        datetime.datetime,
        uuid.UUID,
        Annotated[int, Field(gt=5, le=6)],
        Annotated[int, Field(lt=0)],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[str, Field(min_length=9)],
        Annotated[str, Field(max_length=2)],
        Annotated[str, Field(pattern="^[0-9]+$", examples=["42"])],
    ],
)
def test_made_up_arguments_fit_the_tool(annotation):
    def tool(value: annotation, optional: int = 3): ...

    signature = Signature(tool)
    assert signature.bind(sample("tool:tool", Description(tools=(signature.spec,)))).keys() == {"value"}


def test_a_schema_cannot_ask_for_a_huge_value():
    schema = {"type": "string", "minLength": 10**12, "maxLength": "many"}
    for _ in range(30):
        schema = {"type": "array", "items": schema, "minItems": 10**9}
    tool = ToolSpec("tool", "", {"type": "object", "properties": {"value": schema}, "required": ["value"]})
    assert len(json.dumps(sample("tool:tool", Description(tools=(tool,))))) < 2_000_000


def test_every_field_of_every_event_is_made_up():
    assert not [name for name in OBSERVABLE if None in sample_event(name).values()]
