"""Dialogs. None blocks the event loop, so runs and previews continue while one is open."""
