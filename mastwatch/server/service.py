"""Start the service's parts, and stop them in order."""

from __future__ import annotations

import gc
import logging
import signal
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial

import uvicorn

from mastwatch.background import Background
from mastwatch.config import ConfigError, Settings
from mastwatch.detectors.loop import model as loop_model
from mastwatch.review.issues.tracking import GROUPING_SECONDS, group_waiting
from mastwatch.server import allocator
from mastwatch.server.access import audit_log, identity
from mastwatch.server.app import create_app
from mastwatch.server.context import Context
from mastwatch.server.model_checks import start_model_checks
from mastwatch.server.node import Node, build_node
from mastwatch.server.receivers.intake import Intake
from mastwatch.server.receivers.otlp_grpc import start_grpc
from mastwatch.server.receivers.refusals import host_and_port
from mastwatch.server.reload import Reloader, check_detectors
from mastwatch.server.repair import Repairs
from mastwatch.server.scrubber import SCRUB_SECONDS, Scrubber
from mastwatch.server.self_check import send_self_check
from mastwatch.store import Store, StoreError, retention, runs
from mastwatch.store.overrides import AppliedOverrides

logger = logging.getLogger("mastwatch")

RELOAD_SECONDS = 1
RETENTION_SECONDS = 30
REPAIR_SECONDS = 0.25
OUTAGE_REPORT_SECONDS = 5
# Retention pauses this long between its transactions, so that ingest can write to the store.
RETENTION_YIELD_SECONDS = 0.02
RECENT_RUNS = 1_000
# This is longer than an exporter keeps an idle connection, so that we do not close one just as it is reused.
KEEP_ALIVE_SECONDS = 75


