"""Exponential moving averages of a step's features."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec


class MovingAverages(msgspec.Struct, array_like=True, gc=False):
    """Averages of several numbers, in which a plainly new step counts as all zeros.

    Most steps are plainly new, so they are only counted, and their effect is applied when the next other step comes.
    """

    rate: float
    """The weight of the newest step."""
    values: list[float] = []
    plainly_new_share: float = 1.0
    """The moving average of whether a step was plainly new."""
    plainly_new_steps: int = 0
    """Those since `values` was last brought up to date."""

    def add(self, step: Sequence[float]) -> list[float]:
        """Take a step that is not plainly new. Return the averages, followed by the share of plainly new steps."""
        rate, kept = self.rate, (1 - self.rate) ** self.plainly_new_steps
        self.plainly_new_steps = 0
        self.plainly_new_share = (1 - kept * (1 - self.plainly_new_share)) * (1 - rate)
        kept *= 1 - rate
        if self.values:
            self.values = [kept * average + rate * value for average, value in zip(self.values, step, strict=True)]
        else:
            self.values = [rate * value for value in step]
        return [*self.values, self.plainly_new_share]
