"""The central server's routes for helpers, the upgrade and the quarantine."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, FastAPI, Path
from pydantic import Field

from bioauth_protocol.messages import MAX_UPLOAD_BYTES
from bioauth_server.central.admin import AdminRequest
from bioauth_server.central.scheduler import Scheduler
from bioauth_server.central.server import CentralServer
from bioauth_server.helper.server import keys_from_hex
from bioauth_server.web.app import TAKES_BYTES, BytesResponse, body
from bioauth_server.web.logs import log_event

_MAX_POLL_BYTES = 2**10


class HelperRequest(AdminRequest):
    keys: Annotated[str, Field(pattern="^[0-9a-f]{374}$")]


@dataclass(frozen=True)
class QuarantinedDevice:
    device: str
    failed_cohorts: int
    quarantines: int
    rounds_left: int


def add_helper_routes(app: FastAPI, central: CentralServer, scheduler: Scheduler) -> None:
    @app.post("/v1/polls", openapi_extra=TAKES_BYTES, response_class=BytesResponse)
    def poll(message: Annotated[bytes, body(_MAX_POLL_BYTES)]) -> BytesResponse:
        """Take a helper's signed poll. The answer is a cohort that awaits its mask, or empty."""
        helper, cohort = central.poll(message)
        scheduler.note_poll(helper)
        return BytesResponse(cohort)

    @app.post("/v1/masks", openapi_extra=TAKES_BYTES)
    def submit_mask(message: Annotated[bytes, body(MAX_UPLOAD_BYTES)]) -> dict[str, bool]:
        """Take a helper's signed sum of one cohort's masks. It is on disk when the answer comes."""
        central.submit_mask(message)
        return {"kept": True}


def add_protection_routes(operator: APIRouter, central: CentralServer) -> None:
    @operator.post("/helpers")
    def add_helper(request: HelperRequest) -> dict[str, str]:
        """Register an independent helper, by the keys that 'bioauth init --helper-of' printed."""
        helper = central.register_helper(keys_from_hex(request.keys)).hex()
        log_event("helper_added", helper=helper)
        return {"id": helper}

    @operator.post("/upgrade")
    def upgrade() -> dict[str, bool]:
        """Protect every round from the next on. `upgraded` is false if they already are."""
        if upgraded := central.upgrade():
            log_event("upgraded")
        return {"upgraded": upgraded}

    @operator.get("/quarantine")
    def read_quarantine() -> dict[str, list[QuarantinedDevice]]:
        """The devices that rounds leave out, because their cohorts kept failing."""
        return {
            "devices": [
                QuarantinedDevice(s.device.hex(), s.failures, s.quarantines, s.rounds_left)
                for s in central.quarantined()
            ]
        }

    @operator.delete("/quarantine/{device}")
    def end_quarantine(device: Annotated[str, Path(pattern="^[0-9a-f]{64}$")]) -> dict[str, str]:
        """Let a device back in, from the next round."""
        central.end_quarantine(bytes.fromhex(device))
        log_event("quarantine_ended", device=device)
        return {"released": device}
