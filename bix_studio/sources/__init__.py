"""Reads cases from files, databases and the DX API, and discovers their structure."""
