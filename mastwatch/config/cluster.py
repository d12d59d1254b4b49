"""The `[cluster]` table."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, PositiveFloat, SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import MultiHostUrl

from mastwatch.config.section import Section

PLAIN_SCHEME = "rabbitmq-stream"
TLS_SCHEME = "rabbitmq-stream+tls"


class ClusterConfig(Section):
    role: Literal["single", "receiver", "worker"] = "single"
    """This process's role in the cluster."""
    broker_url: SecretStr | None = None
    """`rabbitmq-stream://user:password@host:5552,other:5552/vhost`, or `rabbitmq-stream+tls://` (port 5551)."""
    broker_ca: FilePath | None = None
    """A CA file that verifies the broker's certificate, in place of the system's authorities."""
    stream: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")] = "mastwatch"
    """The super stream's name. The user needs all three permissions on names that start with it."""
    partitions: Annotated[int, Field(ge=1, le=256)] = 8
    """The most workers that can be busy at once, up to 256. Fixed when the stream is created, as are the next two."""
    retention_hours: PositiveFloat = 6
    """How long the broker keeps spans, read or not."""
    partition_megabytes: PositiveFloat = 1024
    """How much the broker keeps of each partition."""

    @field_validator("broker_url")
    @classmethod
    def _is_broker_url(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        try:
            url = MultiHostUrl(secret.get_secret_value())
            valid = url.scheme in (PLAIN_SCHEME, TLS_SCHEME) and url.hosts()[0]["username"]
        except (ValidationError, IndexError):
            valid = False
        if not valid:
            raise ValueError(f"must look like {PLAIN_SCHEME}://user:password@host:5552, or {TLS_SCHEME}://...")
        return secret

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.role != "single" and self.broker_url is None:
            raise ValueError(f"a {self.role} needs broker_url")
        if self.broker_ca and self.broker_url and MultiHostUrl(self.broker_url.get_secret_value()).scheme != TLS_SCHEME:
            raise ValueError(f"broker_ca needs a broker_url that starts with {TLS_SCHEME}://")
        return self
