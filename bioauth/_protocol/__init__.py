"""Signed messages, the log, the model-step rule and the audit."""
