"""The lab's subcommands."""
