"""Parse times in the formats that people and programs write."""

from __future__ import annotations

import warnings
from datetime import UTC, datetime

from dateutil import parser as dates

from mastwatch.values import MAX_TIME

_MAX_DATE_CHARS = 100


def time_of(value: object) -> float | None:
    """Like `read_time`, but the error message quotes the value."""
    try:
        return read_time(value)
    except ValueError as error:
        raise ValueError(f"the time {str(value)[:40]!r} {error}") from None


def read_time(value: object) -> float | None:
    """Return Unix seconds. Raises ValueError for a value that is not a time or is ambiguous."""
    if value is None or value == "":
        return None
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError("is not a number or a date")
    try:
        seconds = float(value)
    except (ValueError, OverflowError):
        seconds = _read_date(str(value).strip())
    # No run happens after 2262, so a larger number counts milli-, micro- or nanoseconds.
    for unit in (1, 1e3, 1e6, 1e9):
        if 0 <= seconds / unit <= MAX_TIME:
            return seconds / unit
    raise ValueError("is out of range")


def _read_date(text: str) -> float:
    if len(text) > _MAX_DATE_CHARS:
        raise ValueError("is not a date; write it as ISO 8601")
    try:
        readings = _readings(text)
        seconds = {(moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() for moment in readings}
    except dates.UnknownTimezoneWarning:
        raise ValueError("names a time zone; give its offset, such as +01:00") from None
    except (ValueError, ArithmeticError):
        raise ValueError("is not a date; write it as ISO 8601") from None
    if len(seconds) > 1:
        raise ValueError("is incomplete or could be day or month first; write it as ISO 8601")
    return seconds.pop()


def _readings(text: str) -> list[datetime]:
    try:
        return [datetime.fromisoformat(text)]
    except ValueError:
        # Parsing twice with different defaults gives the same result only if the date is complete and unambiguous.
        with warnings.catch_warnings(action="error", category=dates.UnknownTimezoneWarning):
            return [
                dates.parse(text, default=datetime(2000, 1, 1)),
                dates.parse(text, default=datetime(2004, 3, 2), dayfirst=not text[:4].isdigit()),
            ]
