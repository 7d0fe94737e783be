"""Shapes decoded cases: lookups, row filters, masks, aggregates, formulas and flat tables."""
