"""The database code that every server shares."""
