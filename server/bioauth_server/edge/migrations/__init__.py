"""The edge server's schema, one file a revision."""
