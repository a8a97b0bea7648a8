"""The database code that the edge server and the central server share."""
