"""What changed between two releases of a service, or between two tags."""
