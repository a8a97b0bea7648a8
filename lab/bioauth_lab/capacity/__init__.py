"""How many updates one edge server can take: real processes, over loopback."""
