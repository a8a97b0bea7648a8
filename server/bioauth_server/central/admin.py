"""The operator's routes. Each needs the bearer token."""

import hmac
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from bioauth_protocol.errors import Refused
from bioauth_server.central.managed import Invitation, ManagedCentralServer
from bioauth_server.central.scheduler import Scheduler
from bioauth_server.web.logs import log_event

MAX_INVITES = 10_000
_WEEK, _YEAR = 7 * 24 * 3600, 365 * 24 * 3600
_BEARER = HTTPBearer(auto_error=False)

Id = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Name = Annotated[str, Field(pattern="^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class AdminRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class InviteRequest(AdminRequest):
    count: Annotated[int, Field(ge=1, le=MAX_INVITES)] = 1
    seconds: Annotated[int, Field(ge=1, le=_YEAR)] = _WEEK
    edge: Name | None = None
    group: Annotated[int, Field(ge=0, le=10_000)] = 0
    replaces: Id | None = None


class RevocationRequest(AdminRequest):
    member: Id


class EdgeRequest(AdminRequest):
    key: Annotated[str, Field(pattern="^[0-9a-f]{182}$")]
    url: Annotated[str, Field(max_length=200)]
    name: Name | None = None


def admin_router(central: ManagedCentralServer) -> APIRouter:
    def authenticate(
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
    ) -> None:
        if not (
            bearer and hmac.compare_digest(bearer.credentials.encode(), central.operator_token())
        ):
            raise Refused("unauthenticated", "This route needs the token in keys/operator.token.")

    return APIRouter(prefix="/v1/admin", dependencies=[Depends(authenticate)])


def add_member_routes(router: APIRouter, central: ManagedCentralServer) -> None:
    @router.post("/invites")
    def invite(request: InviteRequest) -> dict[str, list[Invitation]]:
        """Make one-time invites. With `replaces`, that device is revoked in the same step."""
        replaces = bytes.fromhex(request.replaces) if request.replaces else None
        invites = central.invitations(
            request.count,
            seconds=request.seconds,
            edge=request.edge,
            group=request.group,
            replaces=replaces,
        )
        log_event("invited", count=request.count, replaces=request.replaces)
        return {"invites": invites}

    @router.delete("/invites")
    def cancel_invites() -> dict[str, int]:
        """Void every invite that hasn't been used."""
        return {"cancelled": central.cancel_invites()}

    @router.post("/revocations")
    def revoke(request: RevocationRequest) -> dict[str, str]:
        """Shut a device or an edge server out for good."""
        central.revoke(bytes.fromhex(request.member))
        log_event("revoked", member=request.member)
        return {"revoked": request.member}

    @router.post("/edges")
    def add_edge(request: EdgeRequest) -> dict[str, str]:
        """Register an edge server's key, or change a registered one's URL or name."""
        server = central.add_edge(bytes.fromhex(request.key), request.url, request.name)
        log_event("edge_added", edge=server.name)
        return {"id": server.id.hex(), "name": server.name, "url": server.url}


def add_round_routes(router: APIRouter, scheduler: Scheduler) -> None:
    @router.post("/rounds/open")
    def open_round() -> dict[str, int]:
        """Open a round now, unless one is open."""
        plan = scheduler.open()
        return {"round": plan.round, "deadline": plan.deadline}

    @router.post("/rounds/close")
    def close_round() -> dict[str, int]:
        """Ask the edge servers for their cohorts. The round closes once they have answered."""
        return {"round": scheduler.hurry().round}
