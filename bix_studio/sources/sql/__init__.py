"""A SQL table as a source, with child tables as page lists."""
