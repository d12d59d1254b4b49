"""The command that `mastwatch run` starts. It shares the terminal, and gets the signals that are sent to `run`."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from typing import NoReturn

from mastwatch.bounded import keep_latest
from mastwatch.proxy.programs import Launch

MAX_REFUSALS = 5
"""A command is ended when this many of its requests for one task have been refused."""
STOPPED_EXIT_CODE = 1
_KILL_AFTER_SECONDS = 5.0
_MAX_TASKS = 10_000
# Windows has only some of these.
_FROM_KEYBOARD = [getattr(signal, name) for name in ("SIGINT", "SIGQUIT") if hasattr(signal, name)]
_FORWARDED = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class Child:
    def __init__(self, launch: Launch) -> None:
        """Start the command. Raises `OSError` if it cannot be started."""
        self.was_ended = False
        """It was ended because it kept trying after a stop."""
        self._refusals: Counter[str] = Counter()
        self._process: subprocess.Popen[bytes] | None = None
        self._early_signals: list[int] = []
        for number in (*_FROM_KEYBOARD, *_FORWARDED):
            # A signal that is ignored, as under `nohup`, must stay ignored in the command too.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._pass_on)
        # It inherits the descriptors that `run` was given, such as those of `<(...)`. Python's own are not inheritable.
        self._process = subprocess.Popen(launch.arguments, env=launch.environment, close_fds=False)
        for number in self._early_signals:
            self._process.send_signal(number)

    async def wait(self) -> int:
        """Return the exit code, or the negative number of the signal that ended it."""
        assert self._process
        return await asyncio.to_thread(self._process.wait)

    def note_refusal(self, task: str) -> None:
        keep_latest(self._refusals, task, self._refusals[task] + 1, _MAX_TASKS)
        if self._refusals[task] >= MAX_REFUSALS and self._process and not self.was_ended:
            self.was_ended = True
            self._process.terminate()
            killer = threading.Timer(_KILL_AFTER_SECONDS, self._process.kill)
            killer.daemon = True
            killer.start()

    def _pass_on(self, number: int, _frame: object) -> None:
        if self._process is None:
            self._early_signals.append(number)
        # The terminal sends Ctrl-C to the command too, and a second one would mean "quit at once" to many programs.
        elif not (number in _FROM_KEYBOARD and _is_in_foreground()):
            self._process.send_signal(number)


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def exit_as(code: int) -> NoReturn:
    """Exit the way that the command did. A shell leaves a loop on Ctrl-C only if its child died of the signal."""
    if code < 0 and -code in (signal.SIGINT, signal.SIGTERM):
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)
