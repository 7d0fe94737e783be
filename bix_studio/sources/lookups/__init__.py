"""The tables and files that lookups read."""
