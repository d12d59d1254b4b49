"""Outgoing alerts: their content, their targets, and their delivery and retries."""
