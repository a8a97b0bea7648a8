"""The central server's schema, one file a revision."""
