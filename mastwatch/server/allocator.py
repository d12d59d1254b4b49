"""Tune the C allocator for threads that pass large buffers to one another.

Without this, the service runs out of memory in `python -m benchmarks.memory`.
"""

import ctypes

from mastwatch.config.service import MIB

# From malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Call this before any thread starts. It does nothing where the C library has no `mallopt`, as on macOS."""
    if mallopt := getattr(ctypes.pythonapi, "mallopt", None):
        # By default each thread has its own heap. Memory that one thread frees is then of no use to the others.
        mallopt(_ARENA_MAX, 1)
        # With these, an ordinary request reuses the memory of the previous one and does not fault in new pages.
        mallopt(_MMAP_THRESHOLD, 16 * MIB)
        mallopt(_TRIM_THRESHOLD, 32 * MIB)
