"""A cluster's CPU per span for each role, and how long it takes to recover from each fault."""

import argparse
import itertools
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil

from benchmarks.load import BATCH, Traffic, parsing_seconds, requests, send, usage
from tests.support.cluster import OWNED, Cluster
from tests.support.postgres import postgres
from tests.support.programs import eventually
from tests.support.rabbitmq import rabbitmq
from tests.support.service import receiver, serve

PARTITIONS = 8
# Each case gives the number of runs, the steps in each run, and the spans in each request.
CPU_CASES = [(2_000, 30, BATCH), (500, 30, 10)]
LIVE_RUNS, LIVE_STEPS = 1_000, 20
# This many loops are enough to put one in every partition.
LOOPS, LOOP_STEPS = 40, 12
TIMEOUT_SECONDS = 600


def tree_seconds(pid):
    """Return the CPU seconds of a process and its descendants, including those that have exited."""
    root = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


def total(nodes, metric):
    return sum(node.metric(metric) for node in nodes)


def feed(fronts, analysers, bodies, spans):
    goal = total(analysers, "mastwatch_events_total") + spans
    for front, body in zip(itertools.cycle(fronts), bodies, strict=False):
        send(front, body)
    eventually(lambda: total(analysers, "mastwatch_events_total") >= goal, TIMEOUT_SECONDS, every=0.5)


def steps_of(traffic, runs, steps):
    return [traffic.progress(f"run-{run}") for _ in range(steps) for run in range(runs)]


@contextmanager
def two_of_each(folder, broker, database, *flags):
    with Cluster(folder, broker, database.new_database(), *flags, partitions=PARTITIONS) as cluster:
        cluster.start("receiver", "receiver", "worker", "worker")
        cluster.settle()
        yield cluster


def measure_cpu(folder, broker, database):
    for runs, steps, batch in CPU_CASES:
        bodies, spans = requests(steps_of(Traffic(), runs, steps), batch), runs * steps
        baseline = parsing_seconds(bodies)
        with two_of_each(folder, broker, database) as cluster:
            fronts, workers = cluster.living("receiver"), cluster.living("worker")
            roles = {
                "receivers": [node.process.pid for node in fronts],
                "workers": [node.process.pid for node in workers],
                "RabbitMQ": [broker.pid],
                "PostgreSQL": [database.pid],
            }
            before = {role: sum(map(tree_seconds, pids)) for role, pids in roles.items()}
            feed(fronts, workers, bodies, spans)
            seconds = {role: sum(map(tree_seconds, pids)) - before[role] for role, pids in roles.items()}
            assert total(workers, "mastwatch_live_runs") == runs
        seconds["whole cluster"] = sum(seconds.values())
        with serve(folder / f"single-{batch}") as single:
            began = usage(single)[0]
            feed([single], [single], bodies, spans)
            seconds["single node"] = usage(single)[0] - began
        print(f"{runs:,} runs of {steps} steps, {batch} spans a request; parsing takes {baseline / spans * 1e6:.1f} us")
        for role, cpu in seconds.items():
            print(f"  {role:<14}{cpu / baseline:5.1f}x parsing {cpu / spans * 1e6:5.0f} us a span")


# Each function below causes one fault before its `with` block begins, and yields the workers that remain. The fault is
# either over by then, or permanent.


@contextmanager
def no_fault(cluster):
    yield cluster.living("worker")


@contextmanager
def worker_gets(number, cluster):
    victim, survivor = cluster.living("worker")
    victim.process.send_signal(number)
    try:
        yield [survivor]
    finally:
        victim.process.kill()
        victim.process.wait()
    cluster.start("worker")


@contextmanager
def restart(stop, start, cluster):
    workers = cluster.living("worker")
    stop()
    eventually(lambda: total(workers, OWNED) == 0)
    start()
    yield workers


def recover(cluster, pager, traffic, fault, name):
    """Return the seconds until every partition has an owner, and until loops sent at that moment raise alerts."""
    loops = {f"{name}-{number}" for number in range(LOOPS)}
    # A run's detectors are rebuilt on its next span, so every live run sends one ahead of the loops.
    bodies = requests(steps_of(traffic, LIVE_RUNS, 1) + [traffic.stuck(run) for run in [*loops] * LOOP_STEPS])
    with fault(cluster) as workers:
        began = time.monotonic()
        eventually(lambda: total(workers, OWNED) == PARTITIONS, TIMEOUT_SECONDS, every=0.1)
        owned = time.monotonic() - began
        for body in bodies:
            send(cluster.living("receiver")[0], body)
        eventually(lambda: loops <= {alert["annotations"]["run"] for alert in pager.alerts()}, TIMEOUT_SECONDS)
        return owned, time.monotonic() - began


def measure_takeovers(folder, broker, database, rounds):
    faults = {
        "no fault": no_fault,
        "worker stopped": partial(worker_gets, signal.SIGTERM),
        "worker killed": partial(worker_gets, signal.SIGKILL),
        "worker frozen": partial(worker_gets, signal.SIGSTOP),
        "broker restarted": partial(restart, broker.kill, broker.start),
        "database restarted": partial(restart, database.stop, database.start),
    }
    print(f"{LIVE_RUNS:,} live runs of {LIVE_STEPS} steps or more; median and worst of {rounds}, in seconds")
    traffic = Traffic()
    with receiver() as pager, two_of_each(folder, broker, database, "--webhook", pager.url) as cluster:
        bodies = requests(steps_of(traffic, LIVE_RUNS, LIVE_STEPS))
        feed(cluster.living("receiver"), cluster.living("worker"), bodies, LIVE_RUNS * LIVE_STEPS)
        for name, fault in faults.items():
            times = []
            for number in range(rounds):
                cluster.settle()
                times.append(recover(cluster, pager, traffic, fault, f"{name} {number}"))
            owned, paged = (f"{statistics.median(each):4.1f} {max(each):4.1f}" for each in zip(*times, strict=True))
            print(f"  {name:<20}partitions owned {owned}   loops paged {paged}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["cpu", "takeover"])
    parser.add_argument("--rounds", type=int, default=3, help="times that each fault is repeated")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = stack.enter_context(rabbitmq(folder / "rabbitmq")), stack.enter_context(postgres())
        if arguments.only != "takeover":
            measure_cpu(folder, *servers)
        if arguments.only != "cpu":
            measure_takeovers(folder, *servers, arguments.rounds)


if __name__ == "__main__":
    main()
