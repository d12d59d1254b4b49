"""Moved to `mastwatch.values`."""

from mastwatch.values import MAX_COUNT, MAX_TIME, amount, count, dig, digest, first, label, objects, parsed, tags

__all__ = ["MAX_COUNT", "MAX_TIME", "amount", "count", "dig", "digest", "first", "label", "objects", "parsed", "tags"]
