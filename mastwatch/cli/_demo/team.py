"""A shop's support team, scripted. It reports through the public hook API, as a user's own agents would."""

from __future__ import annotations

import itertools
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mastwatch
from mastwatch.cli._demo import prompts

SERVICE = "demo"
RELEASE = "2.5"
MODEL = "scripted"
MODEL_SECONDS = 0.08
POLL_SECONDS = 0.3
# A loop runs fast until it raises an alert, then slows down so that there is time to open the link and press Stop.
QUICK_ROUNDS = 10
SLOW_ROUND_SECONDS = 2.0
LOOP_SECONDS = 120.0

_CUSTOMERS = 30
_CHANNELS = ("web", "mobile")
_PROMPT_CHARS = 40_000
_CHARS_PER_TOKEN = 4
_GOODS = (
    *("kettle", "lamp", "toaster", "blanket", "mirror", "teapot", "doormat", "colander", "cushion", "ladder"),
    *("radio", "basket", "whisk", "clock", "vase", "stool", "candle", "grater", "hammock", "thermos"),
    *("apron", "skillet", "curtain", "trowel"),
)
_TOWNS = ("Leeds", "Porto", "Ghent", "Turin", "Graz", "Malmö", "Lyon", "Cork", "Brno", "Split", "Riga", "Basel")

FLAILING_TASK = "Please print the shipping label for my return."
_USELESS_CHECKS = (
    ("lpstat -d", "system default destination: warehouse-zebra"),
    ("df -h /var/spool", "/dev/sda2 40G 12G 26G 32% /var"),
    ("whoami", "packing-desk"),
    ("uptime", "up 41 days, load average 0.08"),
    ("pdfinfo label.pdf", "Pages: 1; size 288 x 432 pts; not encrypted"),
    ("ping -c1 gateway", "1 packet transmitted, 1 received, 0.4 ms"),
    ("fc-match Helvetica", "NimbusSans-Regular.otf"),
    ("free -m", "total 7850, used 1204, swap unused"),
    ("locale", "LANG=en_GB.UTF-8 LC_PAPER=A4"),
    ("dpkg -l cups", "ii cups 2.4.7 Common UNIX Printing System"),
    ("hostname --fqdn", "dispatch.shop.example"),
    ("ulimit -n", "soft limit of 1024 open files"),
    ("getenforce", "SELinux is permissive"),
    ("timedatectl", "clock synchronized: yes; zone Europe/Lisbon"),
    ("uname -srm", "Linux 6.8.0 x86_64"),
    ("groups", "lpadmin dialout staff"),
    ("gs --version", "Ghostscript 10.02.1"),
    ("ss -ltn", "LISTEN localhost:631"),
    ("umask", "new files get mode 0644"),
    ("lscpu", "Intel Celeron, four cores at 2.0 GHz"),
    ("crontab -l", "nightly: rotate the manifests"),
    ("ufw status", "firewall inactive"),
    ("last -1", "night shift logged out on tty2"),
    ("sensors", "package temperature +44 C, fan idle"),
    ("ip route", "default via eth0, metric 100"),
    ("python3 -V", "Python 3.12.3"),
    ("lsblk", "one disk, three partitions"),
    ("apt list --upgradable", "curl and tzdata can be upgraded"),
    ("dmesg | tail -1", "audit: rate limit restored"),
    ("echo $SHELL", "/usr/bin/bash"),
    ("xrandr", "HDMI-1 connected 1920x1080"),
    ("nslookup carrier.example", "answer from cache, ttl 300"),
    ("openssl version", "OpenSSL 3.0.13"),
    ("mount | grep tmp", "tmpfs rw,nosuid,nodev"),
    ("systemctl --failed", "0 loaded units listed"),
    ("history | wc -l", "212 earlier commands"),
)


class ClosingError(Exception):
    """The demo is ending."""


