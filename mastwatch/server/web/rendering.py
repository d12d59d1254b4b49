"""Templates, static files, and the security headers that stop a browser from running an agent's text."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Callable, Coroutine, Iterable, Mapping
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.routing import APIRoute
from markupsafe import Markup

from mastwatch import wording
from mastwatch.findings import Evidence
from mastwatch.review.comparison import derivation, presentation
from mastwatch.review.statistics import interval
from mastwatch.server.validation import explain
from mastwatch.server.web import graph
from mastwatch.store import StoreError
from mastwatch.taxonomy import MODES

_SOURCES = ("script-src", "style-src", "img-src", "connect-src", "form-action")
_POLICY = "; ".join(
    ["default-src 'none'", *(f"{source} 'self'" for source in _SOURCES), "base-uri 'none'", "frame-ancestors 'none'"]
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Nothing is cached, because transcripts are private and a stale web page would mislead.
    "Cache-Control": "no-store",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATIC = dict(sorted((file.name, file.read_bytes()) for file in (files(__package__) / "static").iterdir()))
_STATIC_VERSION = hashlib.sha256(b"".join(_STATIC.values())).hexdigest()[:12]
# Direction overrides would reorder the text around them, and a lone surrogate cannot be sent.
_NOT_TEXT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _as_text(value: object) -> object:
    return _NOT_TEXT.sub("\ufffd", value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fit(text: str, columns: int) -> str:
    """Shorten a name for SVG, which does not clip text. Names often differ at the end, so cut the middle."""
    if any(unicodedata.east_asian_width(char) in "WF" for char in text):
        columns //= 2
    tail = columns // 3
    return text if len(text) <= columns else f"{text[: columns - tail - 1]}…{text[-tail:]}"


def _grouped_evidence(items: Iterable[Evidence]) -> list[tuple[tuple[str, str], list[int]]]:
    """A loop's evidence is the same line many times, so give each line once with its events."""
    groups: dict[tuple[str, str], list[int]] = {}
    for item in items:
        groups.setdefault((item.agent, item.excerpt), []).append(item.event)
    # A loop's first round is cited with no text. It is left out, because an empty box would look like a different step.
    return [(line, events) for line, events in groups.items() if line[1]] or list(groups.items())


def _query(base: dict[str, object], **changes: object) -> str:
    given = {name: value for name, value in (base | changes).items() if value not in (None, "")}
    return f"?{urlencode(given)}" if given else ""


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    counted=wording.counted,
    cut=wording.cut,
    dollars=wording.dollars,
    duration=wording.duration,
    fit=_fit,
    grouped_evidence=_grouped_evidence,
    interval=interval,
    moment=wording.moment,
    number=lambda number: f"{number:,.0f}",
    percent=wording.percent,
    query=_query,
    sentence=lambda text: f"{text[:1].upper()}{text[1:]}.",
)
_templates.globals.update(
    MODES=MODES,
    STATIC_VERSION=_STATIC_VERSION,
    DERIVED_PREFIX=derivation.PREFIX,
    comparing=presentation,
    drawing=graph,
    zip=zip,
)


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    # Links are relative, so that the web pages work under any prefix that a proxy adds.
    root = "../" * (request.scope["path"].count("/") - 1) or "./"
    context = request.app.state.context
    # Nobody has been identified on the web page that asks for a token. `caller` is a reserved name in Jinja.
    visitor = getattr(request.state, "caller", None)
    shared = {"root": root, "now": context.clock(), "visitor": visitor, "sign_out": context.settings.sso.sign_out_url}
    return HTMLResponse(_templates.get_template(template).render(**shared, **values), status, _HEADERS)


def static_file(name: str, version: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404, "no file has this name")
    # During a cluster's upgrade, a web page from one version may request a file from a node of another version. That
    # file must not be cached.
    lasting = "private, max-age=31536000, immutable" if version == _STATIC_VERSION else "no-store"
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
    return Response(_STATIC[name], headers=_HEADERS | {"Cache-Control": lasting}, media_type=media_type)


def failure(request: Request, status: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return the error as a web page to a browser, and as JSON to any other client."""
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": reason}, status, headers)
    page = render(request, "error.html", status, code=status, reason=reason)
    page.headers.update(headers or {})
    return page


class PageRoute(APIRoute):
    """A route that responds to an error with a web page instead of JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except HTTPException as error:
                status, reason = error.status_code, error.detail
            except RequestValidationError as error:
                status, reason = 422, explain(error)
            except StoreError as error:
                request.app.state.context.metrics.errors.labels("store").inc()
                status, reason = 503, str(error)
            return render(request, "error.html", status, code=status, reason=reason)

        return handle_or_explain
