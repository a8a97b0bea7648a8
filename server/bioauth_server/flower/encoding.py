"""A list of relayed messages as the content of a Flower message."""

from flwr.app import ConfigRecord, RecordDict

from bioauth_protocol.errors import Refused

_RECORD, _FIELD = "bioauth", "messages"


def pack(messages: list[bytes]) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({_FIELD: messages})})


def unpack(content: RecordDict) -> list[bytes]:
    record = content.config_records.get(_RECORD)
    field = None if record is None else record.get(_FIELD)
    if isinstance(field, list):
        messages = [item for item in field if isinstance(item, bytes)]
        if len(messages) == len(field):
            return messages
    raise Refused("malformed", "The Flower message isn't from bioauth's app.")
