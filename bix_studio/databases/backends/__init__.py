"""One `Backend` subclass for each database product, listed in `registry`.

The command line and the GUI import these modules at startup, so they import SQLAlchemy, Arrow,
NumPy and the drivers lazily and do not use them at module level.
"""
