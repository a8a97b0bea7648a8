"""The edge server: adds ciphertexts, holds no key, and never imports torch."""
