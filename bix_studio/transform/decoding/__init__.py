"""Decodes JSON and XML documents into columns."""
