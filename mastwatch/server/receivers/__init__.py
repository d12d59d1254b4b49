"""Receive OTLP requests over HTTP and gRPC."""
