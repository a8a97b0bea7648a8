"""From a federation's last state to a checkpoint, with a threshold and an honest manifest."""

from dataclasses import dataclass, replace

from bioauth.internal.arrays import Tensors
from bioauth.internal.model import Model
from bioauth.internal.scoring.calibration import calibrate
from bioauth.internal.scoring.trials import score_trials, subjects_from
from bioauth_lab.datasets import Dataset
from bioauth_lab.simulation.testing import FALSE_ACCEPT_RATE
from bioauth_models.checkpoint import Checkpoint
from bioauth_models.export import to_onnx


@dataclass(frozen=True)
class SimulatedRelease:
    checkpoint: Checkpoint
    threshold_method: str
    warnings: dict[str, str]


def release(
    start: Checkpoint, tensors: Tensors, trained_on: Dataset, provenance: dict[str, object]
) -> SimulatedRelease:
    manifest = {
        **start.manifest,
        "people": sorted(start.people.union(trained_on.people)),
        "federations": [*start.manifest.get("federations", ()), provenance],
    }
    if "held_out" in manifest:
        manifest["held_out"] = sorted(set(manifest["held_out"]).difference(trained_on.people))
    checkpoint = Checkpoint(tensors, manifest, start.threshold)
    model = Model(to_onnx(checkpoint))
    if model.embedding_id == Model(to_onnx(start)).embedding_id:
        return SimulatedRelease(
            checkpoint, "kept from the start, since the embedding didn't change", {}
        )

    people = trained_on.training()
    trials = score_trials(model, subjects_from(people.recordings()))
    result = calibrate(trials, FALSE_ACCEPT_RATE)
    manifest = {**manifest, "calibration": result.manifest_entry()}
    method = (
        f"set for {FALSE_ACCEPT_RATE:.0%} false accepts on the {len(people.people)} people of the "
        "federation, none of them a test person"
    )
    caution = (
        "The threshold comes from the devices' own recordings, outside the privacy budget, and "
        "may be lax for new people. Before use, run 'bioauth calibrate' on other people."
    )
    return SimulatedRelease(
        replace(checkpoint, manifest=manifest, threshold=result.threshold),
        method,
        {**result.warnings, "threshold_from_training_people": caution},
    )
