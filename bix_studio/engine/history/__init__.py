"""Queries and operations on past runs."""