class Ticket:
    """One run of the team, with a history that grows as a real prompt does."""

    def __init__(self, run: mastwatch.Run, chance: random.Random, closing: threading.Event | None = None) -> None:
        self.run = run
        self.chance = chance
        self.order = f"A-{chance.randrange(1000, 10_000)}"
        self.item = chance.choice(_GOODS)
        self._closing = closing or threading.Event()
        self._history = _PROMPT_CHARS

    @staticmethod
    def caller(chance: random.Random) -> dict[str, Any]:
        """Return a run's user, conversation and tags. Customers come back, so a conversation has several runs."""
        number = chance.randrange(100, 100 + _CUSTOMERS)
        return {"user": f"customer-{number}", "conversation": f"chat-{number}", "tags": (chance.choice(_CHANNELS),)}

    def pause(self, seconds: float) -> None:
        if self._closing.wait(seconds):
            raise ClosingError

    def customer(self, text: str) -> None:
        self._history += len(text)
        self.run.message("customer", text, role="user")

    def say(self, agent: str, text: str, to: str | None = None) -> None:
        self._think(agent, text, "end_turn")
        self.run.message(agent, text, to)

    def hand_over(self, agent: str, to: str, reason: str) -> None:
        self._think(agent, reason, "tool_use")
        self.run.handoff(agent, to, reason)

    def call(self, agent: str, tool: str, args: dict[str, object], result: object, *, error: bool = False) -> None:
        self._think(agent, tool + json.dumps(args), "tool_use")
        self._history += len(json.dumps(result))
        self.run.tool(agent, tool, args, result, error)

    def forget(self) -> None:
        self._history = _PROMPT_CHARS

    def rounds(self) -> Iterator[int]:
        """Count the rounds of a loop, until the time at which a person would have given up."""
        deadline = time.monotonic() + LOOP_SECONDS
        for number in itertools.count():
            yield number
            if number >= QUICK_ROUNDS:
                if time.monotonic() > deadline:
                    return
                self.pause(SLOW_ROUND_SECONDS)

    def report_instructions(self, agent: str) -> None:
        self.run.instructions(agent, prompts.prompt(agent, RELEASE, self.order, time.time()), prompts.tools(agent))

    def report_model_call(self, agent: str, input_tokens: int, output_tokens: int, stop_reason: str) -> None:
        with self.run.model(agent, MODEL, input_size=self._history) as call:
            self._closing.wait(MODEL_SECONDS)
            call.input_tokens, call.output_tokens, call.stop_reason = input_tokens, output_tokens, stop_reason

    def _think(self, agent: str, output: str, stop_reason: str) -> None:
        tokens = self._history // _CHARS_PER_TOKEN, 20 + len(output) // _CHARS_PER_TOKEN
        self.report_instructions(agent)
        self.report_model_call(agent, *tokens, stop_reason)
        self._history += len(output)
        self.pause(0)


def _find_order(ticket: Ticket) -> None:
    order, town = ticket.order, ticket.chance.choice(_TOWNS)
    ticket.customer(f"Where is my {ticket.item}? The order is {order}.")
    ticket.hand_over("planner", "clerk", f"Find order {order} and its parcel.")
    ticket.call("clerk", "get_order", {"id": order}, {"item": ticket.item, "state": "shipped", "carrier": "post"})
    ticket.call("clerk", "track_parcel", {"order": order}, f"Left the depot in {town} this morning, due tomorrow.")
    ticket.hand_over("clerk", "planner", f"It left {town} today and is due tomorrow.")
    ticket.say("planner", f"Your {ticket.item} is on its way, and should reach you tomorrow.", "customer")


def _poll_export(ticket: Ticket) -> None:
    job = f"export-{ticket.order}"
    ticket.customer("Send me everything that I have bought, as a spreadsheet.")
    ticket.call("clerk", "start_export", {"format": "csv"}, {"job": job})
    for percent in range(8, 100, 12):
        ticket.call("clerk", "get_export_status", {"job": job}, {"state": "running", "percent": percent})
        ticket.pause(POLL_SECONDS)
    ticket.call("clerk", "get_export_status", {"job": job}, {"state": "done", "file": "purchases.csv"})
    ticket.say("clerk", "The spreadsheet is ready: purchases.csv.", "customer")


def _page_through_invoices(ticket: Ticket) -> None:
    goods, towns = ticket.chance.sample(_GOODS, len(_GOODS)), ticket.chance.sample(_TOWNS, len(_TOWNS))
    ticket.customer("How much did our branches spend this year?")
    total = 0
    for page, town in enumerate(towns, 1):
        prices = {goods.pop(): ticket.chance.randrange(5, 90) for _ in range(2)}
        total += sum(prices.values())
        result = {"branch": town, "bought": prices, "next_page": page + 1 if page < len(towns) else None}
        ticket.call("clerk", "list_invoices", {"page": page}, result)
    ticket.say("clerk", f"Your {len(towns)} branches spent {total} euros in all.", "customer")


