"""The rule document and its bindings to controls."""
