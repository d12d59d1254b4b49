"""Format numbers and times for people, the same way everywhere."""

from __future__ import annotations

from datetime import UTC, datetime


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Format a share as a percentage, without rounding a small share to 0% or a large one to 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}"


def dollars(amount: float) -> str:
    """Format an amount of dollars, without rounding a small amount to $0.00."""
    if 0 < amount < 0.01:
        return "<$0.0001" if amount < 0.0001 else f"${amount:.4f}"
    return f"${amount:,.2f}" if amount < 1000 else f"${amount:,.0f}"


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def moment(seconds: float, spelling: str = "%Y-%m-%d %H:%M UTC") -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime(spelling)
    except (OverflowError, OSError, ValueError):
        return "unknown"


def duration(seconds: float) -> str:
    seconds = max(0.0, seconds)
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 90:
        return f"{minutes} min"
    if minutes < 10 * 60 and minutes % 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes / 60:.0f} h" if minutes < 48 * 60 else f"{minutes / 1440:,.0f} days"
