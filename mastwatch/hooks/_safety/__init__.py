"""Keep the hooks from harming the application: swallow their faults, limit their tables, and copy its values."""
