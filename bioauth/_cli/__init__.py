"""The `bioauth` command."""
