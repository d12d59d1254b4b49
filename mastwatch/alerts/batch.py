"""Send a group's alerts in one request, or in as few as the receiver will take."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass

from mastwatch.alerts.alert import Alert
from mastwatch.alerts.formats import Notification
from mastwatch.alerts.outbox import Delivery
from mastwatch.alerts.transport import SendResult

# Enough to find a refused alert in the largest batch. What is left waits for the next attempt.
MAX_REQUESTS = 32

PartResult = tuple[list[Delivery], SendResult]


@dataclass(frozen=True, slots=True)
class Batch:
    group_id: str
    service: str
    deliveries: list[Delivery]
    firing: list[Alert]
    """The group's other alerts that the target has as firing."""
    postponed: dict[int, float]
    """The resolutions that are sent as still firing for now: each one's `seq`, and when it is really due."""

    def send(self, post: Callable[[Notification], SendResult]) -> list[PartResult]:
        """Return a result for every delivery. If one alert may be causing a failure, split the batch to find it."""
        firing = self.firing + [delivery.alert for delivery in self.deliveries if not delivery.alert.ends]

        def attempt(part: list[Delivery]) -> PartResult:
            return part, post(Notification([delivery.alert for delivery in part], firing))

        whole, response = attempt(self.deliveries)
        if len(whole) == 1 or response.pause or response.blame not in ("body", "either"):
            return [(whole, response)]
        results: list[PartResult] = []
        waiting = _halves(whole)
        if response.blame == "either":
            # Test the receiver with one alert first. If it is down, the batch stays whole for a single retry.
            if not any(delivery.error for delivery in whole):
                return [(whole, response)]
            chosen = random.choice(whole)
            results.append(attempt([chosen]))
            if results[0][1].error:
                return [(whole, SendResult(response.error, response.blame, results[0][1].pause))]
            waiting = [[delivery for delivery in whole if delivery is not chosen]]

        unsent = SendResult(response.error, "receiver")
        for _ in range(MAX_REQUESTS):
            if not waiting:
                break
            part, response = attempt(waiting.pop(0))
            if response.pause or response.blame == "receiver":
                waiting.append(part)
                unsent = SendResult(response.error, "receiver", response.pause)
                break
            if response.error and len(part) > 1:
                waiting[:0] = _halves(part)
            else:
                results.append((part, response))
        return results + [(part, unsent) for part in waiting]


def _halves(part: list[Delivery]) -> list[list[Delivery]]:
    return [part[: len(part) // 2], part[len(part) // 2 :]]
