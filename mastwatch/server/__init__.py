"""The service that `mastwatch serve` runs, including all of its I/O. Nothing here is public API."""
