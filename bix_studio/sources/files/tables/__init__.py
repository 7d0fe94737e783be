"""Reads CSV, TSV, XLSX and Parquet files, whose rows are cases."""
