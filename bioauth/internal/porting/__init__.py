"""What a client in another language is held to: docs/reference/porting.md, as data."""

from bioauth.internal.porting.rules import CLIENT_FORMAT, client_rules
from bioauth.internal.porting.scenarios import record_traces

__all__ = ["CLIENT_FORMAT", "client_rules", "record_traces"]