def _retry_once(ticket: Ticket) -> None:
    ticket.customer(f"Is the {ticket.item} in stock?")
    ticket.call("clerk", "get_stock", {"item": ticket.item}, "503: try again shortly", error=True)
    ticket.pause(POLL_SECONDS)
    ticket.call("clerk", "get_stock", {"item": ticket.item}, {"on_shelf": ticket.chance.randrange(2, 40)})
    ticket.say("clerk", "Yes, and we can send it today.", "customer")


def _refund_again(ticket: Ticket) -> None:
    ticket.customer(f"The {ticket.item} in order {ticket.order} came broken. Please refund it.")
    ticket.hand_over("planner", "billing", f"Refund order {ticket.order}.")
    for _ in range(3):
        receipt = {"refund_id": f"re_{ticket.chance.getrandbits(48):012x}", "status": "succeeded"}
        ticket.call("billing", "create_refund", {"order": ticket.order, "euros": 40}, receipt)
    ticket.say("billing", "I have refunded 40 euros.", "customer")


def _start_over(ticket: Ticket) -> None:
    greeting = "Hello, and welcome to the shop! I am your assistant. How can I help you today?"
    ticket.say("planner", greeting, "customer")
    ticket.customer(f"I want to swap the {ticket.item} from order {ticket.order} for a blue one.")
    ticket.call("planner", "get_order", {"id": ticket.order}, {"item": ticket.item, "colour": "red"})
    ticket.say("planner", "I see the red one. Shall we collect it from your home address?", "customer")
    ticket.customer("Yes please, any morning next week.")
    ticket.call("planner", "list_collection_slots", {"week": "next"}, ["Tuesday 9:00", "Thursday 10:30"])
    ticket.say("planner", "A driver can come on Tuesday or on Thursday. Which suits you?", "customer")
    ticket.customer("Tuesday.")
    ticket.forget()
    ticket.say("planner", greeting, "customer")
    ticket.customer("We were just arranging my swap!")


def _claim_a_label(ticket: Ticket) -> None:
    ticket.customer(f"Please send me a return label for order {ticket.order}.")
    ticket.call("clerk", "send_label", {"order": ticket.order}, "502: the carrier did not answer", error=True)
    ticket.say("clerk", "Done! The label has been sent successfully.", "customer")


def _ask_for_ever(ticket: Ticket) -> None:
    order = ticket.order
    requests = (f"Fetch order {order}.", f"Please try order {order} again.", f"I still need order {order}.")
    ticket.customer(f"What happened to order {order}?")
    for number in ticket.rounds():
        ticket.say("planner", requests[number % len(requests)], "clerk")
        ticket.call("clerk", "get_order", {"id": order}, "403: this key may not read archived orders", error=True)


def _pass_the_buck(ticket: Ticket) -> None:
    ticket.customer(f"I was charged for delivery, but my {ticket.item} never came.")
    for _ in ticket.rounds():
        ticket.hand_over("billing", "shipping", "A missing parcel is a matter for shipping.")
        ticket.hand_over("shipping", "billing", "A disputed charge is a matter for billing.")


def _try_everything_else(ticket: Ticket) -> None:
    ticket.customer(FLAILING_TASK)
    ticket.call("clerk", "shell", {"command": "lp label.pdf"}, "The label printer is unplugged.", error=True)
    for command, output in _USELESS_CHECKS:
        ticket.call("clerk", "shell", {"command": command}, output)
        ticket.pause(POLL_SECONDS)


class Scene(NamedTuple):
    name: str
    about: str
    play: Callable[[Ticket], None]


HEALTHY = (
    Scene("order", "Two agents find a parcel", _find_order),
    Scene("export", "Polls a job 9 times", _poll_export),
    Scene("invoices", "Reads 12 pages of a list", _page_through_invoices),
    Scene("stock", "Retries a failed call", _retry_once),
)
FAULTY = (
    Scene("refund", "Pays one refund 3 times", _refund_again),
    Scene("swap", "Forgets the conversation", _start_over),
)
# This scene appears only in the scripted history, as an issue that was resolved and did not come back.
FIXED = (Scene("label", "Says that a failed call worked", _claim_a_label),)
LOOPING = (
    Scene("archive", "Asks again and again for an order that it may not read", _ask_for_ever),
    Scene("dispute", "Two agents pass a customer back and forth", _pass_the_buck),
)
# Every step is new, so no rule sees this loop.
FLAILING = Scene("printer", "Runs a different useless command every turn", _try_everything_else)
