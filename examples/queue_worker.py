"""A producer starts each run, and a worker in another process continues it. One job loops, and the next still runs."""

from __future__ import annotations

import multiprocessing
from multiprocessing.queues import Queue

import mastwatch


def enqueue(jobs: Queue, order_id: str) -> None:
    with mastwatch.run("refund", task=f"Refund order {order_id}.") as run:
        run.handoff("intake", "clerk")
        jobs.put({"order_id": order_id, "headers": run.inject()})


def work(jobs: Queue) -> None:
    mastwatch.watch(guard=True)  # once in each worker process
    while job := jobs.get():
        try:
            with mastwatch.resume(job["headers"], name="refund"):
                agent(job["order_id"])
        except mastwatch.RunStopped as stop:
            # Do not retry: the job would loop again. Acknowledge it, or move it to a dead-letter queue.
            print(f"{job['order_id']} stopped: {stop.reason}")
        else:
            print(f"{job['order_id']} done")
    mastwatch.flush()


@mastwatch.tool(agent="clerk")
def refund(order_id: str) -> str:
    return "refunded" if order_id == "A-1" else "403: not allowed"


def agent(order_id: str) -> None:
    """Your agent goes here. This one tries until it succeeds."""
    for _ in range(40):
        if refund(order_id) == "refunded":
            return


if __name__ == "__main__":
    mastwatch.watch()
    processes = multiprocessing.get_context("spawn")
    queue = processes.Queue()
    enqueue(queue, "A-1009")
    enqueue(queue, "A-1")
    queue.put(None)
    worker = processes.Process(target=work, args=(queue,))
    worker.start()
    worker.join()
    raise SystemExit(worker.exitcode)
