"""The OpenAPI document says what the server does."""

import copy
import json

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from starlette.routing import Route

from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.server import app, failures
from pepe.supervisor.server.chat.request import read_request
from pepe.supervisor.server.openapi import document
from pepe.supervisor.server.refusal import Refusal
from support.clients import GO, frames
from support.rig import ROOT

pytestmark = pytest.mark.anyio

CHAT = "/v1/chat/completions"


def check(value, schema):
    """Stricter than the document, so that a field which it leaves out fails too."""

    def close(node):
        if isinstance(node, dict) and "properties" in node:
            node["additionalProperties"] = False
        for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            close(inner)

    close(whole := copy.deepcopy({**schema, "components": document()["components"]}))
    Draft202012Validator(whole).validate(value)


def named(name):
    return {"$ref": f"#/components/schemas/{name}"}


@pytest.mark.slow
async def test_it_is_valid_and_has_every_route_and_no_other(served):
    spec = (await served.client.get("/openapi.json")).json()
    routes = [route for route in app.build(served.site, None).routes if isinstance(route, Route)]

    validate(spec)
    assert {(path, method.upper()) for path, methods in spec["paths"].items() for method in methods} == {
        (route.path_format, method) for route in routes for method in route.methods - {"HEAD"}
    }


async def test_real_replies_fit_it(rig, served):
    rig.script("a", Status(401), "b c", ["d", call("list_dir")], Status(401))
    rig.agent(tools=["list_dir"])
    replies = [
        *[(path, await served.client.get(path)) for path in ("/v1/models", "/health")],
        *[("/v1/models/{model}", await served.client.get(f"/v1/models/{name}")) for name in ("assistant", "no")],
        *[(CHAT, await served.ask(**fields)) for fields in ({}, {}, {"n": 2}, {"model": "no"})],
    ]
    usage = {"include_usage": True}
    *chunks, error = [
        frame
        for options in (usage, {})
        for frame in frames((await served.ask(stream=True, stream_options=options)).text)
    ]

    assert [reply.status_code for _, reply in replies] == [200, 200, 200, 404, 200, 502, 400, 404]
    for path, reply in replies:
        described = document()["paths"][path][reply.request.method.lower()]["responses"][str(reply.status_code)]
        check(reply.json(), described["content"][reply.headers["content-type"]]["schema"])
    for piece in chunks:
        check(piece, named("ChatCompletionChunk"))
    check(error, named("Error"))


def test_it_and_the_manual_have_every_failure():
    responses, manual = document()["paths"][CHAT]["post"]["responses"], (ROOT / "docs/api.md").read_text()

    for _, status, code, *_ in failures._TOLD:
        assert str(status) in responses
        assert f"| {status} | `{code}`" in manual


def test_every_field_that_it_names_is_read():
    for name in document()["components"]["schemas"]["ChatRequest"]["properties"]:
        with pytest.raises(Refusal) as raised:
            read_request(json.dumps({"messages": GO, name: 2.5}).encode(), None)
        assert raised.value.param == name
