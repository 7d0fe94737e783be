"""The plan in SQL: dialects, table schemas and DDL."""
