"""What an app on another platform needs to run a model: its graph, a manifest and test vectors."""
