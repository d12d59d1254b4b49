"""A bounded queue, and the thread that empties it into the service."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter, deque
from contextlib import suppress

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.trace import get_current_span

from mastwatch.events import Event
from mastwatch.hooks._safety.faults import catch_faults, log_once
from mastwatch.hooks._safety.values import text_size
from mastwatch.hooks._sending.connection import PROTOBUF, TRACES_PATH, Connection
from mastwatch.hooks._sending.spans import SpanWriter

# These limit how much of the application's memory the queue can take while the service is down.
MAX_QUEUED_EVENTS = 20_000
MAX_QUEUED_CHARS = 32_000_000
# A batch stays under the 1 MB that many proxies allow.
BATCH_EVENTS = 256
BATCH_CHARS = 200_000
# How long an event waits for others to fill its batch.
BATCH_WAIT_SECONDS = 0.1
# A batch is retried for this long, which allows for a restart of the service. Older events would only raise alerts
# about the past.
RETRY_SECONDS = 60.0
MAX_BACKOFF_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 10
# At exit, the process waits this long for a single response, and this long in total.
EXIT_STALL_SECONDS = 1.0
EXIT_SECONDS = 5.0
# After a pool's worker has timed out waiting for its events to be sent, it does not wait again for this long.
SKIP_WAITING_SECONDS = 30.0

_RETRYABLE = frozenset({408, 429, 502, 503, 504})
_FAULT = ("fault", "they could not be encoded")


class Sender:
    def __init__(self, connection: Connection, writer: SpanWriter) -> None:
        self._connection = connection
        self._writer = writer
        self.reset()

    def reset(self) -> None:
        """Start with an empty queue. After a fork the parent sends what was queued, and the child has no thread yet."""
        # Re-entrant, since a signal handler or a finaliser may report an event while this thread holds it.
        self._lock = threading.RLock()
        self._queue: deque[tuple[Event, int, int]] = deque()
        self._chars = 0
        self._wake = threading.Event()
        self._send_now = threading.Event()
        self._started = self._closed = False
        self._waiting_since: float | None = None
        self._unreachable = False
        self._accepted = self._finished = self._reported_drops = self._drops_at_flush = 0
        self._skip_waiting_until = 0.0
        self.is_killable = False
        """Whether this is a daemonic `multiprocessing` child, which `with Pool()` kills without running finalisers."""
        self.sent = 0
        self.dropped: Counter[str] = Counter()

    @property
    def queued(self) -> int:
        return self._accepted - self._finished

    def put(self, event: Event, host_trace: int | None = None) -> None:
        """Queue an event. The sending thread changes it in place, so the caller must not use it again."""
        size = text_size(event)
        if host_trace is None:
            host_trace = get_current_span().get_span_context().trace_id
        with self._lock:
            full = len(self._queue) >= MAX_QUEUED_EVENTS or self._chars >= MAX_QUEUED_CHARS
            if not full:
                self._queue.append((event, host_trace, size))
                self._chars += size
                self._accepted += 1
        if full:
            self._drop(1, "queue_full", "its queue is full")
        elif not self._wake.is_set():
            self._wake.set()
            self._start()

    def flush(self, timeout: float) -> bool:
        """Wait until the queued events are sent. Return whether the service has every event since the last flush."""
        arrived = self._wait(timeout)
        earlier, self._drops_at_flush = self._drops_at_flush, self._total_drops()
        return arrived and earlier == self._drops_at_flush

    def wait_if_killable(self) -> None:
        """If this process may be killed without warning, wait briefly for the queued events to be sent."""
        if self.is_killable and time.monotonic() > self._skip_waiting_until and not self._wait(EXIT_STALL_SECONDS):
            self._skip_waiting_until = time.monotonic() + SKIP_WAITING_SECONDS
            log_once(
                "killable",
                "mastwatch could not send a worker's events to %s in time. They are lost if its pool is terminated.",
                self._connection.address,
            )

    def finish(self) -> None:
        """Send the queued events before the process exits. Give up if the service is down or slow."""
        deadline = time.monotonic() + EXIT_SECONDS
        while self.queued and not self._unreachable and (now := time.monotonic()) < deadline:
            if now - (self._waiting_since or now) > EXIT_STALL_SECONDS:
                break
            self._send_now.set()
            time.sleep(0.002)
        if self.queued:
            self._drop(self.queued, "exit", "the process is exiting and the service has not accepted them yet")

    def close(self) -> None:
        """Let the thread end, after one more try at what is queued."""
        self._closed = True
        self._send_now.set()
        self._wake.set()

    def _wait(self, timeout: float) -> bool:
        deadline, target = time.monotonic() + timeout, self._accepted
        while self._finished < target and time.monotonic() < deadline:
            self._send_now.set()
            time.sleep(0.002)
        return self._finished >= target

    def _start(self) -> None:
        with self._lock:
            if self._started:
                return
            self._started = True
        try:
            threading.Thread(target=self._work, name="mastwatch-export", daemon=True).start()
        except RuntimeError:
            # The process is out of threads, or exiting. The next event tries again.
            self._started = False
            self._wake.clear()
            return
        # A `multiprocessing` child runs these finalisers in place of `atexit`.
        processes = sys.modules.get("multiprocessing")
        if processes and processes.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self.finish, exitpriority=0)
            self.is_killable = processes.current_process().daemon

    def _work(self) -> None:
        while self._queue or not self._closed:
            self._wake.wait()
            self._send_now.wait(BATCH_WAIT_SECONDS)
            self._send_now.clear()
            while self._queue:
                self._export(self._take_batch())
            self._wake.clear()
            if self._queue or self._closed:
                self._wake.set()

    def _take_batch(self) -> list[tuple[Event, int, int]]:
        batch: list[tuple[Event, int, int]] = []
        chars = 0
        while self._queue and len(batch) < BATCH_EVENTS and chars < BATCH_CHARS:
            batch.append(self._queue.popleft())
            chars += batch[-1][2]
        with self._lock:
            self._chars -= chars
        return batch

    def _export(self, batch: list[tuple[Event, int, int]]) -> None:
        spans: list[Span] = []
        unreported = self._total_drops() - self._reported_drops
        with catch_faults:
            # If redaction fails, the whole batch is dropped, so that no secret is sent.
            self._writer.clean([event for event, _, _ in batch])
            for event, host_trace, _ in batch:
                with catch_faults:
                    spans.append(self._writer.span(event, host_trace, 0 if spans else unreported))
        if len(spans) < len(batch):
            self._drop(len(batch) - len(spans), *_FAULT)
        if spans:
            age = max(0, time.time() - (batch[-1][0].time or 0))
            outcome: tuple[str, str] | int = _FAULT
            with catch_faults:
                outcome = self._deliver(self._writer.request(spans), time.monotonic() + RETRY_SECONDS - age)
            if isinstance(outcome, tuple):
                self._drop(len(spans), *outcome)
            else:
                if outcome:
                    self._drop(outcome, "refused", "the service rejected part of a batch")
                self.sent += len(spans) - outcome
                self._reported_drops += unreported
        self._finished += len(batch)

    def _deliver(self, body: bytes, deadline: float) -> tuple[str, str] | int:
        """Send a batch, with retries. Return how many spans were rejected, or a reason and an explanation if it failed.

        Each attempt sends the same span ids, so the service can discard duplicates.
        """
        backoff = 0.05
        self._waiting_since = time.monotonic()
        try:
            while True:
                try:
                    reply = self._connection.post(TRACES_PATH, body, PROTOBUF)
                except httpx.RequestError as error:
                    # The service counts as unreachable only from the second failure. The first may be just an idle
                    # connection that the other side has closed.
                    self._unreachable = backoff > 0.05
                    pause, failure = backoff, ("unreachable", f"the service did not respond ({type(error).__name__})")
                else:
                    self._unreachable = False
                    if reply.status_code < 300:
                        return _read_partial_success(reply.content)
                    failure = ("refused", f"the service answered {reply.status_code}")
                    if reply.status_code not in _RETRYABLE:
                        return failure
                    retry_after = reply.headers.get("retry-after", "")
                    pause = max(
                        backoff, min(int(retry_after), MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
                    )
                if self._closed or time.monotonic() + pause > deadline:
                    return failure
                time.sleep(pause)
                backoff = min(backoff * 2, MAX_BACKOFF_SECONDS)
        finally:
            self._waiting_since = None

    def _total_drops(self) -> int:
        with self._lock:
            return self.dropped.total()

    def _drop(self, count: int, reason: str, why: str) -> None:
        with self._lock:
            self.dropped[reason] += count
        log_once(
            "dropped",
            "mastwatch is dropping events meant for %s: %s. This is logged once; `mastwatch doctor` shows the cause.",
            self._connection.address,
            why,
        )


def _read_partial_success(response_body: bytes) -> int:
    """Log what the service says about a request that it accepted, and return the number of spans that it rejected."""
    with suppress(DecodeError):
        partial = ExportTraceServiceResponse.FromString(response_body).partial_success
        if partial.error_message:
            log_once("service_warning", "the mastwatch service says: %s", partial.error_message)
        return partial.rejected_spans
    return 0
