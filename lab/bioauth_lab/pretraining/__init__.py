"""Training the network on recordings that one holds, with no privacy mechanism."""
