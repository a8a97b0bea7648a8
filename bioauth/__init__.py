"""Recognise a wearer by their pulse, and sign with a key that it unlocks.

The names in `__all__` are the public API. Everything else is private and may change.
"""

from bioauth._errors import BioAuthError, InputError, ModelError, SignalError

__all__ = ["BioAuthError", "InputError", "ModelError", "SignalError"]
