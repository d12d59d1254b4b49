"""The state that `watch()` sets up for the whole process, and what happens to it at a fork and at exit."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mastwatch.hooks._sending.connection import Connection
    from mastwatch.hooks._sending.sender import Sender
    from mastwatch.hooks._steering.guard import Guard
    from mastwatch.hooks._steering.polling import SettingsListener, StopListener
    from mastwatch.privacy.redact import Redactor


@dataclass(slots=True)
class Client:
    service: str
    release: str
    redactor: Redactor
    detection: Mapping[str, Any] = field(default_factory=dict)
    connection: Connection | None = None
    sender: Sender | None = None
    stops: StopListener | None = None
    guard: Guard | None = None
    settings: SettingsListener | None = None


active: Client | None = None
substitute: Callable[[Client | None], Client] | None = None
"""Set by the pytest plug-in, so that a `watch()` in the code under test does not take the test's guard away."""


def replace(client: Client | None) -> None:
    global active
    previous, active = active, substitute(client) if substitute else client
    for part in (previous.sender, previous.stops, previous.settings) if previous else ():
        if part:
            part.close()


def _after_fork() -> None:
    if active:
        if active.connection:
            active.connection.reopen()
        for part in (active.sender, active.stops, active.guard, active.settings):
            if part:
                part.reset()


@atexit.register
def _at_exit() -> None:
    if active and active.sender:
        active.sender.finish()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
