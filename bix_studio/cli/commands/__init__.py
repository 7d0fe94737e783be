"""The subcommands of `bix`."""
