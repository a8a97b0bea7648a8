"""A checkpoint as one ONNX file: front end, network, threshold and manifest."""

from pathlib import Path

from bioauth.internal.files import write_atomically
from bioauth.internal.model import MODEL_FORMAT
from bioauth_models.architecture import EMBEDDING_SIZE
from bioauth_models.checkpoint import CHECKPOINT_NAME, Checkpoint
from bioauth_models.graph.adapted import adapted_model
from bioauth_models.graph.builder import FLOAT, Graph
from bioauth_models.graph.front_end import MIN_QUALITY, add_front_end
from bioauth_models.graph.metadata import graph_digest, write_metadata
from bioauth_models.graph.network import add_network

MODEL_NAME = "model.onnx"


def to_onnx(checkpoint: Checkpoint) -> bytes:
    graph = Graph()
    front_end = add_front_end(graph)
    embeddings = add_network(front_end.beats, checkpoint.tensors)
    embedding = (embeddings * front_end.kept.cast(FLOAT).unsqueeze(1)).sum(0).unit()
    model = graph.model({"embedding": (embedding, FLOAT, [EMBEDDING_SIZE]), **front_end.outputs()})
    metadata = {
        "format": MODEL_FORMAT,
        "threshold": checkpoint.threshold,
        "min_quality": MIN_QUALITY,
        "embedding_id": graph_digest(model),
        "manifest": checkpoint.manifest,
    }
    write_metadata(model, metadata)
    serialised: bytes = model.SerializeToString()
    if adaptation := checkpoint.adaptation:
        return adapted_model(serialised, adaptation, threshold=checkpoint.threshold)
    return serialised


def write_model(checkpoint: Checkpoint, folder: Path) -> None:
    """Write the model that the SDK loads, and the checkpoint that training can go on from."""
    model = to_onnx(checkpoint)
    checkpoint.save(folder / CHECKPOINT_NAME)
    write_atomically(folder / MODEL_NAME, model)
