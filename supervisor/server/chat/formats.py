"""`response_format`. An agent may need tools first, so JSON is asked for in words, and its answer is checked."""

import json
import re
from typing import Any

from pepe.supervisor.server.chat.messages import invalid
from pepe.supervisor.server.json_body import object_of
from pepe.supervisor.server.refusal import Refusal

FORMATS = ("text", "json_object", "json_schema")

_AS_JSON = "A program reads your final answer, so that must be one JSON object and nothing else."
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def instruction_for(form: Any) -> str:
    """Empty for text. Raises Refusal."""
    if not form:
        return ""
    if not (isinstance(form, dict) and form.get("type") in FORMATS):
        said = f"The type of response_format must be one of {', '.join(FORMATS)}."
        raise Refusal(400, "unsupported_value", said, param="response_format")
    if form["type"] != "json_schema":
        return _AS_JSON if form["type"] == "json_object" else ""
    named = form.get("json_schema")
    if not (isinstance(named, dict) and isinstance(schema := named.get("schema"), dict)):
        raise invalid("response_format.json_schema.schema", "must be an object")
    return f"{_AS_JSON} It must fit this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"


def json_in(answer: str) -> str | None:
    """Without the code fence that models like to put round it. None if it is no JSON object."""
    text = (fenced[1] if (fenced := _FENCED.fullmatch(answer.strip())) else answer).strip()
    try:
        object_of(text)
    except Refusal:
        return None
    return text
