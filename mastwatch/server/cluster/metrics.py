"""The metrics that only a cluster's nodes have."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily

from mastwatch.metrics.registry import Metrics


class ClusterMetrics:
    def __init__(self, metrics: Metrics) -> None:
        self.lags: Callable[[], dict[int, float]] = dict
        """Returns the lag in seconds of each partition that is assigned to this node."""
        metrics.registry.register(self)  # type: ignore[arg-type,unused-ignore]
        self.partitions = metrics.gauge("cluster_partitions", "Partitions that the cluster is configured with.")
        self.owned = metrics.gauge("cluster_owned_partitions", "Partitions that this node analyses.")
        self.broker_up = metrics.gauge("cluster_broker_up", "1 while this node is connected for every partition.")
        self.takeovers = metrics.counter("cluster_takeovers", "Times this node took a partition and loaded its runs.")
        self.lost = metrics.counter("cluster_lost_batches", "Messages that the broker deleted before they were read.")
        self.resets = metrics.counter("cluster_stream_resets", "Times a partition no longer held what had been read.")
        self.cut = metrics.counter("cluster_cut_spans", "Spans that were shortened to fit a broker's message.")

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(
            "mastwatch_cluster_lag_seconds", "Age of the newest message analysed.", labels=["partition"]
        )
        for partition, lag in self.lags().items():
            family.add_metric([str(partition)], lag)
        yield family
