"""Assembling a bundle's files and writing them. docs/reference/export.md describes the format."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from bioauth.internal.authentication import MIN_ENROLLMENT_SECONDS
from bioauth.internal.errors import InputError
from bioauth.internal.files import write_atomically
from bioauth.internal.keys import allowed_errors
from bioauth.internal.model import Model
from bioauth.internal.signal import MIN_SECONDS
from bioauth_models.bundle.vectors import (
    PORT_TOLERANCE,
    Reading,
    Signal,
    checked_readings,
    synthetic_signals,
)

BUNDLE_FORMAT = 1
MODEL_FILE = "bioauth.onnx"
INT8_FILE = "bioauth.int8.onnx"
MANIFEST_FILE = "manifest.json"
VECTORS_FILE = "vectors.json"

_FORMAT_KEY = "bioauth_bundle"


def write_bundle(folder: Path, model: Model, int8: Model | None = None) -> dict[str, Any]:
    """Check the models against the SDK, write the bundle, and return its manifest."""
    require_free(folder)
    models = {MODEL_FILE: model} | ({INT8_FILE: int8} if int8 else {})
    signals = synthetic_signals()
    readings = {name: checked_readings(each, signals) for name, each in models.items()}
    files = {name: each.data for name, each in models.items()}
    files[VECTORS_FILE] = _as_json(_vectors(signals, readings))
    files |= {signal.path: signal.as_csv() for signal in signals}
    manifest = _manifest(models, len(readings[MODEL_FILE][0].embedding), files)

    for name, content in files.items():
        write_atomically(folder / name, content)
    if int8 is None:
        # One left by an earlier export would belong to another model.
        (folder / INT8_FILE).unlink(missing_ok=True)
    write_atomically(folder / MANIFEST_FILE, _as_json(manifest))
    return manifest


def require_free(folder: Path) -> None:
    """An earlier bundle may be replaced, but web apps have a manifest.json of their own."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Pass a folder as --out.")
    for path in (folder / MANIFEST_FILE, folder / VECTORS_FILE):
        if path.exists() and not _is_ours(path):
            raise InputError(f"{path} isn't a bundle's, and would be lost. Choose another --out.")


def _is_ours(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(content, dict) and _FORMAT_KEY in content


def _manifest(
    models: Mapping[str, Model], embedding_size: int, files: Mapping[str, bytes]
) -> dict[str, Any]:
    model = models[MODEL_FILE]
    return {
        _FORMAT_KEY: BUNDLE_FORMAT,
        "opset": onnx.load_from_string(model.data).opset_import[0].version,
        "inputs": {
            "samples": {"type": "float32", "shape": ["samples"]},
            "rate": {"type": "float32", "shape": [], "unit": "Hz", "min": 25, "max": 1000},
        },
        "outputs": {
            "embedding": {"type": "float32", "shape": [embedding_size]},
            "quality": {"type": "float32", "shape": []},
        },
        "threshold": model.threshold,
        "allowed_errors": allowed_errors(model.threshold),
        "min_quality": model.min_quality,
        "min_seconds": {"enrollment": MIN_ENROLLMENT_SECONDS, "probe": MIN_SECONDS},
        "models": {name: {"embedding_id": each.embedding_id} for name, each in models.items()},
        "files": {
            name: {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
            for name, content in files.items()
        },
    }


def _vectors(signals: list[Signal], readings: Mapping[str, list[Reading]]) -> dict[str, Any]:
    def expected(reading: Reading) -> dict[str, Any]:
        return {
            "quality": round(reading.quality, 6),
            "embedding": [round(number, 6) for number in reading.embedding.tolist()],
        }

    cases = [
        {
            "name": signal.name,
            "about": f"Synthetic: {signal.about}.",
            "signal": signal.path,
            "rate": signal.rate,
            "expected": {name: expected(each[index]) for name, each in readings.items()},
        }
        for index, signal in enumerate(signals)
    ]
    return {_FORMAT_KEY: BUNDLE_FORMAT, "tolerance": PORT_TOLERANCE, "cases": cases}


def _as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()
