"""Whole federations in one process, on the code that devices and servers run."""
