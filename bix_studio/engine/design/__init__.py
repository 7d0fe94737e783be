"""Design-time operations that write no output."""
