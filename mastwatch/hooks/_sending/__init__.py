"""Write events as OTLP spans, and send them to the service from a background thread."""
