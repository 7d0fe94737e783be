"""Widgets shared by tabs, panels and dialogs."""
