"""The HTTP application."""

from __future__ import annotations

from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder
from starlette.exceptions import HTTPException

from mastwatch.conventions import VERSION
from mastwatch.server import api, web
from mastwatch.server.access.middleware import AccessControl
from mastwatch.server.api.dependencies import ContextDep
from mastwatch.server.context import Context
from mastwatch.server.receivers import otlp_http, stops
from mastwatch.server.receivers.intake import Intake
from mastwatch.server.receivers.refusals import RETRY_AFTER_SECONDS
from mastwatch.server.validation import explain
from mastwatch.server.web.rendering import failure
from mastwatch.store import StoreError
from mastwatch.store.scoping import OutOfScopeError


def create_app(context: Context, intake: Intake, ready: Callable[[], bool]) -> FastAPI:
    # FastAPI's documentation web pages are switched off, because they load scripts from other hosts.
    app = FastAPI(title="mastwatch", version=VERSION, docs_url=None, redoc_url=None)
    app.state.context = context
    app.state.intake = intake
    app.add_middleware(AccessControl, context=context, outcomes=intake.outcomes)
    app.include_router(otlp_http.router)
    app.include_router(stops.router)
    app.include_router(api.router)
    app.include_router(web.router, include_in_schema=False)

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        return failure(request, error.status_code, error.detail, error.headers)

    @app.exception_handler(OutOfScopeError)
    async def out_of_scope(request: Request, error: OutOfScopeError) -> Response:
        return failure(request, 403, str(error))

    @app.exception_handler(StoreError)
    async def store_unavailable(request: Request, error: StoreError) -> Response:
        context.metrics.errors.labels("store").inc()
        return failure(request, 503, str(error), {"Retry-After": str(RETRY_AFTER_SECONDS)})

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        # FastAPI's default response repeats the input, and fails on input that cannot be encoded as JSON.
        return failure(request, 422, explain(error))

    @app.get("/healthz", response_class=PlainTextResponse, tags=["service"])
    async def healthz() -> str:
        """Respond with 200 while the process is running."""
        return "ok"

    @app.get("/readyz", response_class=PlainTextResponse, tags=["service"])
    def readyz() -> Response:
        """Respond with 200 while spans can be stored and analysed, and with 503 otherwise."""
        return PlainTextResponse("ok") if ready() else PlainTextResponse("not ready", 503)

    @app.get("/metrics", response_class=PlainTextResponse, tags=["service"])
    def metrics(request: Request, context: ContextDep) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(context.visible_metrics), media_type=content_type)

    return app
