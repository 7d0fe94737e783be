"""The editor of one rule."""
