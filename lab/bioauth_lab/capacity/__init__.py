"""What a fleet costs: one edge server's throughput, and a year of history."""
