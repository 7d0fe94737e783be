"""Database output: the target is validated first, then loaded in one transaction."""
