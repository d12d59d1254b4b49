"""Run the scripted team, and print the service's findings and alerts."""

from __future__ import annotations

import itertools
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

import mastwatch
from mastwatch.cli._demo.pages import Page, PageList, Webhook
from mastwatch.cli._demo.team import FAULTY, FLAILING, HEALTHY, LOOPING, RELEASE, SERVICE, ClosingError, Scene, Ticket
from mastwatch.cli._probe import Probe, ProbeError
from mastwatch.cli._shared import printable
from mastwatch.hooks._recording import process
from mastwatch.taxonomy import MODES

T = TypeVar("T")

PATIENCE_SECONDS = 60
CHECK_SECONDS = 0.1
# After the first alerts, a run starts every 2 s, and every 90th one loops.
TRAFFIC_SECONDS = 2.0
RUNS_PER_LOOP = 90
FAULTY_SHARE = 0.08
MAX_WIDTH = 110


class DemoError(Exception):
    pass


class Show:
    def __init__(self, endpoint: str, probe: Probe, webhook: Webhook | None, closing: threading.Event) -> None:
        """Without a `webhook`, the demo uses an existing service and reads alerts from its API."""
        self._endpoint, self._probe, self._closing = endpoint, probe, closing
        self._is_ours = webhook is not None
        self._pages = webhook or PageList(probe, SERVICE)
        self._console = Console(highlight=False, markup=False)
        self._console.width = min(self._console.width, MAX_WIDTH)
        self._numbers = itertools.count(1)
        self._run_ids: deque[str] = deque(maxlen=1_000)

    def play(self, *, exit_on_page: bool) -> None:
        """Return when `closing` is set, or with `exit_on_page` after the first alerts."""
        try:
            with suppress(ClosingError):
                self._connect()
                self._opening()
                self._first_loop()
                if self._is_ours:
                    self._loop_that_only_reading_finds()
                if not exit_on_page:
                    self._keep_going()
        finally:
            # End the runs before exiting, or their alerts would keep firing on a real service for minutes.
            if not self._is_ours:
                self._closing.set()
                for thread in threading.enumerate():
                    if thread.name == "demo-run":
                        thread.join()
                mastwatch.flush(2)
            process.replace(None)

    def _connect(self) -> None:
        if self._is_ours:
            self._wait("the service did not start", lambda: self._read("status"))
        else:
            self._probe.api("status")
            self._probe.send_nothing()
        mastwatch.watch(self._endpoint, service=SERVICE, release=RELEASE, stoppable=True, frameworks=[])
        if self._is_ours:
            self._line(f"mastwatch is serving at {self._probe.address}, with a store that is deleted at exit.")
            self._line("Its issue list holds two weeks of scripted runs, at a made-up price for the scripted model.")
        else:
            self._line(f"Sending to {self._probe.address} as service `{SERVICE}`. It will send real alerts.")

    def _opening(self) -> None:
        scenes = HEALTHY + FAULTY
        self._line(f"\nA scripted team takes {len(scenes)} tickets. Some healthy runs look like loops.", "bold")
        run_ids = [self._start(scene) for scene in scenes]
        table = Table("Run", "What it does", "Calls", "Warnings", box=box.SIMPLE_HEAD, show_edge=False)
        table.columns[2].justify = "right"
        for scene, run_id in zip(scenes, run_ids, strict=True):
            run = self._ended(run_id)
            findings = self._probe.api("findings", run_id=run_id)["findings"]
            table.add_row(printable(run["name"]), scene.about, str(run["tool_calls"]), _verdict(findings))
        self._console.print(table)

    def _ended(self, run_id: str) -> dict[str, Any]:
        def find() -> dict[str, Any] | None:
            ended = self._read("runs", service=SERVICE, state="ended").get("runs", ())
            return next((run for run in ended if run["id"] == run_id), None)

        return self._wait("the service did not report the runs", find)

    def _first_loop(self) -> None:
        self._line(f"\nThe next run gets stuck: it {LOOPING[0].about.lower()}.", "bold")
        run_id = self._start(LOOPING[0])
        self._wait("no alert came for the looping run", lambda: run_id in self._print_pages())

    def _loop_that_only_reading_finds(self) -> None:
        self._line(f"\nNo rule can see the next loop: it {FLAILING.about.lower()}.", "bold")
        self._line("`serve --second-opinion` asks a model to read such runs. Here a scripted judge gives the answer.")
        run_id = self._start(FLAILING)
        self._wait("no alert came from the second opinion", lambda: run_id in self._print_pages())

    def _keep_going(self) -> None:
        self._line("\nThe run that asks for an order is still looping. Open its link to see why, and to stop it.")
        if self._is_ours:
            self._line(f"One line of a prompt in release {RELEASE} is behind it: {self._probe.address}/compare")
        self._line(f"More runs follow, with a loop every few minutes: {self._probe.address}  (Ctrl-C quits)")
        chance = random.Random(0)
        for number in itertools.count(1):
            if self._closing.wait(TRAFFIC_SECONDS):
                return
            if number % RUNS_PER_LOOP == 0:
                self._start(LOOPING[number // RUNS_PER_LOOP % len(LOOPING)])
            else:
                self._start(chance.choice(FAULTY if chance.random() < FAULTY_SHARE else HEALTHY))
            self._print_pages()

    def _start(self, scene: Scene) -> str:
        """Begin a run on a thread of its own, and return its id."""
        number, started = next(self._numbers), threading.Event()
        chance = random.Random(number)

        def work() -> None:
            try:
                with mastwatch.run(f"{scene.name}-{number}", **Ticket.caller(chance)) as run, suppress(ClosingError):
                    self._run_ids.append(run.id)
                    started.set()
                    scene.play(Ticket(run, chance, self._closing))
            except mastwatch.RunStopped as stop:
                self._line(f"\nRunStopped: {stop}", "yellow")

        threading.Thread(target=work, name="demo-run", daemon=True).start()
        started.wait()
        return self._run_ids[-1]

    def _print_pages(self) -> list[str]:
        """Print new alerts and resolutions, and return the ids of the runs whose alert has begun to fire."""
        pages = [page for page in self._pages.take() if page.run_id in self._run_ids]
        for page in pages:
            link = f"{self._probe.address}/runs/{page.run_id}"
            if page.firing:
                self._console.print(_panel(page))
                self._line(link, "cyan")
            else:
                self._line(f"\nAlert resolved: {link}", "green")
        return [page.run_id for page in pages if page.firing]

    def _read(self, path: str, **query: object) -> dict[str, Any]:
        try:
            return self._probe.api(path, **query)
        except ProbeError as error:
            if error.passing:
                return {}
            raise

    def _wait(self, otherwise: str, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            if self._closing.wait(CHECK_SECONDS):
                raise ClosingError
            if time.monotonic() > deadline:
                raise DemoError(f"{otherwise} within {PATIENCE_SECONDS} s; `mastwatch doctor` can tell more")
        return value

    def _line(self, text: str, style: str | None = None) -> None:
        # The terminal does the wrapping, because a link with a line break in it could not be clicked.
        self._console.print(printable(text), style=style, soft_wrap=True)


def _mode(mode: str | None) -> str:
    return f"{mode} {MODES[mode].name}" if mode in MODES else "not a MAST mode"


def _verdict(findings: list[dict[str, Any]]) -> Text:
    said = dict.fromkeys(_mode(finding["mode"]) for finding in findings if finding["severity"] != "info")
    return Text(printable("\n".join(said)), "yellow") if said else Text("none", "green")


def _panel(page: Page) -> Panel:
    body = Text.assemble(printable(page.summary), ("\n\nFix: ", "bold"), printable(page.fix))
    title = Text(f"ALERT firing: {_mode(page.mode)}", "bold red")
    return Panel(body, title=title, title_align="left", border_style="red")
