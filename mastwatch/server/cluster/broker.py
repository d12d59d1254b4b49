"""The interface that the cluster needs from a broker. To add a broker, implement it and edit `nodes.open_broker`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol


class BrokerError(Exception):
    """The broker cannot be used now. The message holds no credential and no agent's text."""


class Publisher(Protocol):
    @property
    def max_bytes(self) -> int:
        """The largest message that the broker takes."""

    def publish(self, messages: Sequence[tuple[int, bytes]]) -> None:
        """Append each message to its partition, in order, and return once the broker has confirmed them all.

        After a `BrokerError`, any of them may have been appended.
        """


class Subscription(Protocol):
    """This process's subscription to one partition.

    The broker assigns each partition to one subscriber at a time, and spreads the partitions over the subscribers.
    """

    def assigned(self) -> bool: ...

    def seek(self, after: int | None) -> None:
        """Continue after a position that `read` returned.

        The position may come from another process, or from before the partition was deleted and created again.
        """

    def read(self, max_bytes: int) -> tuple[list[tuple[int, bytes]], bool]:
        """Return the received messages with their positions, and whether none are left. This does not wait."""


class Broker(Protocol):
    """Connects in the background, creates the partitions if they are missing, and reconnects by itself."""

    def publisher(self) -> Publisher: ...

    def subscribe(self, partition: int, wake: Callable[[], None], able: Callable[[], bool]) -> Subscription:
        """Offer to take the partition whenever `able()` is true.

        `wake` is called when messages arrive or the assignment changes. Neither callback may block.
        """

    def start(self) -> None:
        """Call this after `publisher` and `subscribe`."""

    def connected(self) -> bool: ...

    def close(self) -> None: ...
