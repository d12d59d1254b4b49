"""The servers that the proxy may forward to, and which of them a request is meant for."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from mastwatch.hosts import http_proxy_for

OWN_PREFIX = "mastwatch"
"""The first segment of the paths that the proxy serves itself."""
_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_VERSION = "/v1"


class Provider(NamedTuple):
    url: str
    variable: str
    """Where its official SDKs look for their base URL."""


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_BASE_URL"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "gemini": Provider("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"),
}


class Upstream:
    """A base URL, which the proxy serves under `/NAME`. A final `/v1` stays on both, since some clients look for it."""

    def __init__(self, name: str, url: str) -> None:
        if not _NAME.fullmatch(name) or name in (OWN_PREFIX, "v1", "v1beta"):
            raise ValueError("an upstream must be given as NAME=URL, with a lower-case name of your own")
        try:
            parts = urlsplit(url.strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            # The URL is left out of the message, because it may hold a password.
            raise ValueError(f"the upstream for {name} must be an http:// or https:// URL")
        self.name = name
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        path = parts.path.rstrip("/")
        self._root, self._query = path.removesuffix(_VERSION), parts.query
        self.version = path[len(self._root) :]
        self.http_proxy = http_proxy_for(parts.scheme, parts.hostname or "")
        credentials = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
        self.authorization = f"Basic {base64.b64encode(credentials).decode()}" if parts.username else None
        """For a user and password in the URL, which the client would have sent if it had been given the URL."""

    @property
    def local_path(self) -> str:
        return f"/{self.name}{self.version}"

    def url(self, path: str, query: str) -> str:
        """`path` is what follows `/NAME`. Both arguments are as the client encoded them."""
        # The Vercel AI SDK adds the version to Anthropic's own address, and to no other.
        if self.origin == PROVIDERS["anthropic"].url and not self._root and path.startswith("/messages"):
            path = _VERSION + path
        query = "&".join(filter(None, (self._query, query)))
        return f"{self.origin}{self._root}{path}{'?' * bool(query)}{query}"


class Upstreams(dict[str, Upstream]):
    @classmethod
    def configured(cls, given: Sequence[str], environment: Mapping[str, str]) -> Upstreams:
        """Choose each provider's URL: one `given` as `NAME=URL`, else the one in its variable, else its default."""
        urls = {name: environment.get(provider.variable) or provider.url for name, provider in PROVIDERS.items()}
        urls |= {name: url for name, _, url in (each.partition("=") for each in given)}
        return cls({name: Upstream(name, url) for name, url in urls.items()})

    def route(self, path: str, headers: Mapping[str, str]) -> tuple[Upstream, str] | None:
        """Return the upstream that a request is for, and the path under it.

        With no name in the path, the request must show whose API it speaks. A guess could hand one provider's key to
        another.
        """
        name, slash, rest = path[1:].partition("/")
        if not path.startswith("/") or ".." in unquote(path).replace("\\", "/").split("/"):
            return None
        if name in self:
            return self[name], slash + rest
        if "anthropic-version" in headers or path.startswith("/v1/messages"):
            return self["anthropic"], path
        if "x-goog-api-key" in headers or name == "v1beta" or path.lower().endswith("generatecontent"):
            return self["gemini"], path
        if name == "v1" and "x-api-key" not in headers:
            return self["openai"], self["openai"].version + slash + rest
        return None
