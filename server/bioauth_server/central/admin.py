"""The operator's routes. Each needs a bearer token."""

from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from bioauth_protocol.errors import Refused
from bioauth_server.central.managed import Invitation, ManagedCentralServer
from bioauth_server.central.operators import OWNER
from bioauth_server.central.scheduler import Scheduler
from bioauth_server.web.logs import acting_operator, log_event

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


class OperatorRequest(AdminRequest):
    name: Name


def admin_router(central: ManagedCentralServer) -> APIRouter:
    async def authenticate(  # async, so that the route runs in the context that it sets
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
    ) -> None:
        name = central.operators.name_of(bearer.credentials.encode()) if bearer else None
        if name is None:
            raise Refused("unauthenticated", "This route needs an operator's token.")
        acting_operator.set(name)

    return APIRouter(prefix="/v1/admin", dependencies=[Depends(authenticate)])


def add_operator_routes(router: APIRouter, central: ManagedCentralServer) -> None:
    async def owner_only() -> None:
        if acting_operator.get() != OWNER:  # or one operator could act under another's name
            raise Refused("forbidden", "Only the token in keys/operator.token manages operators.")

    restricted = [Depends(owner_only)]

    @router.get("/operators", dependencies=restricted)
    def list_operators() -> dict[str, list[dict[str, str | int]]]:
        """Those who have a token of their own."""
        return {
            "operators": [{"name": o.name, "added": o.added} for o in central.operators.named()]
        }

    @router.post("/operators", dependencies=restricted)
    def add_operator(request: OperatorRequest) -> dict[str, str]:
        """Make a token that acts under this name. It is shown only here."""
        token = central.operators.add(request.name, central.clock())
        log_event("operator_added", name=request.name)
        return {"name": request.name, "token": token}

    @router.post("/operators/removals", dependencies=restricted)
    def remove_operator(request: OperatorRequest) -> dict[str, str]:
        """Void an operator's token."""
        central.operators.remove(request.name)
        log_event("operator_removed", name=request.name)
        return {"removed": request.name}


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
        cancelled = central.cancel_invites()
        log_event("invites_cancelled", count=cancelled)
        return {"cancelled": cancelled}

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
        number = scheduler.hurry().round
        log_event("round_closing", round=number)
        return {"round": number}
