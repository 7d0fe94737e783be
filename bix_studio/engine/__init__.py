"""The operations that the GUI and the CLI share: design, run, history and scheduling."""
