"""How soon a quiet service's loop raises an alert while another service sends all that it can."""

import itertools
import statistics
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.latency import BUSY_RUNS, Arrivals
from benchmarks.load import BATCH, HEADERS, Traffic, request
from tests.support.programs import eventually
from tests.support.service import receiver, serve

FLOODERS = 8
LOOPS = 30
SECONDS_BETWEEN_LOOPS = 0.5
# This placeholder begins each span's id. It is replaced for each request, so one body can be resent as new spans.
MARK = b"\xf5\xf6\xf7\xf8"


def flood_bodies(traffic):
    spans = [traffic.progress(f"busy-{step % BUSY_RUNS}") for step in range(30 * BUSY_RUNS)]
    for span in spans:
        span.span_id = MARK + span.span_id[len(MARK) :]
    return [request(spans[start : start + BATCH], "noisy") for start in range(0, len(spans), BATCH)]


def flood(service, bodies, numbers, stop):
    """Send with no pause, not even after a refusal."""
    statuses = Counter()
    while not stop.is_set():
        number = next(numbers)
        body = bodies[number % len(bodies)].replace(MARK, number.to_bytes(len(MARK)))
        statuses[service.http.post("/v1/traces", content=body, headers=HEADERS).status_code] += 1
    return statuses


def page_delays(service, traffic, arrivals, label):
    """Return the time from each loop to its alert. Raises if a loop's spans are refused."""
    sent = {}
    for name in (f"{label}-{number}" for number in range(LOOPS)):
        body = request([traffic.stuck(name) for _ in range(12)], name)
        sent[name] = time.monotonic()
        service.export(body)
        time.sleep(SECONDS_BETWEEN_LOOPS)
    eventually(lambda: arrivals.times.keys() >= sent.keys(), 120)
    return [arrivals.times[name] - began for name, began in sent.items()]


def main():
    traffic, stop, numbers = Traffic(), threading.Event(), itertools.count()
    bodies = flood_bodies(traffic)
    with (
        tempfile.TemporaryDirectory() as folder,
        receiver() as webhook,
        serve(Path(folder), "--webhook", webhook.url) as service,
        ThreadPoolExecutor(FLOODERS) as pool,
    ):
        webhook.bodies = arrivals = Arrivals()
        idle = page_delays(service, traffic, arrivals, "idle")
        flooders = [pool.submit(flood, service, bodies, numbers, stop) for _ in range(FLOODERS)]
        try:
            flooded = page_delays(service, traffic, arrivals, "flooded")
            backlog = service.metric("mastwatch_backlog_spans")
        finally:
            stop.set()
        statuses = sum((flooder.result() for flooder in flooders), Counter())
    for label, delays in (("idle", idle), ("in a flood", flooded)):
        print(
            f"{label}: median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s of {LOOPS}; none refused"
        )
    print(f"{statistics.median(flooded) / statistics.median(idle):.1f}x idle, behind {backlog:,.0f} waiting spans")
    print(f"the flood's requests by status: {dict(statuses)}")


if __name__ == "__main__":
    main()
