"""What a restarted app needs to resume a session: the key, bound to the last minute's pulse."""

import json
from dataclasses import dataclass
from typing import Literal

from bioauth._keys.binding import HelperData
from bioauth._keys.lockout import Instant
from bioauth._keys.wearer import compact_json

FORMAT = 1


@dataclass(frozen=True)
class SavedSession:
    helper: HelperData
    embedding_id: str
    public_key: bytes
    began_by: Literal["pin", "pulse"]
    age: float
    """The session's, in seconds, when it was saved."""
    saved: Instant

    def to_json(self) -> bytes:
        return compact_json({"format": FORMAT, **vars(self)})

    @classmethod
    def from_json(cls, data: bytes) -> "SavedSession | None":
        """None for another format: the wearer then signs in afresh."""
        fields = json.loads(data)
        if fields["format"] != FORMAT:
            return None
        return cls(
            helper=HelperData.from_hex(fields["helper"]),
            embedding_id=fields["embedding_id"],
            public_key=bytes.fromhex(fields["public_key"]),
            began_by=fields["began_by"],
            age=fields["age"],
            saved=Instant(**fields["saved"]),
        )
