"""Database access that sources and outputs share."""
