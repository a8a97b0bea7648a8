"""From an embedding to a signing key, and the store that holds the helper data."""
