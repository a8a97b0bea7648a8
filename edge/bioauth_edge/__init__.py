"""A device in a federation. Private: use `bioauth`."""