class _Shutdown:
    """Shares one deadline, counted from first use, among the parts that stop one after another."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    @cached_property
    def _began(self) -> float:
        return time.monotonic()

    def by(self, share: float) -> float:
        """Return the monotonic time at which this share of the shutdown period will have passed."""
        return self._began + share * self._seconds


def serve(settings: Settings, load: Callable[[], Settings]) -> None:
    """Serve until SIGTERM or SIGINT. `load` reads the settings again. Raises `ConfigError` or `StoreError`."""
    check_detectors(settings.detection)
    _check_tls(settings)
    allocator.tune()
    requests_seconds = max(1, int(settings.shutdown_seconds / 4))
    shutdown = _Shutdown(settings.shutdown_seconds - requests_seconds)
    with ExitStack() as stack:
        # The port is bound first, so that a second start by mistake fails before it touches the running service's
        # store.
        listener = stack.enter_context(_listen(settings))
        store = Store.open(settings, migrate=False)
        stack.callback(store.close)
        context = Context.build(settings, store)
        repairs = Repairs(context)
        repairs.despite_damage(store.migrate)
        repairs.despite_damage(context.tokens.refresh)
        identity.check_exposure(settings, context.tokens.stored_roles)
        repairs.despite_damage(partial(_declare_recent_releases, context))
        repairs.despite_damage(partial(_apply_overrides, context))
        # Retention reads the oldest events as soon as it starts. Running it once here repairs any damage in them before
        # the service reports that it is ready.
        with suppress(StoreError):
            repairs.despite_damage(partial(_trim, context))
        node = build_node(context)
        intake = Intake(context, node.sink)

        stack.callback(lambda: context.notifier.stop(shutdown.by(1)))
        for checks in start_model_checks(context):
            stack.callback(lambda stop: stop(max(0.0, shutdown.by(0.8) - time.monotonic())), checks.stop)
        stack.callback(lambda: node.stop(shutdown.by(0.6)))
        if settings.grpc_port:
            grpc_server = start_grpc(context, intake)
            stack.callback(lambda: grpc_server.stop(shutdown.by(0.2) - time.monotonic()).wait())
        if settings.cluster.role != "receiver":
            loop_model.load()
        repairs.despite_damage(node.start)
        context.notifier.start()
        for task in _background_tasks(context, load, node, intake, repairs):
            task.start()
            stack.callback(task.stop, 0)

        server = _http_server(context, create_app(context, intake, node.ready), requests_seconds)
        _announce(context)
        gc.freeze()
        # uvicorn raises the signal again after it stops. The default handler would then end the process before it
        # drains.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])


def _background_tasks(
    context: Context, load: Callable[[], Settings], node: Node, intake: Intake, repairs: Repairs
) -> Iterator[Background]:
    metrics = context.metrics
    yield Background("reload", Reloader(context, load).check, RELOAD_SECONDS, metrics)
    yield Background("tokens", context.tokens.refresh, identity.REFRESH_SECONDS, metrics)
    yield Background("audit", partial(audit_log.log_new_entries, context.store), audit_log.LOG_SECONDS, metrics)
    yield Background("retention", partial(apply_retention, context), RETENTION_SECONDS, metrics)
    yield Background("scrub", Scrubber(context).scrub, SCRUB_SECONDS, metrics, wait_first=True)
    group = partial(group_waiting, context.store, context.notifier, context.clock)
    yield Background("issues", group, GROUPING_SECONDS, metrics)
    yield Background("repair", repairs.attempt, REPAIR_SECONDS, metrics)
    yield Background("outage", partial(report_outage, context, node), OUTAGE_REPORT_SECONDS, metrics)
    if seconds := context.settings.self_check_seconds:
        yield Background("self-check", partial(send_self_check, intake), seconds, metrics, wait_first=True)


def report_outage(context: Context, node: Node) -> None:
    # This call retries a failed inbox. With no traffic and no readiness probe, nothing else would notice its recovery.
    node.ready()
    context.notifier.report_outage(context.health.outage())


def apply_retention(context: Context) -> None:
    settings, store = context.settings, context.store
    retention.expire_controls(store, context.clock(), settings.runs.forget_seconds, settings.retention.audit_days)
    while _trim(context):
        time.sleep(RETENTION_YIELD_SECONDS)
    with store.read() as connection:
        context.metrics.store_bytes.set(retention.used_bytes(connection))


def _trim(context: Context) -> bool:
    deleted = retention.trim_step(context.store, context.settings.retention, context.clock())
    for limit, count in deleted.items():
        context.metrics.retention.labels(limit).inc(count)
    return bool(deleted)


def _apply_overrides(context: Context) -> None:
    """Load the applied overrides now, because waiting spans are analysed before the reloader first runs."""
    context.detection = AppliedOverrides(context.store).over(context.settings.detection)


def _declare_recent_releases(context: Context) -> None:
    """Export known services' counters at zero, so that their first failure after a restart shows as an increase."""
    with context.store.read() as connection:
        recent = runs.search(connection, limit=RECENT_RUNS, since=context.clock() - retention.DAY)
    for service, release in dict.fromkeys((record.service, record.release) for record in recent):
        context.metrics.declare_release(service, release)


def _check_tls(settings: Settings) -> None:
    if settings.tls_cert:
        try:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=settings.tls_client_ca)
            tls.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise ConfigError(f"tls_cert, tls_key or tls_client_ca is not usable PEM: {error}") from None


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        address = host_and_port(settings.host, settings.port)
        raise ConfigError(f"cannot listen on {address} (host, port): {error.strerror}") from None
    # Accepted sockets inherit this. Without it each response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _http_server(context: Context, app: Callable[..., object], requests_seconds: int) -> uvicorn.Server:
    settings = context.settings
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        # Single sign-on trusts a proxy by the connection's own address, which X-Forwarded-For must not replace.
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=requests_seconds,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        ssl_ca_certs=str(settings.tls_client_ca) if settings.tls_client_ca else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if settings.tls_client_ca else ssl.CERT_NONE,
    )
    return uvicorn.Server(config)


def _announce(context: Context) -> None:
    settings = context.settings
    grpc = f", gRPC on port {settings.grpc_port}" if settings.grpc_port else ""
    logger.info("serving %s%s", context.base_url, grpc)
    logger.info("store: %s", "database_url" if settings.database_url else settings.data_dir)
    targets = ", ".join(target.name for target in context.notifier.targets)
    logger.info("alerts go to: %s", targets or "nowhere yet; set --webhook, --alertmanager or --slack-webhook")
    if settings.alerts.routes and not context.notifier.routing.for_service("*"):
        logger.warning("there is no top-level target, so the alerts of a service that matches no route reach nobody")
