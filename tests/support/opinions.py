"""Scripted second opinions, and runs in which no rule can see a loop."""

import json
import random

from mastwatch.events import Event
from tests.support.model_server import Turn

REASON = "It searches for something else each time, and uses none of it."
START = 1_790_000_000


def answer(verdict, since=0, explanation=REASON):
    return json.dumps({"explanation": explanation, "verdict": verdict, "since": since})


def opines(verdict, since=0, explanation=REASON, **options):
    return Turn(answer(verdict, since, explanation), **options)


def words(chance, count):
    return " ".join("".join(chance.choices("ghijklmnopqrstuvwxyz", k=6)) for _ in range(count))


def fresh_steps(count, run="r1", size=30, **fields):
    chance = random.Random(run)
    call = {"kind": "tool", "run": run, "agent": "clerk", "tool": "search"} | fields
    return [Event(**call, time=START + 3 * n, args=words(chance, 4), result=words(chance, size)) for n in range(count)]


def repeated_steps(count, run="r1"):
    call = {"kind": "tool", "run": run, "agent": "clerk", "tool": "get_order", "args": '{"id":"A-1009"}'}
    return [Event(**call, time=START + 3 * n, result="403 forbidden", error=True) for n in range(count)]
