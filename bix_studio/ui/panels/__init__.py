"""The panels below the tabs, and the run monitor."""
