"""The Preview panel, with its column profile, case tree and context menus."""
