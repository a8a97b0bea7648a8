"""The operator's routes that sign what no sum can prove: releases, and a change of key."""

import base64
from dataclasses import asdict
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from bioauth.internal.scoring.calibration import LOWEST_THRESHOLD
from bioauth_protocol.records import Quality
from bioauth_protocol.wire import digest
from bioauth_server.central.admin import AdminRequest, Id
from bioauth_server.central.evidence import DEFAULT_FAR, Evidence
from bioauth_server.central.managed import ManagedCentralServer
from bioauth_server.central.releases import Releases
from bioauth_server.web.logs import log_event

Count = Annotated[int, Field(ge=0, le=2**52)]
Share = Annotated[float, Field(ge=0, le=1)]


class PromotionRequest(AdminRequest):
    state: Id
    replaces: Count
    threshold: Annotated[float, Field(ge=LOWEST_THRESHOLD, le=1)]
    eer: Share
    true_accepts: Share
    far: Share
    people: Count
    pairs: Count
    impostor_trials: Count
    supported: bool
    source: Literal["recordings", "histograms"] = "recordings"
    share: Share = 1.0


class RolloutRequest(AdminRequest):
    share: Share


class RollbackRequest(AdminRequest):
    release: Count | None = None


def add_release_routes(
    router: APIRouter, central: ManagedCentralServer, releases: Releases
) -> None:
    @router.get("/candidate")
    def candidate(
        number: Annotated[int | None, Query(alias="round", ge=1, le=2**52)] = None,
    ) -> dict[str, object]:
        """A round's model and the released one, each as ONNX in Base64, to be compared."""
        offer = releases.candidate(number)
        return {
            "round": offer.round,
            "state": offer.state.hex(),
            "model": base64.b64encode(offer.model).decode(),
            "release": offer.release,
            "released_model": base64.b64encode(offer.released_model).decode(),
            "withdrawn": offer.withdrawn
            and {"release": offer.withdrawn.release, "quality": asdict(offer.withdrawn.quality)},
        }

    @router.get("/evaluation")
    def evaluation(
        number: Annotated[int | None, Query(alias="round", ge=1, le=2**52)] = None,
        far: Annotated[float, Query(gt=0, lt=1)] = DEFAULT_FAR,
    ) -> Evidence:
        """What the devices' noised histograms show of a candidate and of the current release."""
        return releases.evidence(number, far)

    @router.post("/promotions")
    def promote(request: PromotionRequest) -> dict[str, int | str]:
        """Release a candidate with this threshold. Its figures are the operator's word."""
        quality = Quality(**request.model_dump(exclude={"state", "replaces", "share"}))
        made = releases.promote(
            bytes.fromhex(request.state), quality, replaces=request.replaces, share=request.share
        )
        log_event("promoted", release=made.release, round=made.round, share=made.share)
        return {"release": made.release, "model": made.model.hex()}

    @router.post("/rollouts")
    def roll_out(request: RolloutRequest) -> dict[str, int | float]:
        """Set the share of devices that run the staged release. 1 completes it, for good."""
        release = central.roll_out(request.share)
        log_event("rolled_out", release=release, share=request.share)
        return {"release": release, "share": request.share}

    @router.post("/rollbacks")
    def roll_back(request: RollbackRequest) -> dict[str, int | str]:
        """Return devices and training to a release, and abandon the open round."""
        made = releases.roll_back(request.release)
        log_event("rolled_back", release=made.release)
        return {"release": made.release, "model": made.model.hex(), "state": made.state.hex()}

    @router.post("/successions")
    def rotate_key() -> dict[str, str]:
        """Sign a new key into the log with the old one, and destroy the old one."""
        key = central.rotate_key()
        log_event("key_rotated", fingerprint=digest(key).hex())
        return {"key": key.hex(), "fingerprint": digest(key).hex()}
