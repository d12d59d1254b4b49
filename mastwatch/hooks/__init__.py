"""Code that runs inside the user's application: one public module for each framework, on a private core.

A hook never blocks the application. It raises nothing except a stop, and adds nothing to a model's input except advice,
and the user must opt in to both. It leaves the application's arguments, exceptions, random state and OpenTelemetry
providers as they were.

Each private package imports only those before it: `_safety`, `_sending`, `_steering`, `_recording`, `_frameworks` and
`_api`. `_pytest.py` is the hook for pytest, which loads it through an entry point.
"""
