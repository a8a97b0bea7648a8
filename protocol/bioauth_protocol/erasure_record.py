"""What an auditor holds an erasure record to, and how one reads to a person."""

from datetime import UTC, datetime
from pathlib import Path

from bioauth.internal.arrays import Tensors
from bioauth_protocol.chain import Head
from bioauth_protocol.errors import Refused
from bioauth_protocol.model_step import VELOCITY
from bioauth_protocol.records import Erasure, Join
from bioauth_protocol.registry import Lookup
from bioauth_protocol.signing import Verifier, check_signature
from bioauth_protocol.wire import MAX_MESSAGE_BYTES, decode

_ROSTER = "roster.weight"
_DONE = {
    "fedur": "The model was unlearned with FedUR.",
    "row-removed": "The person's row and statistics were removed from the model.",
    "retraining": "The model went back to its starting weights, to be trained again.",
    "none": "The model's weights were not changed.",
}


def check_erasure(record: Erasure, head: Head, lookup: Lookup, verifier: Verifier) -> None:
    """That the devices were shut out, and that a quoted request is its device's own."""
    members = {device: lookup(device) for device in record.devices}
    for member in members.values():
        if member is None or member.role != Join.TYPE:
            raise _bad("names a device that never joined")
        if record.level != "recordings" and member.revoked is None:
            raise _bad("names a device whose key still works")
    if request := record.request:
        asker = members.get(request.device)
        if asker is None or (request.federation, request.order) != (head.federation, record.order):
            raise _bad("quotes a request for something else")
        check_signature(request, asker.key, verifier)


def check_erased_state(record: Erasure, head: Head, first: Tensors, state: Tensors) -> None:
    """`head` follows the record. Whether the weights have forgotten can't be read from them."""
    if any(name.startswith(VELOCITY) for name in state):
        raise _bad("keeps earlier rounds' momentum")
    if _ROSTER in first and len(state.get(_ROSTER, ())) != len(first[_ROSTER]) - len(head.removed):
        raise _bad("keeps the row of a person who was forgotten")
    if record.method == "retraining" and any(
        name not in first
        or (tensor.shape == first[name].shape and tensor.size > 1 and (tensor != first[name]).any())
        for name, tensor in state.items()
    ):
        raise _bad("claims a retraining, but doesn't return to the start")


def read_erasure(path: Path) -> Erasure:
    """A record that a person kept. Only an audit shows that it is real."""
    with path.open("rb") as file:
        return decode(Erasure, file.read(MAX_MESSAGE_BYTES + 2).strip())


def summary(record: Erasure) -> dict[str, object]:
    """As JSON."""
    request, ascent = record.request, None
    if request and request.ascent:
        ascent = "unnoised" if request.epsilon is None else "noised"
    return {
        "record": record.id.hex(),
        "time": datetime.fromtimestamp(min(record.time, 2**37), UTC).isoformat(),
        "level": record.level,
        "devices": [device.hex() for device in record.devices],
        "label": record.label,
        "asked_by": "device" if request else "operator",
        "method": record.method,
        "ascent": ascent,
        "remains": list(record.remains),
    }


def describe(record: Erasure) -> str:
    lines = [f"Erasure record {record.id.hex()}", _DONE[record.method]]
    if record.level != "recordings":
        lines += [f"Revoked: {device.hex()}" for device in record.devices]
    lines += ["Earlier sums and models were deleted from the log's attachments.", "What remains:"]
    return "\n".join([*lines, *(f"- {sentence}" for sentence in record.remains)])


def _bad(fault: str) -> Refused:
    return Refused("bad_erasure", f"The erasure record {fault}.")
