"""The central server: plans rounds, verifies sums and signs the log."""
