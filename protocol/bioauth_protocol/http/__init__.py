"""The protocol over HTTP, as devices, edge servers and operator commands speak it."""
