"""The OpenAPI document. tests/supervisor/server/test_openapi.py holds it to the routes and to what they answer."""

from functools import cache
from importlib.metadata import version
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pepe.supervisor.server.chat.formats import FORMATS
from pepe.supervisor.server.chat.messages import MOST_MESSAGES, ROLES, TEXT_PARTS
from pepe.supervisor.server.chat.request import HOTTEST, MOST_TOKENS
from pepe.supervisor.server.keys import LONGEST_NAME

Json = dict[str, Any]

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 0}
_NULL = {"type": "null"}
_FINISH = ["stop", "length"]
_ERRORS = {
    400: "The request is not valid, or the conversation is too long.",
    401: "The token is missing, unknown or revoked.",
    403: "The request's Host or Origin is not allowed.",
    404: "There is no such agent within the token's reach.",
    408: "The body came too slowly.",
    409: "The turn was aborted.",
    413: "The body is too large.",
    415: "Without a token, the Content-Type must be `application/json`.",
    429: "The server or the project is at a limit. With `insufficient_quota`, waiting does not help.",
    500: "The turn failed.",
    502: "The agent's model gave no answer.",
    503: "The server is shutting down, or cannot use its database.",
    504: "The turn reached its time limit.",
    507: "The server's disk is full.",
}
_HEADERS = {
    "X-Request-Id": "The run's id, if a turn began.",
    "Retry-After": "The seconds to wait before asking again.",
    "X-Should-Retry": "`false` if asking again would not help, or would repeat what the turn has done.",
}


async def openapi(request: Request) -> Response:
    return JSONResponse(document())


@cache
def document() -> Json:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Pepe",
            "version": version("pepe-runtime"),
            "description": "OpenAI's Chat Completions API, in which a model is an agent.",
        },
        "security": [{"token": []}, {}],
        "paths": _paths(),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "From `pepe token add`."}},
            "schemas": {**_requests(), **_replies()},
        },
    }


def _paths() -> Json:
    chat = _operation("createChatCompletion", "Run a turn of an agent", _ref("ChatCompletion"), *_ERRORS)
    chat["parameters"] = [{"name": "X-Session-Id", "in": "header", "description": "As `session_id`.", "schema": _TEXT}]
    chat["requestBody"] = {"required": True, "content": _json(_ref("ChatRequest"))}
    chat["responses"]["200"]["headers"] = _headers("X-Request-Id")
    events = "Each event's data is a ChatCompletionChunk, until `[DONE]` or an Error ends the stream."
    chat["responses"]["200"]["content"]["text/event-stream"] = {"schema": {**_TEXT, "description": events}}
    model = _operation("retrieveModel", "Look up an agent", _ref("Model"), 401, 403, 404)
    model["parameters"] = [
        {"name": "model", "in": "path", "required": True, "description": "It can hold a slash.", "schema": _TEXT}
    ]
    health = _operation("health", "See whether the server takes turns", _ref("Health"))
    health["security"] = []
    health["responses"]["503"] = {"description": "It is draining.", "content": _json(_ref("Health"))}
    metrics = _operation("metrics", "Read the metrics, in Prometheus's text format", _TEXT, 401, 403)
    metrics["responses"]["200"]["content"] = {"text/plain": {"schema": _TEXT}}
    return {
        "/v1/chat/completions": {"post": chat},
        "/v1/models": {"get": _operation("listModels", "List the agents", _ref("ModelList"), 401, 403)},
        "/v1/models/{model}": {"get": model},
        "/webhooks/{project}/{provider}/{name}": _webhook(),
        "/health": {"get": health},
        "/metrics": {"get": metrics},
        "/openapi.json": {"get": _operation("openapi", "Read this document", {"type": "object"}, 401, 403)},
    }


def _webhook() -> Json:
    operations: Json = {
        "post": _operation("webhook", "Deliver a platform's signed message to a channel", {}, 400, 401, 404, 413, 429),
        "get": _operation("handshake", "Confirm a channel's URL to its platform", {}, 403, 404),
    }
    path = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in ("project", "provider", "name")]
    return {method: {**operation, "security": [], "parameters": path} for method, operation in operations.items()}


