"""The state database: run history, delta state, the run queue, schedules and connections."""
