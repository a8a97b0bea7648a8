"""The edge server, the helper and the central server. Private: use the `bioauth` command."""
