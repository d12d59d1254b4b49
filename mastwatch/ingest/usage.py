"""Moved to `mastwatch.providers.usage`."""

from mastwatch.providers.usage import Usage, from_attributes, from_object

__all__ = ["Usage", "from_attributes", "from_object"]
