"""Turn OTLP exports in every dialect, and recorded files, into events."""
