"""The threshold, manifest and `embedding_id` that an ONNX model carries."""

import hashlib
import json
from typing import Any

import onnx

from bioauth.internal.model import METADATA_KEY


def read_metadata(model: onnx.ModelProto) -> dict[str, Any]:
    properties = {entry.key: entry.value for entry in model.metadata_props}
    return dict(json.loads(properties[METADATA_KEY]))


def write_metadata(model: onnx.ModelProto, metadata: dict[str, Any]) -> None:
    properties = {entry.key: entry.value for entry in model.metadata_props}
    properties[METADATA_KEY] = json.dumps(metadata, sort_keys=True)
    onnx.helper.set_model_props(model, properties)


def graph_digest(model: onnx.ModelProto) -> str:
    """A hash of the operators and weights, and so of nothing that recalibrating changes."""
    return hashlib.sha256(model.graph.SerializeToString()).hexdigest()