def _requests() -> Json:
    name = {"type": ["string", "integer", "null"], "maxLength": LONGEST_NAME}
    flag = {"type": ["boolean", "null"]}
    tokens: Json = {"type": ["integer", "null"], "minimum": -1, "maximum": MOST_TOKENS, "not": {"const": 0}}
    tokens["description"] = "For each model call. -1 sets no limit."
    function = _object(["name"], name=_TEXT, arguments={"description": "JSON text."})
    return {
        "ChatRequest": _object(
            ["messages"],
            model={"type": ["string", "null"], "description": "An agent. Without it, the token's default agent."},
            messages={**_list(_ref("Message")), "minItems": 1, "maxItems": MOST_MESSAGES},
            stream=flag,
            stream_options={"type": ["object", "null"], "properties": {"include_usage": flag}},
            user={**name, "description": "Keeps a session, of which only the last message is new."},
            session_id={**name, "description": "Keeps a session, alone or together with `user`."},
            temperature={"type": ["number", "null"], "minimum": 0, "maximum": HOTTEST},
            max_completion_tokens=tokens,
            max_tokens=tokens,
            n={"enum": [1, None]},
            tool_choice={"enum": ["auto", "none", None]},
            function_call={"enum": ["auto", "none", None]},
            response_format={"type": ["object", "null"], "properties": {"type": {"enum": list(FORMATS)}}},
        )
        | {"description": "Other fields, such as `tools`, are ignored."},
        "Message": _object(
            ["role"],
            role={"enum": list(ROLES)},
            content={"oneOf": [_TEXT, _list(_ref("Part")), _NULL]},
            tool_calls={"type": ["array", "null"], "items": _object([], id=_TEXT, function=function)},
            tool_call_id=_TEXT,
        ),
        "Part": _object(
            ["type"],
            type={"enum": [*TEXT_PARTS, "image_url"]},
            text=_TEXT,
            refusal=_TEXT,
            image_url={"oneOf": [_TEXT, _object(["url"], url=_TEXT)]},
        ),
    }


def _replies() -> Json:
    def reply(kind: str, choice: Json, **more: Json) -> Json:
        choices = _list(_having(index={"const": 0}, logprobs=_NULL, **choice))
        return _having(id=_TEXT, object={"const": kind}, created=_COUNT, model=_TEXT, choices=choices, **more)

    role = {"const": "assistant"}
    whole = {"message": _having(role=role, content=_TEXT, refusal=_NULL), "finish_reason": {"enum": _FINISH}}
    delta = _optional(_having(role=role, content=_TEXT), "role", "content")
    piece = {"delta": delta, "finish_reason": {"enum": [*_FINISH, None]}}
    chunk = reply("chat.completion.chunk", piece, usage={"oneOf": [_ref("Usage"), _NULL]})
    error = _having(message=_TEXT, type=_TEXT, param={"type": ["string", "null"]}, code=_TEXT, run_id=_TEXT)
    return {
        "ChatCompletion": reply("chat.completion", whole, usage=_ref("Usage")),
        "ChatCompletionChunk": _optional(chunk, "usage"),
        "Usage": _having(
            prompt_tokens=_COUNT,
            completion_tokens=_COUNT,
            total_tokens=_COUNT,
            prompt_tokens_details=_having(cached_tokens=_COUNT),
        ),
        "Model": _having(id=_TEXT, object={"const": "model"}, created=_COUNT, owned_by=_TEXT),
        "ModelList": _having(object={"const": "list"}, data=_list(_ref("Model"))),
        "Health": _having(status={"enum": ["ok", "draining"]}),
        "Error": _having(error=_optional(error, "run_id")),
    }


def _operation(name: str, summary: str, schema: Json, *errors: int) -> Json:
    error = {"headers": _headers(*_HEADERS), "content": _json(_ref("Error"))}
    responses = {str(status): {"description": _ERRORS[status], **error} for status in errors}
    done = {"description": "Done.", "content": _json(schema)}
    return {"operationId": name, "summary": summary, "responses": {"200": done, **responses}}


def _headers(*names: str) -> Json:
    return {name: {"description": _HEADERS[name], "schema": _TEXT} for name in names}


def _object(required: list[str], /, **properties: Json) -> Json:
    return {"type": "object", "required": required, "properties": properties}


def _having(**properties: Json) -> Json:
    """It has all of these. A later release may add others, so the schema does not forbid them."""
    return _object(list(properties), **properties)


def _optional(schema: Json, *names: str) -> Json:
    return {**schema, "required": [name for name in schema["required"] if name not in names]}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
