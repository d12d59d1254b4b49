"""A profile's radar chart, laid out for an SVG that fits a phone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mastwatch.review.profile import Rating
from mastwatch.review.profile.aspects import LEVEL_NAMES, Axis

Point = tuple[float, float]

# Level 0 has a ring of its own, so that it differs from "not observed", which has no mark.
_RINGS = (38, 72, 106)
# Labels have two lines, so those above and below need more room than those at the sides.
_LABEL_RADII = 120, 134


@dataclass(frozen=True, slots=True)
class Spoke:
    rating: Rating
    end: Point
    label: Point
    anchor: str


@dataclass(frozen=True, slots=True)
class Series:
    marks: list[Point]
    path: str
    """The path joins only neighbouring marks, so that no line suggests a level where none was observed."""


@dataclass(frozen=True, slots=True)
class Radar:
    rings: Sequence[int]
    spokes: list[Spoke]
    series: dict[Axis, Series]


def radar_of(ratings: Sequence[Rating]) -> Radar:
    def point(place: int, radius: float) -> Point:
        # The spokes are rotated by half a step, so that every label is to the left or the right of the centre.
        angle = math.tau * (place + 0.5) / len(ratings)
        return round(radius * math.sin(angle), 1), round(-radius * math.cos(angle), 1)

    spokes = [
        Spoke(rating, point(place, _RINGS[-1]), label, "start" if label[0] > 0 else "end")
        for place, rating in enumerate(ratings)
        for label in [(point(place, _LABEL_RADII[0])[0], point(place, _LABEL_RADII[1])[1])]
    ]
    series = {}
    for axis in LEVEL_NAMES:
        values = (rating.levels[axis].value for rating in ratings)
        points = [None if value is None else point(place, _RINGS[value]) for place, value in enumerate(values)]
        pairs = zip(points, [*points[1:], points[0]], strict=True)
        path = "".join(f"M{a[0]} {a[1]}L{b[0]} {b[1]}" for a, b in pairs if a and b)
        series[axis] = Series([mark for mark in points if mark], path)
    return Radar(_RINGS, spokes, series)
