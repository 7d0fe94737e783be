"""The tabs of a rule, as in BIX."""
