"""Measuring a model: protocols, error rates with their intervals, and the report."""
