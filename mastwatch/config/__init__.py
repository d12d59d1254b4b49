"""Settings, from flags, then `MASTWATCH_*` variables, then one TOML file."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    FilePath,
    NonNegativeFloat,
    PositiveFloat,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from mastwatch.config.access import SsoConfig
from mastwatch.config.alerts import AlertsConfig
from mastwatch.config.cluster import ClusterConfig
from mastwatch.config.detection import DetectionConfig
from mastwatch.config.judge import JudgeConfig
from mastwatch.config.profile import DeclaredLevels
from mastwatch.config.service import LimitsConfig, PrivacyConfig, RetentionConfig, RunsConfig
from mastwatch.config.trace_url import TraceUrl
from mastwatch.config.urls import AlertmanagerUrls, AppriseUrls, HttpUrl, SecretUrl, Token


class ConfigError(Exception):
    """A setting is wrong. The message names its key and never repeats its value."""


Port = Annotated[int, Field(ge=0, le=65535)]


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "mastwatch"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MASTWATCH_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    config: Path | None = None
    """The TOML file. Give it as a flag or a variable."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Port = 4318
    """OTLP/HTTP, the API, the web pages and `/metrics`."""
    grpc_port: Port = 4317
    """OTLP/gRPC. 0 switches it off."""
    data_dir: Path = Field(default_factory=_default_data_dir)
    """Holds the SQLite store. By default `$XDG_DATA_HOME/mastwatch`, else `~/.local/share/mastwatch`."""
    database_url: SecretStr | None = None
    """A `postgresql://` URL to use in place of SQLite. Needs the `postgres` extra."""
    external_url: HttpUrl | None = None
    """The URL at which people reach this service, for links in alerts. By default it is built from `host` and `port`.
    """
    trace_url: TraceUrl | None = None
    """A link to a run in your tracing tool, with `{trace_id}`, `{conversation}`, `{user}`, `{service}` or `{run}`."""
    shutdown_seconds: PositiveFloat = 8
    """The deadline for draining on SIGTERM."""
    self_check_seconds: NonNegativeFloat = 60
    """How often the service sends itself a test loop, to check that it is detected. 0 switches this off."""
    second_opinion: bool = False
    """Have `serve` ask a model whether long or suspicious runs are stuck, with the back end and budget in `[judge]`."""

    webhook: SecretUrl | None = None
    """Alerts go to this URL, in the format of Alertmanager's webhook."""
    alertmanager: AlertmanagerUrls | None = None
    """Alerts go to each of these Alertmanagers: comma-separated URLs, or `dns+http://name:9093` for replicas."""
    slack_webhook: SecretUrl | None = None
    """Alerts go to this Slack incoming webhook."""
    pagerduty_key: Token | None = None
    """Alerts go to the PagerDuty service that has this Events API v2 integration key."""
    apprise: AppriseUrls | None = None
    """Alerts go to each of these Apprise URLs, for Teams, Discord, e-mail and others. Needs the `apprise` extra."""

    ingest_token: Token | None = None
    """A token that may send spans and poll for stops, for every service. `mastwatch token` makes narrower ones."""
    api_token: Token | None = None
    """An admin's token for every service. It opens the API, the web pages and `/metrics`."""
    metrics_token: Token | None = None
    """Opens `/metrics` and nothing else, for Prometheus."""
    allow_unauthenticated: bool = False
    """Listen beyond loopback without asking for tokens."""
    allowed_hosts: tuple[str, ...] = ()
    """Host headers that a tokenless service accepts, besides loopback names and `external_url`'s."""
    tls_cert: FilePath | None = None
    """A PEM certificate. HTTP and gRPC then both use TLS."""
    tls_key: FilePath | None = None
    """The certificate's PEM key."""
    tls_client_ca: FilePath | None = None
    """Require client certificates signed by this authority."""

    sso: SsoConfig = SsoConfig()
    runs: RunsConfig = RunsConfig()
    limits: LimitsConfig = LimitsConfig()
    retention: RetentionConfig = RetentionConfig()
    privacy: PrivacyConfig = PrivacyConfig()
    detection: DetectionConfig = DetectionConfig()
    alerts: AlertsConfig = AlertsConfig()
    judge: JudgeConfig = JudgeConfig()
    profile: tuple[DeclaredLevels, ...] = ()
    cluster: ClusterConfig = ClusterConfig()

    @property
    def base_url(self) -> str:
        if self.external_url:
            return self.external_url.rstrip("/")
        host = "localhost" if self.host in ("0.0.0.0", "::") else self.host
        return f"{'https' if self.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("tls_cert and tls_key must be set together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("tls_client_ca needs tls_cert and tls_key")
        if self.ingest_token and self.ingest_token == self.api_token:
            raise ValueError("ingest_token and api_token must differ, or every sender could read and stop runs")
        if self.metrics_token and self.metrics_token in (self.ingest_token, self.api_token):
            raise ValueError("metrics_token must differ from ingest_token and api_token")
        return self


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Return the settings, or raise `ConfigError`. A flag that is `None` was not given."""
    try:
        environment = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise ConfigError(f"bad MASTWATCH_* variable (lists and tables are written as JSON): {error}") from None
    given = _merge(environment, {**flags, "config": config})
    from_file = _read_file(Path(given["config"])) if "config" in given else {}
    try:
        return Settings(**_merge(from_file, given))
    except ValidationError as error:
        raise ConfigError(describe(error)) from None


def describe(error: ValidationError) -> str:
    """Name each bad key and what is wrong with it."""
    lines = []
    for problem in error.errors(include_input=False):
        key = ".".join(str(part) for part in problem["loc"])
        reason = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        lines.append(f"bad setting{' ' if key else ''}{key}: {reason.removeprefix('Value error, ')}")
    return "\n".join(lines)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read config file {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"config file {path} is not TOML in UTF-8: {error}") from None
    for key in values:
        # BaseSettings would take these as its own options.
        if key.startswith("_"):
            raise ConfigError(f"bad setting {key}: no such setting")
    return values


def _merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(merged.get(key, {}), dict):
            merged[key] = _merge(merged.get(key, {}), value)
        elif value is not None:
            merged[key] = value
    return merged
