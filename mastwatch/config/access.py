"""Roles, and the `[sso]` table."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from mastwatch.config.scope import ServicePatterns
from mastwatch.config.section import Section

PersonRole = Literal["viewer", "operator", "admin"]
Role = Literal["ingest", "viewer", "operator", "admin"]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class SsoGroup(Section):
    """What the members of one group may do. A person in several groups has the rights of each."""

    name: Annotated[str, Field(min_length=1)]
    """The group, exactly as the proxy names it. `*` is everyone whom the proxy has signed in."""
    role: PersonRole
    """`viewer`, `operator` or `admin`."""
    services: ServicePatterns
    """The services that the role covers, with `*` for any text."""


class SsoConfig(Section):
    proxies: tuple[IPvAnyNetwork, ...] = ()
    """The addresses or networks of your authenticating proxy. The headers below are believed only from these."""
    user_header: HeaderName = "X-Forwarded-Email"
    """The header that names the person."""
    groups_header: HeaderName = "X-Forwarded-Groups"
    """The header that lists the person's groups."""
    groups_separator: Annotated[str, Field(min_length=1)] = ","
    """The separator between groups in that header."""
    sign_out_url: Annotated[str, Field(pattern=r"^(/|https?://)")] | None = None
    """Where the web pages' "Sign out" link leads, such as `/oauth2/sign_out`."""
    groups: tuple[SsoGroup, ...] = ()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.proxies) != bool(self.groups):
            raise ValueError("single sign-on needs both `proxies` and at least one [[sso.groups]]")
        if any(network.prefixlen == 0 for network in self.proxies):
            raise ValueError("`proxies` must not be every address, or anyone could sign in under any name")
        return self
