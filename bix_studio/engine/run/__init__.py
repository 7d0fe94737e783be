"""The steps of a run, from locking to publication."""
