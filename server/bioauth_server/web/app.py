"""The app that both servers start from: limits, error bodies, logs, health and metrics.

A route raises `Refused`, or any other bioauth error, to say no. A plain `def` route runs in a
thread, and so may use the database.
"""

import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bioauth_server.web.config import Http
from bioauth_server.web.errors import Problem, response_for
from bioauth_server.web.limits import BodyGate, Buffer, RateLimiter
from bioauth_server.web.logs import log_event
from bioauth_server.web.metrics import Metrics

BINARY = "application/octet-stream"
_BINARY_CONTENT = {BINARY: {"schema": {"type": "string", "format": "binary"}}}
TAKES_BYTES = {"requestBody": {"required": True, "content": _BINARY_CONTENT}}
"""The `openapi_extra` of a route that reads `body`."""
# Given as a "model", it would be documented under each route's own media type.
_PROBLEM_CONTENT = {"application/json": {"schema": TypeAdapter(Problem).json_schema()}}
_GATE = "bioauth.gate"


class BytesResponse(Response):
    media_type = BINARY


def body(limit: int) -> Any:
    """A route's raw body of at most `limit` bytes: `message: Annotated[bytes, body(limit)]`."""

    async def read(request: Request) -> bytes:
        request.scope[_GATE].limit = limit
        return await request.body()

    return Depends(read)


def create_app(title: str, http: Http, metrics: Metrics, check: Callable[[], object]) -> FastAPI:
    """`check` raises a bioauth error when the server is unwell."""
    app = FastAPI(
        title=title,
        version=version("bioauth"),
        docs_url=None,  # those pages load scripts from other people's hosts
        redoc_url=None,
        redirect_slashes=False,
        responses={
            "4XX": {"content": _PROBLEM_CONTENT, "description": "Refused"},
            503: {"content": _PROBLEM_CONTENT, "description": "Try again later"},
        },
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _leave_to_guard),
    )
    app.add_middleware(_Guard, http=http, metrics=metrics)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        """Whether the server can do its work."""
        check()
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def prometheus() -> Response:
        """Counters and gauges in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _leave_to_guard(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        # Starlette's Allow header names only the first of a path's routes.
        for path, methods in request.app.openapi()["paths"].items():
            if compile_path(path)[0].match(request.scope["path"]):
                error.headers = {"Allow": ", ".join(methods).upper()}
    raise error


class _Guard:
    """Every request passes through here, so no route can forget a limit."""

    def __init__(self, app: ASGIApp, http: Http, metrics: Metrics) -> None:
        self._app, self._metrics, self._patience = app, metrics, http.read_seconds
        self._rate = RateLimiter(http.requests_per_second)
        self._buffer = Buffer(http.upload_buffer_mb * 2**20)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, code = time.monotonic(), 0, None
        declared = int(Headers(scope=scope).get("content-length", 0))
        gate = scope[_GATE] = BodyGate(receive, declared, self._buffer, self._patience)

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            self._rate.charge(scope["client"][0] if scope.get("client") else "")
            await self._app(scope, gate.receive, answer)
        except Exception as error:
            if status:
                raise
            response = response_for(gate.refusal or error)
            code = response.code
            await response(scope, receive, answer)
        finally:
            gate.release()
        self._record(scope, status, time.monotonic() - began, code)

    def _record(self, scope: Scope, status: int, seconds: float, code: str | None) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.observe(route, status, seconds, code)
        if code and code != "rate_limited":  # a flood is counted, but would drown the log
            log_event("refused", route=route, status=status, error=code, ms=round(seconds * 1000))
