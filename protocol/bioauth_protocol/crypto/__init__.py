"""Quantising, CKKS encryption and commitments."""
