"""The routes by which devices and the operator ask for an erasure."""

from typing import Annotated

from fastapi import APIRouter, FastAPI
from pydantic import Field

from bioauth_protocol.erasure_request import MAX_REQUEST_BYTES
from bioauth_protocol.wire import encode
from bioauth_server.central.admin import AdminRequest, Id
from bioauth_server.central.erasures import Erasures
from bioauth_server.web.app import TAKES_BYTES, body


class OperatorErasure(AdminRequest):
    device: Id | None = None
    label: Annotated[int, Field(ge=0, le=2**31)] | None = None
    retrain: bool = False


def add_erasure_routes(app: FastAPI, operator: APIRouter, erasures: Erasures) -> None:
    @app.post("/v1/erasures", openapi_extra=TAKES_BYTES)
    def take_request(message: Annotated[bytes, body(MAX_REQUEST_BYTES)]) -> dict[str, str]:
        """A device's signed request, a line feed and any ascent. It is on disk when answered."""
        return {"order": erasures.request(message).hex()}

    @operator.post("/erasures")
    def take_order(request: OperatorErasure) -> dict[str, str | None]:
        """Forget a lost device or a roster's person. Repeat it until `record` is a log line."""
        device = bytes.fromhex(request.device) if request.device else None
        order = erasures.order(device=device, label=request.label, retrain=request.retrain)
        record = erasures.record(order)
        return {"order": order.hex(), "record": encode(record).decode() if record else None}
