"""Errors as a client is told them, in the shape that OpenAI's clients read."""

from typing import Any

from starlette.responses import JSONResponse

from pepe.protocol.errors import PepeError
from pepe.protocol.text import well_formed

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(PepeError):
    """Its message is fit for a client, who need not be the operator. `code` is public, for programs to act on."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(well_formed(message))
        self.status = status
        self.code = code
        self.param = param
        self.headers = {} if retry_after is None else {"Retry-After": str(retry_after)}

    def to_json(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.to_json(), self.status, self.headers)
