"""The types of the settings that hold a URL or a secret."""

from __future__ import annotations

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

EVERY_ADDRESS = "dns+"
# Only a comma before a scheme separates two URLs, because a password may hold a comma too.
_BETWEEN_URLS = re.compile(r"\s*,\s*(?=[\w+]+://)")


def split_urls(setting: SecretStr) -> list[str]:
    return _BETWEEN_URLS.split(setting.get_secret_value().strip(", "))


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and parts.port != 0 and "," not in (parts.hostname or ",")
    except ValueError:
        return False


def _http_url(url: str) -> str:
    if not _is_http(url):
        raise ValueError("must be an http:// or https:// URL")
    return url


def _secret_http_url(url: SecretStr) -> SecretStr:
    _http_url(url.get_secret_value())
    return url


def _all_http(setting: SecretStr) -> SecretStr:
    if not all(_is_http(url.removeprefix(EVERY_ADDRESS)) for url in split_urls(setting)):
        raise ValueError("must be an http:// or https:// URL, or several with commas between them")
    return setting


def _apprise_urls(setting: SecretStr) -> SecretStr:
    for url in split_urls(setting):
        if "://" not in url:
            raise ValueError("must be an Apprise URL such as mailtos://..., or several with commas between them")
        if url.lower().startswith("pagerduty://"):
            raise ValueError("Apprise cannot resolve a PagerDuty incident; set pagerduty_key instead")
    return setting


Token = Annotated[SecretStr, Field(min_length=1)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
# Webhook URLs often hold their own credential.
SecretUrl = Annotated[SecretStr, AfterValidator(_secret_http_url)]
AlertmanagerUrls = Annotated[SecretStr, BeforeValidator(_joined), AfterValidator(_all_http)]
AppriseUrls = Annotated[SecretStr, BeforeValidator(_joined), AfterValidator(_apprise_urls)]
