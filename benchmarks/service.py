"""The service's CPU per span and memory per live run, with detection, redaction and storage on."""

import tempfile
from pathlib import Path

from benchmarks.load import BATCH, Traffic, parsing_seconds, requests, send, usage, wait_until_analysed
from tests.support.service import serve

# Each case gives the number of runs, the steps in each run, and the spans in each request.
CASES = [(2_000, 30, BATCH), (20_000, 10, BATCH), (500, 30, 10)]


def measure(runs, steps, batch):
    traffic = Traffic()
    bodies = requests([traffic.progress(f"run-{run}") for _ in range(steps) for run in range(runs)], batch)
    spans, baseline = runs * steps, parsing_seconds(bodies)
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as service:
        cpu_before, memory_before = usage(service)
        for body in bodies:
            send(service, body)
        wait_until_analysed(service, spans)
        cpu_after, memory_after = usage(service)
        assert service.metric("mastwatch_live_runs") == runs
    cpu = cpu_after - cpu_before
    print(
        f"{runs:>6,} runs of {steps} steps, {batch:>3} spans a request: {cpu / baseline:4.1f}x parsing "
        f"({cpu / spans * 1e6:.0f} and {baseline / spans * 1e6:.1f} us a span), "
        f"{(memory_after - memory_before) / runs / 1e3:.0f} KB a live run"
    )


if __name__ == "__main__":
    for case in CASES:
        measure(*case)
