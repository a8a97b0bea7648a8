"""`bioauth calibrate`."""

import shutil
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bioauth.internal.cli import Outcome, Runner
from bioauth.internal.errors import InputError
from bioauth.internal.model import Model
from bioauth.internal.scoring.calibration import checked_target
from bioauth.internal.scoring.resampling import Resampler
from bioauth.internal.scoring.trials import read_subjects, subjects_from
from bioauth_lab.datasets import DATASETS
from bioauth_lab.evaluation import calibrating, inputs
from bioauth_lab.evaluation.measure import require_people, require_trials
from bioauth_lab.evaluation.recovery import recovered_shares
from bioauth_models.checkpoint import CHECKPOINT_NAME, Checkpoint, locate
from bioauth_models.export import MODEL_NAME, to_onnx, write_model


def calibrate(parser: ArgumentParser) -> Runner:
    parser.add_argument(
        "--model", default="shipped", help="a folder that pretrain wrote (default: shipped)"
    )
    parser.add_argument(
        "--far", type=float, default=0.01, help="the false-accept rate to set (default: 0.01)"
    )
    inputs.add_data_options(parser, DATASETS, required=False)
    parser.add_argument(
        "--include-trained",
        action="store_true",
        help="also use people whom the model trained on, which makes the threshold too lax",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the model here (default: over --model)"
    )
    parser.epilog = "Without --dataset or --data, it uses the people whom pretrain held out."
    return _run


def _run(arguments: Namespace) -> Outcome:
    far = checked_target(arguments.far)
    checkpoint, folder = Checkpoint.load(arguments.model), locate(arguments.model).parent
    out = _destination(arguments.model, arguments.out, checkpoint)
    offered = calibrating.offered_people(checkpoint, folder, arguments)
    dataset, warnings = calibrating.eligible(offered, checkpoint, arguments.include_trained)
    require_people(len(dataset.people))

    readings = read_subjects(Model(to_onnx(checkpoint)), subjects_from(dataset.recordings()))
    trials = readings.trials()
    require_trials(readings, trials)
    result, trials = calibrating.strictest_within_sets(trials, far)
    warnings |= result.warnings
    recovered = recovered_shares(readings, result.threshold)
    resampler = Resampler(len(trials.people))
    false_accepts = resampler.impostor_share(trials, recovered)
    true_accepts = resampler.genuine_share(trials, recovered)

    manifest = {**checkpoint.manifest, "calibration": result.manifest_entry()}
    write_model(replace(checkpoint, threshold=result.threshold, manifest=manifest), out)
    if (folder / calibrating.SOURCE_NAME).is_file() and not out.samefile(folder):
        shutil.copyfile(folder / calibrating.SOURCE_NAME, out / calibrating.SOURCE_NAME)

    lines = [
        f"Threshold {result.threshold:.4f} (was {checkpoint.threshold:.4f}), set for "
        f"{100 * far:g}% false accepts on {len(result.people)} people.",
        f"On those same people, key recovery accepts {true_accepts} of wearers' probes "
        f"and {false_accepts} of strangers'.",
        *inputs.warning_lines(warnings.values(), arguments),
        f"Wrote {out / MODEL_NAME} and {out / CHECKPOINT_NAME}",
    ]
    data = {
        "threshold": result.threshold,
        "previous_threshold": checkpoint.threshold,
        **result.manifest_entry(),
        "true_accepts": asdict(true_accepts),
        "false_accepts": asdict(false_accepts),
        "refused_windows": trials.refused_share,
        "warnings": warnings,
        "model": str(out / MODEL_NAME),
    }
    return Outcome("\n".join(lines), data)


def _destination(source: str, out: Path | None, checkpoint: Checkpoint) -> Path:
    if out is None:
        path = locate(source)
        other_export = source.endswith(".onnx") and Path(source).name != MODEL_NAME
        # The bundled checkpoints go by other names, so this never rewrites one.
        if path.name != CHECKPOINT_NAME or other_export:
            raise InputError(
                f"{source} isn't rewritten in place. Pass --out DIR for the calibrated copy.",
                code="needs_out",
            )
        return path.parent
    if out.is_file() or out.suffix == ".onnx":
        raise InputError(f"--out takes a folder, not {out}. 'bioauth export' writes a single file.")
    if (out / CHECKPOINT_NAME).exists() and not _same_weights(Checkpoint.load(out), checkpoint):
        raise InputError(f"{out} holds another model, which would be lost. Choose another --out.")
    return out


def _same_weights(first: Checkpoint, second: Checkpoint) -> bool:
    return all(np.array_equal(value, second.tensors[name]) for name, value in first.tensors.items())
