"""Readers for the files that devices and people write."""
