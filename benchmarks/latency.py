"""The time from the span that reveals a loop to its alert reaching a webhook, when idle and at half of peak load."""

import itertools
import statistics
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.load import BATCH, Traffic, request, requests, send, wait_until_analysed
from tests.support.programs import eventually
from tests.support.service import receiver, serve

BUSY_RUNS = 2_000
PEAK_SPANS = 60_000
LOOPS = 300
SECONDS = 30
STEPS_TO_CALIBRATE = 30


class Arrivals(list):
    """Stands in for the receiver's list of bodies, and notes when each run's alert arrived."""

    def __init__(self):
        super().__init__()
        self.times = {}

    def append(self, body):
        for alert in body["alerts"]:
            self.times.setdefault(alert["annotations"]["run"], time.monotonic())


def busy_bodies(traffic, spans):
    return requests([traffic.progress(f"busy-{step % BUSY_RUNS}") for step in range(spans)])


def peak_rate(service, traffic):
    bodies, before = busy_bodies(traffic, PEAK_SPANS), service.metric("mastwatch_events_total")
    began = time.monotonic()
    for body in bodies:
        send(service, body)
    wait_until_analysed(service, before + PEAK_SPANS)
    return PEAK_SPANS / (time.monotonic() - began)


def steps_before_the_page(service, traffic):
    send(service, request([traffic.stuck("calibration") for _ in range(STEPS_TO_CALIBRATE)]))
    return eventually(service.pages)[0]["event"]


def paced(action, items, seconds):
    """Start a thread that spreads `items` evenly over `seconds`."""

    def work():
        began = time.monotonic()
        for number, item in enumerate(items):
            time.sleep(max(0.0, began + seconds * number / len(items) - time.monotonic()))
            action(item)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


def measure(service, traffic, arrivals, label, lead_up, rate):
    """Return the delays of alerts and of reads, and the rate of spans that was really sent."""
    names = [f"{label}-{number}" for number in range(LOOPS)]
    background = busy_bodies(traffic, int(rate * SECONDS))
    # The calls are generated together, because a wait before the last one would be detected as a backoff.
    loops = {name: [traffic.stuck(name) for _ in range(lead_up + 1)] for name in names}
    send(service, request([span for spans in loops.values() for span in spans[:-1]]))
    sent, reads = {}, {"/metrics": [], "/": []}

    def offend(name):
        sent[name] = time.monotonic()
        send(service, request(loops[name][-1:]))

    def read(path):
        began = time.monotonic()
        service.http.get(path).raise_for_status()
        reads[path].append(time.monotonic() - began)

    began = time.monotonic()
    for thread in [
        paced(lambda body: send(service, body), background, SECONDS),
        paced(offend, names, SECONDS),
        paced(read, list(itertools.islice(itertools.cycle(reads), 2 * SECONDS)), SECONDS),
    ]:
        thread.join()
    reached = len(background) * BATCH / (time.monotonic() - began)
    eventually(lambda: arrivals.times.keys() >= sent.keys())
    delays = [arrivals.times[name] - sent[name] for name in names]
    assert min(delays) > 0, "a run paged before its offending span"
    return statistics.quantiles(delays, n=100), reads, reached


def main():
    traffic = Traffic()
    with (
        tempfile.TemporaryDirectory() as folder,
        receiver() as webhook,
        serve(Path(folder), "--webhook", webhook.url) as service,
    ):
        webhook.bodies = arrivals = Arrivals()
        lead_up = steps_before_the_page(service, traffic)
        peak = peak_rate(service, traffic)
        print(f"peak: {peak:,.0f} spans a second")
        idle = None
        for label, rate in (("idle", 0), ("half of peak", peak / 2)):
            percentiles, reads, reached = measure(service, traffic, arrivals, label, lead_up, rate)
            idle = idle or percentiles[98]
            slowest = ", ".join(f"{path} {max(times):.2f} s" for path, times in reads.items())
            print(
                f"{label} ({reached:,.0f} spans a second): page p50 {percentiles[49]:.2f} s, "
                f"p99 {percentiles[98]:.2f} s ({percentiles[98] / idle:.1f}x idle); slowest read: {slowest}"
            )


if __name__ == "__main__":
    main()
