"""What every party of a federation shares: messages, the log, cryptography and the audit."""
