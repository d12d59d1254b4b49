"""The judge's evaluation set. It is not installed with the package."""
