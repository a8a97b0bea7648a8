"""The edge aggregator and the central coordinator. Private: use `bioauth`."""
