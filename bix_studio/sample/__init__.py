"""The sample database and its rules."""
