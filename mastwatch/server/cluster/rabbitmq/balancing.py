"""Join the line of consumers on every partition, so that the partitions are shared evenly.

Of `n` consumers, RabbitMQ gives partition `i` to number `i % n`, counted in the order in which they subscribed to
that partition. The shares are even only if that order is the same everywhere, so a worker makes all its bids
together, while no other does. Only the balance depends on this.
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
# A partition does not wait longer than this for the others, or for the lock.
PATIENCE_SECONDS = 3
# Bidding afresh moves partitions, so one that comes and goes must not cause it each time.
REALIGN_SECONDS = 30


async def keep_bidding(
    subscriptions: Sequence[StreamSubscription], exclusively: Exclusively, placed: Callable[[], None]
) -> None:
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
        elif len(waiting) == len(subscriptions) and await _bid_alone(waiting, exclusively):
            aligned, settled_at = True, time.monotonic()
            placed()
        elif now - settled_at >= PATIENCE_SECONDS:
            await _bid(waiting)
            aligned, settled_at = False, time.monotonic()
            placed()


async def _bid_alone(subscriptions: Sequence[StreamSubscription], exclusively: Exclusively) -> bool:
    done = False
    with suppress(StoreError), exclusively() as held:
        if held:
            await _bid(subscriptions)
            done = True
    return done


async def _bid(subscriptions: Sequence[StreamSubscription]) -> None:
    await asyncio.gather(*(each.bid() for each in subscriptions))
