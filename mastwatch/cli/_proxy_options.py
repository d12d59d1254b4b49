"""The options that `run` and `proxy` share, and the hooks' core set up from them."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mastwatch.cli._shared import fail, settings_or_exit
from mastwatch.config import Settings
from mastwatch.findings import Finding
from mastwatch.hooks._api.watch import watch

NO_SERVICE = "none"
"""The endpoint that stands for no service."""


class GuardMode(StrEnum):
    nudge = "nudge"
    stop = "stop"


ServiceOption = Annotated[
    str | None, typer.Option("--service", envvar="MASTWATCH_SERVICE", help="The pipeline's name in alerts and metrics.")
]
GuardOption = Annotated[
    GuardMode | None,
    typer.Option("--guard", help="Stop a run that loops or passes its budget. `nudge` first warns the model twice."),
]
BudgetOption = Annotated[
    float | None, typer.Option("--budget", metavar="DOLLARS", help="What one run may cost. Needs --guard.")
]
UpstreamOption = Annotated[
    list[str] | None,
    typer.Option(
        "--upstream",
        metavar="NAME=URL",
        help="Forward /NAME to this base URL. The names openai, anthropic and gemini replace those providers.",
    ),
]


def load_settings(config: Path | None, guard: GuardMode | None, budget: float | None) -> Settings:
    if budget is not None and not guard:
        fail("--budget needs --guard, which is what stops a run")
    if budget is not None and not 0 < budget < float("inf"):
        fail("--budget must be a number of dollars above 0")
    settings = settings_or_exit(config)
    if budget is None:
        return settings
    budgets = [*(each.model_dump() for each in settings.detection.budgets), {"dollars": budget}]
    return settings_or_exit(config, detection={"budgets": budgets})


def ingest_token(settings: Settings) -> str | None:
    return settings.ingest_token.get_secret_value() if settings.ingest_token else None


def start_watching(
    settings: Settings,
    guard: GuardMode | None,
    endpoint: str,
    service: str | None,
    *,
    unguarded: bool | Callable[[Finding], bool] = False,
) -> None:
    """Call `watch()` as the settings say. `unguarded` is its `guard` when no run is to be stopped."""
    try:
        watch(
            endpoint,
            send=endpoint != NO_SERVICE,
            service=service,
            token=ingest_token(settings),
            frameworks=(),
            redact=settings.privacy.redact,
            guard=unguarded if guard is None else "nudge" if guard is GuardMode.nudge else True,
            detection=settings.detection.model_dump(exclude_unset=True),
            stoppable=True,
        )
    except ValueError as error:
        fail(str(error))


def raise_open_file_limit() -> None:
    # Each stream takes two descriptors, and a shell's usual limit is 256 or 1,024.
    if os.name == "posix":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_000 if hard < 0 else min(hard, 65_536)), hard))
