"""Deciding who is wearing the device: once, or for as long as a signal streams."""
