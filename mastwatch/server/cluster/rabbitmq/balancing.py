"""Join every partition's consumer group in a way that spreads the partitions evenly over the workers.

With `n` consumers, RabbitMQ gives partition `i` to consumer `i % n`, counting in the order in which they subscribed to
that partition. The spread is even only if that order is the same for every partition. So a worker joins all the groups
together, while it holds a lock that keeps other workers from joining. This affects only the balance, not correctness.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mastwatch.server.cluster.rabbitmq.connection import Exclusively
from mastwatch.server.cluster.rabbitmq.reading import StreamSubscription
from mastwatch.store import StoreError

POLL_SECONDS = 0.1
# A connected partition waits at most this long for the other partitions, or for the lock, before it joins without them.
MAX_WAIT_SECONDS = 3
# Rejoining every group moves partitions between workers. It happens at most this often, so that an unstable connection
# does not cause it on every reconnect.
REALIGN_SECONDS = 30


async def keep_balanced(
    subscriptions: Sequence[StreamSubscription], exclusively: Exclusively, on_joined: Callable[[], None]
) -> None:
    """Join the groups of newly connected subscriptions, and rejoin them all later if they did not join together."""
    aligned, realign_after = True, 0.0
    settled_at = time.monotonic()
    while True:
        await asyncio.sleep(POLL_SECONDS)
        now = time.monotonic()
        waiting = [each for each in subscriptions if each.connection and not each.working]
        if not waiting:
            settled_at = now
            if not aligned and now >= realign_after and all(each.working for each in subscriptions):
                realign_after = now + REALIGN_SECONDS
                for each in subscriptions:
                    each.reconnect()
        elif len(waiting) == len(subscriptions) and await _join_under_lock(waiting, exclusively):
            aligned, settled_at = True, time.monotonic()
            on_joined()
        elif now - settled_at >= MAX_WAIT_SECONDS:
            await _join(waiting)
            aligned, settled_at = False, time.monotonic()
            on_joined()


async def _join_under_lock(subscriptions: Sequence[StreamSubscription], exclusively: Exclusively) -> bool:
    done = False
    with suppress(StoreError), exclusively() as held:
        if held:
            await _join(subscriptions)
            done = True
    return done


async def _join(subscriptions: Sequence[StreamSubscription]) -> None:
    await asyncio.gather(*(each.join_group() for each in subscriptions))
