"""Keys that a pulse unlocks, and the store that holds their helper data."""
