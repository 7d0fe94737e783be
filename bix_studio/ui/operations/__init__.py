"""The controls for operating a feed: profiles, alerts, drift, state and the system task."""
