"""A node decides where spans go and what analyses them, which differs between a single process and a cluster."""

from __future__ import annotations

from typing import Protocol

from mastwatch.alerts import outbox
from mastwatch.server.context import Context
from mastwatch.server.pipeline.inbox import Sink
from mastwatch.server.pipeline.local import LocalPartition
from mastwatch.server.pipeline.orphans import Orphans


class Node(Protocol):
    @property
    def sink(self) -> Sink: ...

    def start(self) -> None: ...

    def ready(self) -> bool: ...

    def stop(self, deadline: float) -> None:
        """Finish by `deadline`, on the monotonic clock."""


class SingleNode:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._partition = LocalPartition(context)
        self.sink = self._partition.inbox
        self._orphans = Orphans(context, [self._partition.name], self.ready)

    def start(self) -> None:
        # No other process delivers alerts, so any delivery that is still claimed was claimed by a process that has
        # exited.
        with self._context.store.write() as connection:
            outbox.release_all(connection)
        self._partition.thread.start()
        self._orphans.thread.start()

    def ready(self) -> bool:
        return self._partition.healthy()

    def stop(self, deadline: float) -> None:
        self._orphans.thread.stop(0)
        self._partition.stop(deadline)


def build_node(context: Context) -> Node:
    if context.settings.cluster.role == "single":
        return SingleNode(context)
    from mastwatch.server.cluster.nodes import build_cluster_node

    return build_cluster_node(context)
