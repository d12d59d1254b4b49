"""Recognise a token, or a person whom an authenticating proxy has signed in."""

from __future__ import annotations

import base64
import ipaddress
import math
import threading
import time
from collections.abc import Set
from contextlib import suppress

from starlette.datastructures import Headers

from mastwatch.config import ConfigError, Settings
from mastwatch.config.access import SsoConfig
from mastwatch.config.scope import EVERYTHING, ServiceScope
from mastwatch.hosts import is_loopback
from mastwatch.server.access.caller import Caller, Grant, Permission
from mastwatch.store import Store, StoreError, tokens
from mastwatch.store.audit import Actor

REFRESH_SECONDS = 1
# An unknown token may have just been created, so it triggers a refresh. Such refreshes are at least this far apart, so
# that invalid tokens cannot keep the store busy.
UNKNOWN_REFRESH_SECONDS = 0.05
MAX_USER_CHARS = 200

_CONFIGURED_TOKENS = {
    "ingest_token": Grant.of("ingest"),
    "api_token": Grant.of("admin"),
    "metrics_token": Grant("scraper", frozenset({"scrape"}), EVERYTHING),
}


def secret_in(authorization: str) -> bytes:
    """Return a bearer token, or the password of Basic authentication, which is what a browser can send."""
    scheme, _, credential = authorization.partition(" ")
    offered = credential.strip().encode("latin-1", "replace")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(offered).partition(b":")[2]
    return offered if scheme.lower() == "bearer" else b""


class TokenRegistry:
    """The configured tokens and a copy of the stored ones, so that a known token costs no query.

    While the store is unavailable the last copy is used, and a cluster's receivers go on accepting spans.
    Tokens are looked up by their hashes, so the time that a lookup takes says nothing about a secret.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._configured = {
            tokens.digest_of(secret.get_secret_value().encode()): Caller(Actor(name, "token"), (grant,))
            for name, grant in _CONFIGURED_TOKENS.items()
            if (secret := getattr(settings, name))
        }
        self._stored: dict[str, tuple[tokens.Token, Caller]] = {}
        self.stored_roles: set[str] = set()
        self._refreshed = -math.inf
        self._refreshing = threading.RLock()

    def refresh(self) -> None:
        with self._refreshing:
            # Record the time before the query, because a token created during the query may be missing from its result.
            self._refreshed = time.monotonic()
            with self._store.read() as connection:
                stored = tokens.every(connection)
            self._stored = {token.digest: (token, _caller_of(token)) for token in stored}
            self.stored_roles = {token.role for token in stored}

    def known(self, secret: bytes, now: float) -> Caller | None:
        """Return the caller that this token identifies, or `None` if it is not valid. This never blocks."""
        digest = tokens.digest_of(secret)
        if stored := self._stored.get(digest):
            token, caller = stored
            return caller if token.is_valid(now) else None
        return self._configured.get(digest)

    def may_be_new(self, secret: bytes) -> bool:
        """Whether the secret looks like a stored token but is unknown, so that `look_for_new` might find it."""
        if not secret.startswith(tokens.PREFIX.encode()):
            return False
        digest = tokens.digest_of(secret)
        return digest not in self._stored and digest not in self._configured

    def look_for_new(self) -> None:
        """Reload the tokens, unless another thread began a reload after this call was made. This blocks."""
        requested_at = time.monotonic()
        if self._refreshing.acquire(timeout=REFRESH_SECONDS):
            with suppress(StoreError):
                try:
                    if self._refreshed < requested_at:
                        time.sleep(max(0.0, self._refreshed + UNKNOWN_REFRESH_SECONDS - time.monotonic()))
                        self.refresh()
                finally:
                    self._refreshing.release()

    def requires_credentials(self, permission: Permission) -> bool:
        """On loopback, sending and reading each need no credentials until a credential for that purpose exists."""
        settings = self._settings
        return _is_exposed(settings) or _has_credentials(settings, self.stored_roles, sending=permission == "send")


def check_exposure(settings: Settings, stored_roles: Set[str] = frozenset()) -> None:
    """Refuse to start a service that other machines can reach, if its senders or its readers have no credentials."""
    sides = {"ingest_token": True, "api_token": False}
    unset = [name for name, sending in sides.items() if not _has_credentials(settings, stored_roles, sending=sending)]
    if unset and _is_exposed(settings):
        raise ConfigError(
            f"host {settings.host} is reachable from other machines: set {' and '.join(unset)}, "
            "or pass --allow-unauthenticated. Tokens from `mastwatch token create` also work."
        )


def _is_exposed(settings: Settings) -> bool:
    return not is_loopback(settings.host) and not settings.allow_unauthenticated


def _has_credentials(settings: Settings, stored_roles: Set[str], *, sending: bool) -> bool:
    if sending:
        return bool(settings.ingest_token or "ingest" in stored_roles)
    return bool(settings.api_token or settings.sso.proxies or stored_roles - {"ingest"})


def _caller_of(token: tokens.Token) -> Caller:
    return Caller(Actor(token.name, "token"), (Grant.of(token.role, ServiceScope.of(token.scope)),))


def signed_in(config: SsoConfig, peer: str, headers: Headers) -> Caller | None:
    """Return the person whom the proxy names. `peer` must be the connection's own address, never a forwarded one."""
    names = [_text(value) for value in headers.getlist(config.user_header)]
    # If there are two names, the proxy added its own to one that the client sent, and we cannot tell which is genuine.
    if len(names) != 1 or not names[0] or not _is_proxy(config, peer):
        return None
    listed = config.groups_separator.join(map(_text, headers.getlist(config.groups_header)))
    groups = {"*", *(group.strip() for group in listed.split(config.groups_separator))}
    grants = (Grant.of(group.role, ServiceScope.of(group.services)) for group in config.groups if group.name in groups)
    return Caller(Actor(names[0][:MAX_USER_CHARS], "sso"), tuple(grants))


def _text(header_value: str) -> str:
    """Decode a header value again, because proxies write UTF-8 and Starlette has decoded it as Latin-1."""
    return header_value.encode("latin-1").decode(errors="replace").strip()


def _is_proxy(config: SsoConfig, peer: str) -> bool:
    try:
        address = ipaddress.ip_address(peer)
    except ValueError:
        return False
    return any(address in network for network in config.proxies)
