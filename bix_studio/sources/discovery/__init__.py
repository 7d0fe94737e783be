"""Discovers the properties of a source."""
