"""Staging and atomic publication of output files."""
