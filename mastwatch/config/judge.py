"""The `[judge]` table."""

from __future__ import annotations

import math
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    HttpUrl,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mastwatch.config.money import PriceConfig
from mastwatch.config.section import Section
from mastwatch.hosts import is_loopback
from mastwatch.taxonomy import MODES

Share = Annotated[float, Field(ge=0, le=1)]
ModelName = Annotated[str, Field(min_length=1)]

# With the instructions, this stays below the 100,000 tokens above which the default model's price rises fivefold.
_TOKENS_PER_CALL = 90_000
# A model on the user's own server often has a small context, and some servers cut a longer prompt without an error.
_SELF_HOSTED_TOKENS_PER_CALL = 12_000
_TOKENS_PER_RUN = 384_000


class QuestionConfig(Section):
    """A check of your own, which the judge answers beside the 14 modes."""

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
    """Names its findings and its rate. Lower-case letters, digits and `_`."""
    ask: Annotated[str, Field(min_length=1, max_length=1_000)]
    """The question in plain words, phrased so that yes means there is a problem."""
    service: str = "*"
    """The services that it is asked about, as a pattern."""


class JudgeConfig(Section):
    enabled: bool = False
    """Judge live runs in `serve`."""

    backend: Literal["anthropic", "openai", "files"] = "anthropic"
    """`openai` needs `base_url` and `model`. `files` needs `folder`."""
    folder: Path | None = None
    """Where the `files` back end writes questions and looks for their answers."""
    model: ModelName = "claude-haiku-5-5"
    """Any model's name."""
    confirm_model: ModelName | None = None
    """A stronger model on the same back end, which must agree before a verdict becomes a finding."""
    base_url: HttpUrl | None = None
    """The model API's URL. If unset, the SDK reads `ANTHROPIC_BASE_URL`. A loopback URL bypasses `HTTP_PROXY`."""
    api_key: SecretStr | None = None
    """The model API's key. If this and `base_url` are unset, the SDK finds a key, as in `ANTHROPIC_API_KEY`."""
    effort: Literal["low", "medium", "high"] | None = None
    """How hard a reasoning model thinks. Without it, the model's own default."""

    sample_rate: Share = 0.1
    """The share of runs in the random sample."""
    every_steps: PositiveInt = 50
    """Events between periodic checks."""
    every_seconds: PositiveFloat = 300
    """The longest that a sampled run's new event waits for a check to fall due."""
    periodic_checks_per_run: NonNegativeInt = 8
    """The most periodic checks for one sampled run."""
    warning_checks_per_run: NonNegativeInt = 2
    """The cap on checks that a rule's finding starts. 0 keeps the judge to the random sample."""
    explain_failures: bool = True
    """Look for the cause of a run that ends in an error, while over half of the day's budget is left. Also allow one
    check beyond the cap for an alert that has no cause yet.
    """

    transcript_tokens: Annotated[int, Field(ge=1_000)] | None = None
    """How much of a run one call holds, at three bytes a token. By default 90,000, or 12,000 for a model that you host:
    one on the `openai` back end or on loopback."""
    max_parts: Annotated[int, Field(ge=1, le=1_000)] | None = None
    """A longer run is read in up to this many calls once it is over, and abridged only beyond that. By default, enough
    for 384,000 tokens."""
    answer_tokens: PositiveInt = 8_000
    """The answer's limit. A model's thinking counts towards it."""
    min_confidence: Share = 0.6
    """A yes with a lower confidence counts as unknown."""
    questions: Annotated[tuple[QuestionConfig, ...], Field(max_length=50)] = ()
    page_modes: tuple[str, ...] = ()
    """Modes, or names of your own questions, for which the judge may raise an alert, such as `["1.2", "2.3"]`."""
    page_confidence: Share = 0.9
    """The confidence that the judge needs to raise an alert."""

    daily_dollars: Annotated[float, Field(ge=0, le=1e9)] = 5
    """A hard limit on spending for each UTC day, shared by all nodes."""
    prices: dict[str, PriceConfig] = Field(default_factory=dict)
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    """The most concurrent model calls on each node."""
    queue_size: PositiveInt = 1_000
    """The most checks that may wait on each node. A full queue drops periodic checks first and end-of-run checks last.
    """
    deadline_seconds: PositiveFloat = 120
    """The time limit for one model call, from connecting to the last byte."""
    backoff_seconds: PositiveFloat = 2
    """The first pause in an outage. Each later one is twice as long, up to five minutes."""

    @property
    def loopback_host(self) -> str | None:
        """The host of `base_url`, if that is on this machine."""
        host = (self.base_url.host if self.base_url else None) or ""
        return host if is_loopback(host.strip("[]")) else None

    @property
    def tokens_per_call(self) -> int:
        self_hosted = self.backend == "openai" or self.loopback_host
        return self.transcript_tokens or (_SELF_HOSTED_TOKENS_PER_CALL if self_hosted else _TOKENS_PER_CALL)

    @property
    def most_calls(self) -> int:
        return self.max_parts or math.ceil(_TOKENS_PER_RUN / self.tokens_per_call)

    def questions_for(self, service: str) -> dict[str, str]:
        """Return each question's text by its name. Where two of one name match, the later one wins."""
        return {question.name: question.ask for question in self.questions if fnmatchcase(service, question.service)}

    @field_validator("page_modes")
    @classmethod
    def _known_modes(cls, modes: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        known = [*MODES, *(question.name for question in info.data.get("questions", ()))]
        if not set(known) >= set(modes):
            raise ValueError(f"each must be one of {', '.join(known)}")
        return modes

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not (set(key.get_secret_value()) or {" "}) <= set(map(chr, range(33, 127))):
            raise ValueError("must be printable ASCII, with no space or line break")
        return key

    @model_validator(mode="after")
    def _backend_has_what_it_needs(self) -> Self:
        # There is no default host, because this back end is often chosen to keep the agents' text in-house.
        if self.backend == "openai" and (self.base_url is None or "model" not in self.model_fields_set):
            raise ValueError('backend "openai" needs base_url and model')
        if self.backend == "files" and self.folder is None:
            raise ValueError('backend "files" needs folder')
        return self
