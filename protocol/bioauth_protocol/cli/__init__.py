"""The commands that more than one kind of party runs."""
