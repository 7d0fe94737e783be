"""The rule as immutable data: model, property paths, value types, logic and the TOML file."""
