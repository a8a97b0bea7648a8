"""Uneven fleets for experiments: how beats are dealt out, and how the outcome is scored."""
