"""Check each HTTP request's caller, role and origin before any route sees it."""

from __future__ import annotations

from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from mastwatch.hosts import is_loopback
from mastwatch.server.access.caller import ANONYMOUS, Caller, Permission
from mastwatch.server.access.identity import secret_in, signed_in
from mastwatch.server.context import Context
from mastwatch.server.receivers.refusals import Outcomes, RefusedError, sender_of
from mastwatch.server.web.rendering import failure

OPEN_PATHS = ("/healthz", "/readyz")
# The style sheet, script and icon need no token, because the web page that asks for a token uses them too.
STATIC_PREFIX = "/static/"
SENDING_PREFIX = "/v1/"
ADMIN_PREFIXES = ("/api/v1/tokens", "/api/v1/users", "/api/v1/conversations")
OTLP_PATHS = ("/v1/traces", "/v1/logs")
MAX_API_BODY_BYTES = 1024 * 1024

_READING_METHODS = ("GET", "HEAD")
_LEAST_ROLE = {"scrape": "viewer", "read": "viewer", "operate": "operator", "administer": "admin"}


def permission_for(method: str, path: str) -> Permission:
    """Return the permission that a request needs. By default, reading needs a viewer and other methods an operator."""
    if path.startswith(SENDING_PREFIX):
        return "send"
    if path.startswith(ADMIN_PREFIXES):
        return "administer"
    if method not in _READING_METHODS:
        return "operate"
    return "scrape" if path == "/metrics" else "read"


def _is_open(scope: Scope) -> bool:
    return scope["path"] in OPEN_PATHS or (scope["method"] == "GET" and scope["path"].startswith(STATIC_PREFIX))


class AccessControl:
    """Access is checked in middleware, so that every new route is protected automatically."""

    def __init__(self, app: ASGIApp, context: Context, outcomes: Outcomes) -> None:
        settings = context.settings
        self._app = app
        self._context = context
        self._outcomes = outcomes
        self._external = urlsplit(settings.external_url or "")
        self._hosts = {host.lower() for host in (*settings.allowed_hosts, self._external.hostname) if host}
        self._checks_host = is_loopback(settings.host) or bool(settings.allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not _is_open(scope):
            request = Request(scope)
            try:
                await self._admit(request)
            except HTTPException as refusal:
                if scope["path"] in OTLP_PATHS:
                    self._outcomes.refused("http", sender_of(scope), RefusedError("unauthorized", refusal.detail))
                await failure(request, refusal.status_code, refusal.detail, refusal.headers)(scope, receive, send)
                return
        await self._app(scope, receive, send)

    async def _admit(self, request: Request) -> None:
        """Attach the caller and their scoped context to the request, or raise `HTTPException`."""
        path, headers = request.scope["path"], request.headers
        permission = permission_for(request.method, path)
        caller = request.state.caller = await self._identify(request, permission)
        if caller.actor.via != "token" and self._checks_host and not self._known_host(headers.get("host", "")):
            # This prevents DNS rebinding, in which a web site reaches us by pointing its own host name at 127.0.0.1.
            raise HTTPException(403, "this Host header is not in allowed_hosts")
        if not caller.may(permission):
            name, role = caller.actor.name, _LEAST_ROLE[permission]
            raise HTTPException(403, f"this needs the role {role}, and {name} has: {caller.rights}")
        if request.method not in _READING_METHODS:
            if self._cross_site(headers):
                raise HTTPException(403, "requests from other sites are refused")
            if path not in OTLP_PATHS:
                _check_body_size(headers)
        request.state.context = self._context.for_caller(caller, caller.scope(permission))

    async def _identify(self, request: Request, permission: Permission) -> Caller:
        context, sending = self._context, permission == "send"
        secret = secret_in(request.headers.get("authorization", ""))
        if context.tokens.may_be_new(secret):
            await run_in_threadpool(context.tokens.look_for_new)
        # A sending token on a reading route, or the reverse, is treated as missing, so that a browser asks for the
        # password again.
        if (caller := context.tokens.known(secret, context.clock())) and caller.may("send") == sending:
            return caller
        peer = request.client.host if request.client else ""
        if not sending and (person := signed_in(context.settings.sso, peer, request.headers)):
            return person
        if not context.tokens.requires_credentials(permission):
            return ANONYMOUS
        reason = f"send {'an ingest' if sending else 'an API'} token as `Authorization: Bearer ...`"
        raise HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="mastwatch"'})

    def _known_host(self, header: str) -> bool:
        try:
            host = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        return is_loopback(host) or host in self._hosts

    def _cross_site(self, headers: Headers) -> bool:
        """Whether a browser sent this request on behalf of another site.

        Other clients send neither header. They are allowed, because they do not attach someone else's credentials.
        """
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = headers.get("origin")
        own = {headers.get("host"), self._external.netloc} - {""}
        return origin is not None and origin.partition("://")[2] not in own


def _check_body_size(headers: Headers) -> None:
    if "transfer-encoding" in headers:
        raise HTTPException(411, "send the body with a Content-Length")
    if int(headers.get("content-length", 0)) > MAX_API_BODY_BYTES:
        raise HTTPException(413, f"the body is over {MAX_API_BODY_BYTES} bytes")
