"""Recognise a wearer by their pulse, and sign with a key that it unlocks.

The names in `__all__` are the public API. Everything else is private and may change.
"""

from bioauth._authentication.authenticator import Authenticator, Decision, Enrollment
from bioauth._authentication.capture import Capture, Progress
from bioauth._authentication.monitor import Monitor, MonitorState, Status
from bioauth._keys.lockout import Lockout
from bioauth._keys.signing import UnlockedKey, verify_signature
from bioauth._readers import read_recording
from bioauth._signal.recording import Recording
from bioauth.internal.errors import (
    BioAuthError,
    InputError,
    InvalidSignature,
    LockedOut,
    ModelError,
    NotRecognized,
    SignalError,
    StoreError,
    UnknownUser,
)
from bioauth.internal.scoring.matcher import Matcher

__version__ = "0.2.0"

__all__ = [
    "Authenticator",
    "BioAuthError",
    "Capture",
    "Decision",
    "Enrollment",
    "InputError",
    "InvalidSignature",
    "LockedOut",
    "Lockout",
    "Matcher",
    "ModelError",
    "Monitor",
    "MonitorState",
    "NotRecognized",
    "Progress",
    "Recording",
    "SignalError",
    "Status",
    "StoreError",
    "UnknownUser",
    "UnlockedKey",
    "read_recording",
    "verify_signature",
]
