"""Build a receiver or a worker node from the settings."""

from __future__ import annotations

from functools import partial

from mastwatch.config import ConfigError
from mastwatch.server.cluster.broker import Broker
from mastwatch.server.cluster.lock import BROKER_SETUP, exclusively
from mastwatch.server.cluster.metrics import ClusterMetrics
from mastwatch.server.cluster.receiver import ReceiverNode
from mastwatch.server.cluster.worker import WorkerNode
from mastwatch.server.context import Context


def open_broker(context: Context, metrics: ClusterMetrics) -> Broker:
    try:
        from mastwatch.server.cluster.rabbitmq import RabbitMq
    except ModuleNotFoundError as error:
        raise ConfigError(f"cluster.role needs the `cluster` extra: pip install '.[cluster]' ({error})") from None
    return RabbitMq(context.settings.cluster, metrics, partial(exclusively, context.store, BROKER_SETUP))


def build_cluster_node(context: Context) -> ReceiverNode | WorkerNode:
    config = context.settings.cluster
    if context.store.is_sqlite:
        raise ConfigError(f"a {config.role} (cluster.role) needs database_url, the PostgreSQL that all nodes share")
    metrics = ClusterMetrics(context.metrics)
    broker = open_broker(context, metrics)
    metrics.partitions.set(config.partitions)
    metrics.broker_up.set_function(broker.connected)
    return (ReceiverNode if config.role == "receiver" else WorkerNode)(context, broker, metrics)
