"""Plans delta runs and detects changed cases."""
