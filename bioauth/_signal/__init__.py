"""From a recording to an embedding: repair, channel choice, refusals."""
