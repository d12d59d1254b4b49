"""The functions and classes that the `mastwatch` package exports."""
