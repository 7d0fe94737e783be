"""The menu actions and dialogs that shape a rule's output."""
