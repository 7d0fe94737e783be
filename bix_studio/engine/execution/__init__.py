"""Executes chunk tasks under resource limits."""
