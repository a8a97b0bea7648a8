"""Reasons not to take a figure at its word, as messages by code."""

from collections.abc import Collection
from typing import Any

from bioauth.internal.model import Model
from bioauth_lab.evaluation.protocols import Protocol


def cautions_about(model: Model, protocol: Protocol, people: Collection[str]) -> dict[str, str]:
    cautions = _about_overlap(model, set(people))
    if protocol.role == "synthetic":
        cautions["synthetic"] = "These people are synthetic. Their figures say little of real ones."
    if protocol.role == "training":
        cautions["training_set"] = (
            "This is a training set. Use it for development, and don't quote it as accuracy."
        )
    if protocol.people not in (None, len(people)):
        cautions["incomplete_set"] = (
            f"The protocol has {protocol.people} people, and {len(people)} were found. "
            "These figures can't be compared with those from the whole set."
        )
    return cautions


def _about_overlap(model: Model, people: set[str]) -> dict[str, str]:
    cautions = {}
    if trained := people.intersection(model.manifest.get("people", ())):
        cautions["trained_on"] = (
            f"The model was trained on {len(trained)} of these {len(people)} people, "
            "so every figure flatters it."
        )
        if held_out := people.intersection(model.manifest.get("held_out", ())):
            cautions["trained_on"] += (
                f" Pass --held-out to test only the {len(held_out)} whom its training left out."
            )
    if adapted := people.intersection(adaptation_people(model.manifest)):
        cautions["adapted_on"] = (
            f"The model was adapted on {len(adapted)} of these {len(people)} people, so every "
            "figure flatters it. Evaluating the model that it came from cross-validates adapting."
        )
    if calibrated := people.intersection(calibration_people(model)):
        cautions["calibrated_on"] = (
            f"The threshold was chosen on {len(calibrated)} of these {len(people)} people, "
            "so the rates at the threshold flatter it."
        )
    return cautions


def adaptation_people(manifest: dict[str, Any]) -> list[str]:
    return list((manifest.get("adaptation") or {}).get("people", ()))


def calibration_people(model: Model) -> list[str]:
    return list((model.manifest.get("calibration") or {}).get("people", ()))
