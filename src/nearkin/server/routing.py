"""What every route goes through: its role, the limits, the check of its fields, and its errors.

router = new_router()

@router.post("/items", response_model=schemas.Enrolled)
@needs("enrol")
async def enrol(call: ThisCall, image: UploadFile) -> Any: ...
"""

import json
import time
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from nearkin.server import logs, schemas
from nearkin.server.fields import Fields
from nearkin.server.guard import token_in
from nearkin.server.problems import AsciiJson, explain
from nearkin.server.service import Call
from nearkin.server.tokens import Role

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
Handler = Callable[[Request], Coroutine[Any, Any, Response]]
Need = Role | Literal["nothing"]

WARNINGS_HEADER = "Nearkin-Warnings"
SECURITY_SCHEMES = {
    "token": {
        "type": "http",
        "scheme": "bearer",
        "description": "An operation's `x-role` is the least that it needs, of ask, enrol and "
        "admin. A server that was started without tokens needs none.",
    }
}

_ERRORS = {
    400: "The request cannot be used as it is.",
    401: "The token is missing or wrong.",
    403: "The token's role is too low, or there is no token and the request is not local.",
    404: "The gallery has no such label or id.",
    408: "The upload took too long.",
    409: "The request does not fit what the gallery holds or sees.",
    412: "The gallery has changed since the state that If-Match names.",
    413: "The request or an image is over the server's limit.",
    500: "The server has failed.",
    503: "The server is busy, or cannot reach its gallery. Try again.",
}
_ERRORS_WITHOUT_A_TOKEN = (403, 500, 503)
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "schema": {"type": "string"},
    "description": "An earlier reply's ETag. The change is refused if the gallery has moved since.",
}

_needs: dict[Callable[..., Any], Need] = {}


def needs(role: Need) -> Callable[[Endpoint], Endpoint]:
    """The least role that may use a route. One that does not say fails as it is imported."""

    def note(endpoint: Endpoint) -> Endpoint:
        _needs[endpoint] = role
        return endpoint

    return note


def new_router() -> APIRouter:
    """Its functions' names become those of a generated client's."""
    return APIRouter(route_class=Route, generate_unique_id_function=lambda route: route.name)


async def _call_of(request: Request) -> Call:
    call: Call = request.state.call
    return call


ThisCall = Annotated[Call, Depends(_call_of)]


class Route(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self.need = _needs[endpoint]
        is_open = self.need == "nothing"
        errors = {
            status: {"model": schemas.Problem, "description": _ERRORS[status]}
            for status in (_ERRORS_WITHOUT_A_TOKEN if is_open else _ERRORS)
        }
        access: dict[str, Any] = (
            {} if is_open else {"security": [{"token": []}], "x-role": self.need}
        )
        if self.need in ("enrol", "admin") and "GET" not in options["methods"]:
            access["parameters"] = [_IF_MATCH]
        options["responses"] = errors | (options.get("responses") or {})
        options["openapi_extra"] = access | (options.get("openapi_extra") or {})
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def attend(request: Request) -> Response:
            started = time.perf_counter()
            service = request.app.state.service
            call = request.state.call = Call(service, request.headers)
            try:
                self._authorise(call, request)
                with service.limits.admitting(request) as admitted:
                    response = await self._checked(call, admitted, handle)
                response.headers.update(call.reply_headers)
            except Exception as error:
                response = explain(error)
                if response.status_code >= 500 and not isinstance(error, HTTPException):
                    logs.note_fault(f"{request.method} {self.path}", error)
            seconds = time.perf_counter() - started
            service.metrics.note_request(request.method, self.path, response.status_code, seconds)
            logs.note_request(request, self.path, call.caller, response.status_code, seconds)
            return _with_warnings(response, call.warnings)

        return attend

    def _authorise(self, call: Call, request: Request) -> None:
        if self.need == "nothing":
            return
        token = token_in(request.headers, call.settings)
        call.caller, call.role = token.name, token.role
        if not token.allows(self.need):
            raise HTTPException(
                403, f"This needs the role {self.need}, and {token.name} has the role {token.role}."
            )

    async def _checked(self, call: Call, request: Request, handle: Handler) -> Response:
        try:
            if self.include_in_schema and request.method != "HEAD":
                fields = _fields_of(request.app, self.path_format, request.method)
                call.warnings += await fields.check(request)
            return await handle(request)
        finally:
            await request.close()


@cache
def _fields_of(app: FastAPI, path: str, method: str) -> Fields:
    return Fields.of(app.openapi(), path, method)


def _with_warnings(response: Response, warnings: list[str]) -> Response:
    """A reply that is no JSON object has no room for them, so they go in a header."""
    if not warnings:
        return response
    if response.media_type != "application/json" or response.body[:1] != b"{":
        response.headers[WARNINGS_HEADER] = json.dumps(warnings)
        return response
    del response.headers["Content-Length"]
    content = json.loads(bytes(response.body)) | {"warnings": warnings}
    return AsciiJson(content, response.status_code, response.headers)
