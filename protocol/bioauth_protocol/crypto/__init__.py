"""Quantising, CKKS encryption, masks and commitments."""
