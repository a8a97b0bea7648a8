"""Flower as the link between the sites' edge servers and the central server."""
